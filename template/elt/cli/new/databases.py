"""Looks at a database's tables or query, for `elt new`."""

import re
from collections.abc import Container
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from elt import readers
from elt.cli.new.survey import (
    SAMPLE_ROWS,
    Request,
    Survey,
    column_of,
    columns_in,
    note_credentials,
    our_column,
    sampling,
)
from elt.errors import EltError, Refused
from elt.lake import private_columns
from elt.lake.row_sets import RowSets
from elt.pipeline.sync import shards
from elt.pipeline.sync.options import check_private_names, options_for
from elt.pipeline.sync.plans import slot_owner
from elt.pipeline.sync.shares import LARGE_ROWS
from elt.project import current_project, extras
from elt.readers.columns import FileColumns
from elt.sources.database import Rows, Selection, Table, catalogue
from elt.sources.database.server import MYSQL, Server, server_for
from elt.tables import names
from elt.tables.schema import TEXT
from elt.wording import counted


def survey(name: str, request: Request, options: dict[str, Any], folder: Path) -> list[Survey]:
    """One for each table. `options` gains the types that the sample has shown to be needed."""
    _check(request)
    with ExitStack() as opened:
        sources, notes = dict[str, Rows](), list[str]()
        places = reachable(request, opened, notes)
        for server, schema in places:  # each table is looked at in the first shard that has it
            found, said = _sources(
                server,
                name,
                replace(request, schema=schema),
                options,
                sources,
                is_one=not places[1:],
            )
            sources, notes = sources | found, notes + said
        if not sources:
            raise Refused(notes[-1])
        if not request.is_update:  # a private column may be in a table that is there already
            check_private_names(list(sources.items()), options)
        surveys = [
            survey_table(table, sources, request, options, folder / table) for table in sources
        ]
        for server in dict.fromkeys(server for server, _ in places) if request.log else ():
            notes += [
                note for note in _check_log(server, name, surveys, sources) if note not in notes
            ]
    if request.has_shards:
        notes.append(
            f"It has {counted(len(places), 'shard')}, which the column {names.SHARD} names."
        )
    if request.cursor and not any(each.cursor for each in surveys):
        raise Refused(f"No table has both a key and the column {request.cursor!r}. Check the name.")
    surveys[0].notes += notes
    return surveys


def reachable(
    request: Request, opened: ExitStack, notes: list[str]
) -> list[tuple[Server, str | None]]:
    """Each shard's server and schema. A source with no shards is one. A note names each that is down."""
    given, found, errors = request.connections, list[tuple[Server, str | None]](), []
    conn_ids = [given] if isinstance(given, str) else given
    if len({*conn_ids}) < len(conn_ids):
        raise Refused("A connection is named twice, so its rows would count twice. Name each once.")
    for server in map(server_for, conn_ids):
        try:
            opened.enter_context(server.kept_open())
            with server.session():
                found += [(server, each) for each in shards.schemas(server, request.schema)]
        except Refused:
            raise
        except EltError as error:
            errors.append(error)
    if not found:
        raise (
            errors[0]
            if errors
            else Refused(
                f"{', '.join(conn_ids)} has no schema like {request.schema}. Check the pattern."
            )
        )
    notes += [f"One shard could not be looked at. {error}" for error in errors]
    return found


def survey_table(
    table: str, sources: dict[str, Rows], request: Request, options: dict[str, Any], folder: Path
) -> Survey:
    rows, kind = sources[table], "sync_query" if request.query else "sync"
    kind = "query" if request.order_by else kind  # its rows are versions of each other
    found = Survey(
        kind, rows.conn_id, request.period, options=options, query=rows.query, name=table
    )
    folder.mkdir()
    sample = _sample(found, rows, request.has_several_tables, folder)
    found.columns, found.sampled_rows = columns_in([sample]), FileColumns(sample).rows
    if request.date_column:
        _cut_by_date(found, rows, request.date_column)
    _choose_key_and_cursor(found, rows, request, sample)
    if isinstance(rows, Table):
        is_plain = request.schema or not rows.schema
        found.table = rows.name if is_plain else f"{rows.schema}.{rows.name}"
        _add_details(found, rows, sources, is_shard=request.has_shards)
        if request.has_shards:
            found.columns.insert(
                0, our_column(names.SHARD, TEXT, "The database or schema that has the row.")
            )
        is_cut = found.sampled_rows >= SAMPLE_ROWS // 10
        found.is_large = (
            is_cut and len(found.key) == 1 and (rows.estimated_rows() or 0) >= 2 * LARGE_ROWS
        )
    return found


def _check_log(
    source: Server, name: str, surveys: list[Survey], sources: dict[str, Rows]
) -> list[str]:
    named = {raw: each for raw, each in sources.items() if isinstance(each, Table)}
    if not named or source.connection.conn_type not in ("postgres", *MYSQL):
        raise Refused("--log is for tables in Postgres, MySQL, MariaDB or MongoDB. Leave it out.")
    check = _check_wal if source.connection.conn_type == "postgres" else _check_binlog
    covered, notes = check(source, name, surveys, named)
    if others := [table.name for raw, table in named.items() if raw not in covered]:
        notes.append(
            f"The log cannot name their rows by a primary key, so these are compared in each run: {', '.join(others)}."
        )
    return notes


