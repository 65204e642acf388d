"""Sends a published model out, as one file."""

import re
from datetime import UTC, datetime
from pathlib import PurePosixPath

from msgspec import structs

from elt import sources, warehouse
from elt.errors import Refused
from elt.lake import exports
from elt.project import paths, settings
from elt.sources import folders
from elt.tables import names
from elt.tables.partitions import DAY
from elt.transform import reports
from elt.transform.record import Record
from elt.warehouse import unloading
from elt.warehouse.publishing import Relations
from elt.wording import counted, some_of

FORMATS = {
    ".parquet": "parquet",
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".xlsx": "xlsx",
}


def filled(target: str, moment: datetime) -> str:
    period = sources.period_of_pattern(target) or DAY
    return sources.fill(target, period.containing(moment))


def export(model: str, target: str, moment: datetime, *, run: str = "", force: bool = False) -> str:
    """Returns what to tell the user. `moment` fills the target's placeholders, and `run` names a DAG's run."""
    address = filled(target, moment)
    if unknown := re.search(r"\{\w+\}", address):
        raise Refused(
            f"{unknown[0]} is no placeholder. Use {{date}}, {{month}}, {{hour}}, or a format, as in {{date:%Y}}."
        )
    place, slash, name = address.rpartition("/")
    if not (file_format := FORMATS.get(PurePosixPath(name).suffix.lower())):
        raise Refused(
            f"The target's ending gives the format. End it in one of: {', '.join(FORMATS)}."
        )
    folder, source = folders.at(place + slash or "."), warehouse.connect()
    with paths.lock(f"export-{names.digest(address, 16)}"), paths.private_scratch() as scratch:
        record, kinds = Record.read(source), source.relation_kinds()
        relation = _published(model, record, kinds)
        version = _version(relation, record, is_view=kinds[relation][0] == "view")
        there = (each.files[address] for each in exports.read_all() if address in each.files)
        last = max(there, key=lambda each: each.at, default=None)  # maybe of another model
        if last and not last.is_placed and folder.was_placed(name):
            exports.note(relation, target, address, last := structs.replace(last, is_placed=True))
        if (
            last
            and last.is_placed
            and not force
            and (last.version == version or last.run == run != "")
        ):
            return f"{relation} was sent to {address} already, so nothing was sent. To send it again, give `elt export` the flag --force."
        if file_format == "xlsx":
            from elt.pipeline import workbook  # it imports Arrow

            rows = workbook.write(
                source, kinds[relation][1], file := scratch / "export.xlsx", relation
            )
        else:
            rows = unloading.to_file(
                source, kinds[relation][1], file := scratch / "export", file_format
            )
        folder.stage(name, file)
        sent = exports.Sent(datetime.now(UTC), rows, version, run, is_placed=False)
        exports.note(relation, target, address, sent)
        folder.place(name)
        exports.note(relation, target, address, structs.replace(sent, is_placed=True))
    is_old = " It is held back, so these are its last good rows. See `elt status`." * (
        relation in reports.failing()
    )
    return f"{relation}: {counted(rows, 'row')} sent to {address}{'.' * bool(is_old)}{is_old}"


def _published(model: str, record: Record, kinds: Relations) -> str:
    prefix, given = settings.schema_prefix(), model.lower()
    known = sorted(name for name, each in record.published.items() if each.logic and name in kinds)
    by_model = [
        f"{prefix}{name}"
        for node, name in (reports.known_models() or {}).items()
        if node.split(".")[2].lower() == given
    ]
    found = [
        name
        for name in known
        if given in (name, name.removeprefix(prefix), name.partition(".")[2]) or name in by_model
    ]
    if len(found) != 1:
        raise Refused(
            f"{model} {'could be several models' if found else 'is no published model'}. Build it first, or name one of: "
            f"{some_of(found or known, 500) or 'none yet'}."
        )
    if kinds[found[0]][0] == "view" and found[0] in reports.failing():
        raise Refused(
            f"{found[0]} is a view, and shows rows that have failed a test. Nothing was sent. See `elt status`."
        )
    return found[0]


def _version(relation: str, record: Record, *, is_view: bool) -> str:
    """A view changes with all that it may read."""
    models = sorted(record.published.items()) if is_view else record.published[relation]
    return names.digest(
        repr([relation, models, sorted(record.loads.items()) if is_view else ""]), 24
    )
