"""Converts a file or rows to Parquet, checks it, and offers it to the lake."""

import json
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from elt import notices, readers, sources
from elt.errors import Option, Refused
from elt.lake import (
    candidate,
    flips,
    layout,
    private_columns,
    state,
    versions,
)
from elt.lake.forgetting import catch_up
from elt.lake.records import LOAD_OPTIONS, Note
from elt.project import current_project, paths
from elt.readers import Converted, Options, arrow, private
from elt.readers.columns import FileColumns
from elt.ref import Ref
from elt.sources.database import Rows
from elt.tables import losses, names, schema


def fetch(source: str, place: Ref, given: dict[str, Any]) -> Ref:
    note, options = _split(place.table, given)
    if version := sources.is_sftp(source) and sources.version_of(source):
        how = names.digest(repr([note.options, options.types]))
        note, record = (
            structs.replace(note, digest=f"{sources.stamp(*version)} {how}"),
            versions.read(place),
        )
        if (
            (held := record.current)
            and held.digest == note.digest
            and not (record.offered or record.refused or note.is_full)
        ):
            return replace(place, rows=held.rows or 0, checksum=held.checksum)
    with paths.private_scratch() as folder:
        download, converted, modified = sources.read_whole(
            source, folder, lambda file: readers.file_to_parquet(file, options)
        )
        flips.check(place, converted.readings, options)
        origin = sources.without_secrets(source).removeprefix(f"{current_project().root}/")
        note = structs.replace(note, origin=origin, modified=modified)
        return _offer(place, converted, options, note, download)


def write(data: Any, place: Ref, given: dict[str, Any]) -> Ref:
    note, options = _split(place.table, given)
    with paths.private_scratch() as folder, ExitStack() as reading:
        if isinstance(data, Rows):
            options = private_columns.for_source(place.table, data, options)
            reading.enter_context(data.server.snapshot())
            reading.enter_context(data.server.row_security(options.row_security))
            digest = private.disguised(data.digest(), is_private=bool(options.private))
            note = structs.replace(note, origin=str(data), from_database=True, digest=digest)
        converted = readers.data_to_parquet(data, folder, options)
        reading.close()
        if note.digest:
            state.update(place.table, options=note.options)
        return _offer(place, converted, options, note)


def _split(table: str, given: dict[str, Any]) -> tuple[Note, Options]:
    """The options for the load, and those for the reader."""
    if owner := state.read(table).owner:
        raise Refused(
            f"raw.{table} is kept equal to a source by the task {owner}. Load into another table. "
            f"Or if that sync is gone, first run: elt drop {table}"
        )
    for_load = {name: given.pop(name) for name in LOAD_OPTIONS if name in given}
    losses.check_share(for_load.get("most_deleted", 0))
    if for_load.get("revisions") not in (None, "replace", "add"):
        raise Refused("The option ", Option("revisions"), " takes 'replace' or 'add'.")
    for_load["force"] = bool(for_load.get("force"))
    for_load["most_deleted"] = float(for_load.get("most_deleted", losses.MOST_DELETED))
    options, plain = private_columns.options_for(table, given), json.dumps(given, default=list)
    note = Note(
        origin="Python", options=json.loads(plain), is_full=notices.is_full_run(), **for_load
    )
    return note, options


def _offer(
    place: Ref, converted: Converted, options: Options, note: Note, source: Path | None = None
) -> Ref:
    private_columns.check(place.table, converted, options)
    ref = layout.describe(place, converted.path)
    note = structs.replace(
        note,
        inferred=converted.inferred_columns(options),
        is_sparse=converted.is_sparse,
        ends_mid_line=bool(converted.detected.get("ends_mid_line")),
        hashed=sorted(options.hashed),
        private=sorted(options.private),
    )
    if source and note.inferred and converted.plain:  # its private values must not reach the lake
        types = FileColumns(converted.path).types
        nested = [c for c in note.inferred if types[c] == schema.JSON]  # searched only as JSON
        copy = candidate.converted_as_text(source, options, [*{*note.inferred} - {*nested}])
        copy = arrow.with_text(copy, nested) if nested else copy
        source = copy.rename(copy.with_name(candidate.AS_TEXT))
    versions.write(ref, converted.path, note, source if note.inferred else None)
    catch_up(ref, options.erased)
    if converted.readings:
        state.change(ref.table, lambda known: known.add_readings(converted.readings))
    return ref