def _check_binlog(
    server: Any, name: str, surveys: list[Survey], named: dict[str, Table]
) -> tuple[Container[str], list[str]]:
    from elt.sources.database.binlog import positions, tables  # they import MySQL's driver

    (found := positions.Positions(server)).check()
    extras.add(current_project(), "mysql-log")
    keys = {each.name: [c.spelled for c in each.columns if c.name in each.key] for each in surveys}
    covered = tables.covered(server, named, keys)
    notes = [
        "The server keeps nothing for us. Let it keep its binary log for longer than the time between two runs."
    ]
    if below := [each.name[1] for each in covered.values() if each.cascades_from]:
        notes.append(
            f"The log may lack what a foreign key cascades. So after a delete of a parent, these are compared: {', '.join(below)}."
        )
    if "ON" in (
        found.settings.get("binlog_transaction_compression"),
        found.settings.get("log_bin_compress"),
    ):
        notes.append(
            "The server compresses its log, so each run that meets a compressed change compares all tables."
        )
    return {raw for raw, each in covered.items() if found.is_logged(each.name[0])}, notes


def _check_wal(
    source: Server, name: str, surveys: list[Survey], named: dict[str, Table]
) -> tuple[Container[str], list[str]]:
    from elt.sources.database.log import (
        publication,
        slots,
        tables,
    )  # they import Postgres's drivers

    slots.check(server := slots.with_log(source))
    owner = slot_owner(name, source.conn_id) if surveys[0].has_shards else name
    prefix, needs_publication = slots.prefix_for(owner), slots.best_plugin(server) == slots.PGOUTPUT
    keys = {found.name: found.key for found in surveys}
    covered = tables.covered(server, named, keys, prefix if needs_publication else "")
    notes = [
        f"The first run will create a replication slot, {prefix}_…, for which the source keeps its log between runs. "
        f"Each lake has its own, so end a trial with `elt remove {name}` or `elt drop`."
    ]
    if needs_publication:
        own = publication.Publication(server, prefix)
        changes = own.to_add(covered.values())
        own.change(changes, f"{server.conn_id} cannot give its log yet.", dry_run=True)
        notes += [
            f"{server.conn_id} lacks test_decoding, so the first run will run this there: {each}"
            for each in changes
        ]
        notes.append(publication.WHAT_TO_AVOID.format(name=prefix))
    if server.one("select current_setting('max_slot_wal_keep_size')") == ["-1"]:
        notes.append(
            "So that no slot can ever fill the source's disk, have an administrator run: "
            "alter system set max_slot_wal_keep_size = '10GB'; select pg_reload_conf();"
        )
    return covered, notes


def _check(request: Request) -> None:
    if bool(request.table or request.schema) == bool(request.query):
        raise Refused("Say what to copy from the connection, with --table, --schema or --query.")
    if request.has_shards and (request.query or request.date_column or request.order_by):
        raise Refused(
            "Shards go with --table or --schema, and not with --query, --date-column or --order-by."
        )
    is_synced = request.cursor or request.has_several_tables or request.log
    if is_synced and (request.date_column or request.order_by):
        raise Refused(
            "--date-column and --order-by are for one table, and not with --cursor or --log. Leave one out."
        )


def _sources(
    server: Server,
    name: str,
    request: Request,
    options: dict[str, Any],
    known: Container[str],
    *,
    is_one: bool,
) -> tuple[dict[str, Rows], list[str]]:
    """By the name of the raw table. Of a whole schema, one that cannot be read is left out, with a note."""
    conn_id = server.conn_id
    if request.query:
        (rows := Rows(conn_id, request.query)).server = server
        return {name: rows}, []
    listed = request.table or catalogue.tables(server, request.schema or "")
    if not listed:
        return {}, [f"The schema {request.schema} has no tables that {conn_id} may see."]
    sources: dict[str, Rows] = {}
    left_out: list[Refused] = []
    for given in dict.fromkeys(listed):
        table = Table(conn_id, given, schema=request.schema)
        table.server, raw_table = server, names.synced_table(request.into(name), table.name)
        if raw_table in known:
            continue
        try:
            nothing = Selection(table, table.names(), limit=0)
            nothing.read(readers.Options(row_security=options.get("row_security", False)))
        except Refused as error:
            if request.table and is_one:
                raise
            left_out.append(Refused(f"{given} is left out: ", *error.args))
            continue
        if raw_table in sources:
            raise Refused(
                f"Two tables would become raw.{raw_table}. Copy {given} under another NAME."
            )
        sources[raw_table] = table
    if left_out and is_one and not sources:
        raise left_out[0]
    return sources, [error.with_flags() for error in left_out]


