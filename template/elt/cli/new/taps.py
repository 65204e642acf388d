"""Pins a Singer tap and looks at its streams, for `elt new`."""

import re
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from msgspec import Raw

from elt import readers
from elt.cli.new.survey import Request, Survey, check_private_names, sampling, survey_records
from elt.errors import EltError, Refused
from elt.masking import masked
from elt.pipeline.sync import tap as syncing
from elt.pipeline.sync.options import options_among
from elt.project import connections, current_project, extras
from elt.project.connection_formats import variable
from elt.sources.singer import environment
from elt.sources.singer.catalog import Stream
from elt.sources.singer.environment import pins_of
from elt.sources.singer.tap import Tap
from elt.tables import names

SAMPLE_RECORDS = 2000


def survey(name: str, request: Request, options: dict[str, Any], folder: Path) -> list[Survey]:
    if any([request.schema, request.query, request.date_column, request.order_by, request.log]):
        raise Refused(
            "--schema, --query, --date-column, --order-by and --log do not go with a tap."
        )
    package = request.source.removeprefix("singer:").strip()
    if masked(package) != package or re.search(r"https?://[^/]*@", package):
        raise Refused(
            "That address holds a login, which would go into git. Let git or uv supply it."
        )
    try:
        connections.get(name)
    except Refused as error:
        if "has no connection" not in str(error):
            raise
        raise Refused(
            f"The tap takes its settings from the connection {name}. Put this in .env, with the settings that its README names:\n"
            f"""  {variable(name)}='{{"conn_type": "singer", "extra": {{"api_key": "…"}}}}'"""
        ) from None
    extras.add(project := current_project(), "singer")
    own, pins = project.root / pins_of(name), folder / Path(pins_of(name)).name
    wanted = f"{package}\n{own.read_text('utf-8') if own.exists() else ''}\n"
    try:
        tap = _started(name, package, wanted, pins)
    except EltError as error:
        if "pkg_resources" not in str(error):
            raise
        tap = _started(
            name, package, f"{wanted}setuptools<81\n", pins
        )  # many taps need it, and do not say so
    surveys = survey_streams(name, tap, request, options, folder)
    surveys[0].files = {pins_of(name): pins.read_text("utf-8")}
    return surveys


def _started(name: str, package: str, wanted: str, pins: Path) -> Tap:
    pins.write_text(environment.pin(wanted), "utf-8")
    tap = syncing.tap_for(_command(package, environment.programs(pins)), name, pins)
    tap.streams  # noqa: B018
    return tap


def survey_streams(
    name: str, tap: Tap, request: Request, options: dict[str, Any], folder: Path
) -> list[Survey]:
    listed = list(dict.fromkeys(request.table or tap.streams))
    tables = {names.synced_table(request.into(name), each): each for each in listed}
    if not listed or len(tables) < len(listed):
        raise Refused(
            f"{tap.command} has no streams, or two would share a raw table. Check its settings, or give --table."
        )
    surveys, seen = [], {}
    for table, given in tables.items():
        stream = tap.stream(given)
        fits = request.key and {*map(names.column_name, request.key)} <= {
            *map(names.column_name, stream.fields)
        }
        key = stream.key or (request.key if fits else [])
        cursor = stream.cursor(request.cursor or "") if key else ""
        found = Survey(
            "sync_tap", tap.conn_id, request.period, options=options, name=table, table=given
        )
        found.command, found.comment = tap.command, stream.description
        (own := folder / table).mkdir()
        with closing(tap.records(stream, cursor)) as batches:
            sample = list(islice(chain.from_iterable(batches), SAMPLE_RECORDS))
        converted, how = _converted(found, stream, sample, tables, own)
        survey_records(found, converted, how, key)
        found.columns = [
            replace(c, comment=str(stream.fields.get(c.spelled, {}).get("description") or ""))
            for c in found.columns
        ]
        found.cursor = next((c.name for c in found.columns if c.spelled == cursor), "")
        reads = (
            f"what has changed by {cursor}, and all once a day"
            if cursor
            else "all records in each run"
        )
        found.notes.append(f"raw.{table} reads {reads}.")
        surveys.append(found)
        seen[table] = converted.source_columns
    if request.cursor and not any(
        each.cursor == names.column_name(request.cursor) for each in surveys
    ):
        raise Refused(f"No stream has both a key and the field {request.cursor!r}. Check the name.")
    if not request.is_update:
        check_private_names(surveys, seen)
    return surveys


def _converted(
    found: Survey, stream: Stream, sample: list[Raw], tables: dict[str, str], folder: Path
) -> tuple[readers.Converted, readers.Options]:
    """A field with a value that belies its schema gets a type that holds it."""
    data = syncing.as_data(stream, lambda: (batch for batch in [sample]))
    while True:
        how = syncing.with_types(stream, options_among(found.name, tables, found.options))
        try:
            return readers.data_to_parquet(data, folder, sampling(how)), how
        except Refused as error:
            column = next(iter(error.advised("types") or ()), "")
            if not (failed := how.declared(column)) or failed.kind == "text":
                raise Refused(f"{found.name}: ", *error.args) from None
            kind = "timestamp" if failed.kind == "timestamptz" else "text"
            found.options.setdefault("types", {})[f"{found.table}.{column}"] = kind


def _command(package: str, programs: Path) -> str:
    found = sorted(each.name for each in programs.glob("tap[-_]*"))
    named = [each for each in found if each.replace("_", "-") in package.replace("_", "-")]
    if len(found) == 1 or named:
        return max(named or found, key=len)
    raise Refused(
        f"{package} has {', '.join(found) or 'no command such as tap-name'}, so it is not one Singer tap."
    )
