"""A database's tables, or a query, as a sync's source."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from elt import notices, readers
from elt.errors import EltError, Missing, Refused
from elt.lake import pipelines, private_columns, state
from elt.lake.row_sets import RowSets
from elt.lake.state import Origin, TableState
from elt.pipeline.sync import compare, cursors, drift
from elt.pipeline.sync.changelog import Changelog
from elt.pipeline.sync.column_cursor import ColumnCursor
from elt.pipeline.sync.compare import Compared
from elt.pipeline.sync.cursors import Cursor
from elt.pipeline.sync.drift import Drift
from elt.pipeline.sync.logs import Log
from elt.pipeline.sync.options import check_private_names, own_options
from elt.pipeline.sync.plans import DatabasePlan, How
from elt.pipeline.sync.reader import Reader
from elt.pipeline.sync.source import Earlier, Logged, Run, Source, Table
from elt.sources import database
from elt.sources.database import Rows, catalogue
from elt.sources.database.server import MYSQL, Server
from elt.tables import names
from elt.tables.names import DELETED, SHARD


class Position(Struct, frozen=True):
    columns: list[str] = []
    compared: Compared = Compared()
    cursor: Cursor = Cursor()
    wal: list[str] = []  # see `Log.position`


@contextmanager
def opened(plan: DatabasePlan, how: How, folder: Path) -> Iterator["Database"]:
    source = Database(plan, how, folder)
    with source.server.kept_open():
        yield source


class Database(Source):
    is_held = True

    def __init__(self, plan: DatabasePlan, how: How, folder: Path) -> None:
        self.plan, self.how, self.folder, self.rows = plan, how, folder, shared_sources(plan)
        self.server = next(iter(self.rows.values())).server
        self.wal: Log | None = None
        self.histories: dict[str, dict[str, Any]] = {}  # where each has come to in the log

    def table(self, name: str) -> "DatabaseTable":
        return DatabaseTable(self, name)

    def begin(self, run: Run, tables: list[str]) -> list[str]:
        with self.server.session():  # a server that is down is waited for once
            pass
        sources = [(self.plan.place(name).table, rows) for name, rows in self.rows.items()]
        check_private_names(sources, self.how.reading)
        if self.how.cursor and not self.how.log and "verify" not in self.plan.options:
            notices.warn(
                f"Each run compares all rows, so it has no use for the cursor {self.how.cursor}. To use it between daily "
                "comparisons, give the sync verify=timedelta(days=1). To stay exact in each run, take `cursor` out."
            )
        return tables

    @contextmanager
    def moment(self, tables: Mapping[str, Any]) -> Iterator[None]:
        if self.how.log:
            self.wal = _log_of(self.server)(
                self.plan, self.server, {n: each.reader for n, each in tables.items()}
            )
        with self.server.snapshot():
            if self.wal:
                histories = {
                    name: place for name, place in self.histories.items() if name in tables
                }
                self.wal.read(
                    self.folder, {name: each.since.wal for name, each in tables.items()}, histories
                )
            yield

    def was_migrated(self, name: str) -> bool:
        if not (isinstance(rows := self.rows[name], database.Table) and "described" in vars(rows)):
            return False
        with suppress(EltError):
            return (
                database.Table(rows.conn_id, rows.name, schema=rows.schema).names() != rows.names()
            )
        return True

    def end(self, *, has_failed: bool) -> None:
        if self.wal:
            self.wal.advance(has_failed=has_failed or self.plan.is_partial)
        first = next(iter(self.rows.values()))
        if (plan := self.plan).schema and isinstance(first, database.Table) and first.schema:
            ours = {getattr(rows, "name", "") for rows in self.rows.values()} | {
                *plan.tables.values()
            }
            with suppress(Missing):  # each of its tables has said so
                pipelines.note_others(
                    plan.name, {*catalogue.tables(self.server, first.schema)} - ours
                )


class DatabaseTable(Table[Position]):
    position, may_repeat = Position, False

    def __init__(self, source: Database, name: str) -> None:
        self.source, self.how, self.rows, self.name = source, source.how, source.rows[name], name
        self.place, key = source.plan.place(name), source.plan.keys[name]
        whole = state.read(self.place.table)
        own = state.read(*self.place) if self.place.shard else whole
        self._locate(own)
        self.drift = Drift(self.rows, self.place, whole, own)
        self.drift.carry_erasures()
        given = own_options(self.rows, whole, self.how.reading, self.drift.renamed)
        self.named = private_columns.options_for(self.place.table, given, whole)
        options = sync_options(
            self.rows, self.place.table, key, self.named, is_shard=bool(self.place.shard)
        )
        super().__init__(key, options, str(self.rows), deletes=self.how.deletes or not key)
        self.own_key = self.key
        self.key = [SHARD, *self.key] if self.key and self.place.shard else self.key
        why = self.how.read_again.get(source.plan.tables.get(name, name), "")
        self.catalogue = self.drift.now(options, self.own_key, why)
        self.is_reshaped = self.catalogue.types != own.origin.types

    def _locate(self, own: TableState) -> None:
        if not isinstance(rows := self.rows, database.Table):
            return
        listed = {name.rpartition(".")[2] for name in self.source.plan.tables.values()}
        try:
            drift.locate(rows, own.origin, self.how.renamed_tables, listed)
        except Missing:
            if not state.note_gone(*self.place):
                raise
            raise Missing(
                f"{rows.conn_id} no longer has the table {rows.known_as}. Its rows stay in raw.{self.place}. "
                f"If it was dropped or renamed, run: elt new {self.source.plan.name.partition('+')[0]} --update"
            ) from None

    def why_read_again(self) -> str:
        why = self.catalogue.read_again
        return why if why != self.drift.before.read_again else ""

    def explained(self, error: Refused) -> Refused:
        if not (changes := self.drift.causes_of(error, self.catalogue, self.options, self.own_key)):
            return error
        logging.getLogger(__name__).info("%s", error)
        return Refused(
            f"In the source of raw.{self.place}, {', and '.join(changes)}. Its rows stay as they were. "
            f"To follow that, run: elt new {self.source.plan.name.partition('+')[0]} --update"
        )

    def described(self) -> Origin:
        return self.catalogue

    def prepare(self, log: Changelog, since: Position) -> None:
        how, options, now = self.how, self.options, self.catalogue
        self.drift.check_private(now, self.named)
        self.drift.check_erased(now, self.named)
        self.reader, self.since = Reader(self.rows, log), since
        if not how.force:
            log.check_no_rename(*self.drift.unlike_other_shards(now))
        before = since.columns or list(self.drift.before.types)
        is_sure = how.force or self.drift.is_proven(now)
        self.reader.check_columns(before, self.named, are_other_columns=is_sure)
        log.changes += self.drift.remember_renames()
        if now.name != (self.drift.before.name or now.name):
            log.changes.append(f"the source has renamed {self.drift.before.name} to {now.name}")
        read = (column for column in self.reader.spelled if not options.is_dropped(column))
        log.check_hashes(c for c in read if log.is_full or c in options.hashed)
        # Of several tables, some may lack the cursor. With a comparison in each run, none needs it.
        has_cursor = options.stored_name(how.cursor) in self.reader.spelled or self.rows.query
        self.cursor = None
        if self.key and how.cursor and has_cursor and how.verify != timedelta(0) and not how.log:
            # Its greatest value is taken now, so that the snapshot has all rows up to that.
            column = cursors.stored_column(how.cursor, self.key, options)
            self.cursor = ColumnCursor(self.reader, since.cursor.of(column), how.overlap)

    def follow_versions(self, place: dict[str, Any]) -> None:
        self.source.histories[self.name] = place

    def versions(self, sets: RowSets, earlier: Earlier) -> Logged | None:
        with self.rows.server.row_security(self.options.row_security):
            wal = self.source.wal
            return wal.versions(self.reader, sets, earlier, deletes=self.deletes) if wal else None

    def everything(self) -> Rows:
        return self.rows

    def changes(self, log: Changelog, since: Position) -> Position | None:
        wal = self.source.wal
        if since.columns != list(self.reader.spelled):
            return None
        with self.rows.server.row_security(self.options.row_security):
            if wal and wal.go_on(self.reader, since.wal, since.compared.rows, deletes=self.deletes):
                return structs.replace(since, wal=wal.position(log.name))
            if self.cursor and self.cursor.can_go_on:
                return structs.replace(since, cursor=self.cursor.go_on())
        return None

    def make_equal(self, log: Changelog, since: Position) -> Position:
        reader, wal, columns = self.reader, self.source.wal, list(self.reader.spelled)
        is_new, compared = log.is_full or not log.ledger, Compared()
        with self.rows.server.row_security(self.options.row_security):
            cursor = self.cursor.start_again() if self.cursor else Cursor()
            if reader.maybe_digests:
                compared = compare.make_equal(reader, log, since.compared, deletes=self.deletes)
            else:
                log.make_equal(*reader.files([]), deletes=self.deletes)
            if not (is_new or log.changed) and {*columns} - {*since.columns}:
                log.append(next(reader.files(["1 = 0"])), for_its_columns=True)
        if wal:
            wal.reread = []
        return Position(columns, compared, cursor, wal.position(log.name) if wal else [])


def _log_of(server: Server) -> Any:
    """Each imports its own drivers."""
    if server.connection.conn_type in MYSQL:
        from elt.pipeline.sync.binlog import BinaryLog

        return BinaryLog
    from elt.pipeline.sync.wal import Following

    return Following


def sync_options(
    source: Rows,
    table: str,
    key: Sequence[str] | None,
    named: readers.Options,
    *,
    is_shard: bool = False,
) -> readers.Options:
    options = private_columns.for_source(names.table_name(table), source, named)
    ours = ({DELETED: "boolean"} if key else {}) | ({SHARD: "text"} if is_shard else {})
    return replace(options, types={**options.types, **ours})


def shared_sources(plan: DatabasePlan) -> Mapping[str, Rows]:
    """By raw table, on one connection."""
    sources = plan.sources()
    for each in sources.values():
        each.server = next(iter(sources.values())).server
    return sources


def clear_away(pipeline: str, *, follows_log: bool) -> list[EltError]:
    """A slot or a publication that is no longer needed."""
    known = pipelines.read(pipeline)
    if not (known.retired or (known.slot and (known.has_publication or not follows_log))):
        return []
    from elt.pipeline.sync import own_slots  # these import Postgres's drivers
    from elt.sources.database.log.publication import Harms

    if not follows_log:
        pipelines.change(pipeline, pipelines.Pipeline.retire)
    problems = own_slots.clear_away(pipeline)
    for problem in (each for each in problems if not isinstance(each, Harms)):
        notices.warn(str(problem))  # and the status calls it a problem
    return [each for each in problems if isinstance(each, Harms)]