def _sample(found: Survey, rows: Rows, is_one_of_several: bool, folder: Path) -> Path:
    """A column with a value that its type cannot hold in a warehouse is read as text."""
    some = Selection(rows, rows.names(), limit=SAMPLE_ROWS // (10 if is_one_of_several else 1))
    declared = {names.column_name(name): kind for name, kind in rows.declared_types().items()}
    notes: dict[str, str] = {}
    while True:
        options = options_for(rows, found.name, found.options)
        try:
            sample = readers.data_to_parquet(some, folder, sampling(options)).path
        except Refused as error:
            advised = error.advised("types")
            column = names.column_name(next(iter(advised))) if advised else ""
            given = options.declared(column)
            if not column or (given and (column not in notes or given.kind == "text")):
                raise Refused(f"{found.name}: ", *error.args) from None
            # SQLite's times may have an offset, whatever their column says.
            kind = "timestamptz" if declared.get(column) == "timestamp" and not given else "text"
            named = f"{getattr(rows, 'known_as', '')}.{column}" if is_one_of_several else column
            found.options.setdefault("types", {})[named] = kind
            notes[column] = (
                f"raw.{found.name} gets {column} as {kind}. {str(error).split('. ')[0]}."
            )
        else:
            found.notes += notes.values()
            private_columns.for_source(found.name, rows, options)
            note_credentials(found, rows.names(), options)
            if hidden := ", ".join(rows.unreadable()):
                found.notes.append(
                    f"raw.{found.name} lacks what {rows.conn_id} may not read: {hidden}."
                )
            return sample


def _choose_key_and_cursor(found: Survey, rows: Rows, request: Request, sample: Path) -> None:
    spelled = {names.column_name(column): column for column in rows.names()}
    primary = rows.described.key if isinstance(rows, Table) else []
    cursor = names.column_name(request.cursor or "")
    options = options_for(rows, found.name, found.options)
    is_synced = "sync" in found.kind
    if any(map(options.is_dropped, primary)) or not is_synced:
        primary = []
    key = request.key or primary
    if request.has_several_tables:
        fits = all(names.column_name(column) in spelled for column in request.key)
        key = primary or (request.key if fits else [])
    elif request.cursor and not key:
        raise Refused("--cursor needs a key, and the source has no primary key. Give --key.")
    if cursor in options.private or any(map(options.is_dropped, key)):
        raise Refused(
            f"{found.name}: the key cannot be dropped, and the cursor neither dropped nor hashed."
        )
    found.key = [column_of(found, options.stored_name(column)) for column in key]
    if request.cursor and key and (cursor in spelled or not request.has_several_tables):
        found.cursor = column_of(found, request.cursor)
        rows.server.cursor_kind(rows.origin, spelled[cursor])  # refuses all but a time or a number
    with RowSets.open(sample.parent, found.key) as sets:
        if is_synced and key != primary and sets.repeats_a_key(sample):
            raise Refused(
                f"In {found.name}, rows share their {', '.join(found.key)}, and all but one of each would be "
                "lost. Give --key the columns that tell them apart, or --order-by to keep the latest."
            )


def _cut_by_date(found: Survey, rows: Rows, given: str) -> None:
    matching = [name for name in rows.names() if names.fold(name) == names.fold(given)]
    if not matching:
        raise Refused(f"There is no column {given!r}. There are: {rows.names()}.")
    found.kind, found.date_column = "query_by_date", matching[0]
    column = rows.server.column(found.date_column)
    ends = (sa.func.min(column), sa.func.max(column), sa.func.count() - sa.func.count(column))
    *span, blank = rows.server.one(rows.server.select(rows.origin, *ends))
    if blank:
        raise Refused(
            f"{found.date_column} is empty in {counted(blank, 'row')}, which no partition would hold. "
            "Fill it in or leave them out with --query, or copy the whole table."
        )
    for end in filter(None, span):
        if not re.match(r"\d{4}-\d\d-\d\d", str(end)):
            raise Refused(
                f"{found.date_column} holds {end!r}, not a date like 2024-03-01. "
                "Convert it with --query, or name another column."
            )


def _add_details(found: Survey, table: Table, sources: dict[str, Rows], *, is_shard: bool) -> None:
    details = catalogue.details(table.server, table.schema, table.name)
    ours, targets = options_for(table, found.name, found.options), {}
    tables = {name: each for name, each in sources.items() if isinstance(each, Table)}
    for reference in details.references:
        column, target = map(names.column_name, (reference.column, reference.target))
        for raw_table, other in tables.items():
            if other.name != reference.table or reference.schema not in (
                None,
                other.schema,
                table.schema if is_shard else None,
            ):
                continue
            theirs = options_for(other, raw_table, found.options)
            if ours.is_dropped(column) or theirs.is_dropped(target):
                continue
            if (column in ours.private) == (target in theirs.private):
                targets[column] = (raw_table, target)
            else:
                raise Refused(
                    f"{found.name}.{column} refers to {raw_table}.{target}, and only one of them is "
                    "hashed, so they would not join. Hash both, or drop one."
                )
    comments = table.described.columns
    found.comment = details.comment
    found.columns = [
        replace(each, comment=comments.get(each.spelled, ""), refers_to=targets.get(each.name))
        for each in found.columns
    ]
