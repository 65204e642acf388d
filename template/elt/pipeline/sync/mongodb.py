"""MongoDB's collections as a sync's source. A run reads all documents, or those that a change stream names."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from msgspec import Struct, structs

from elt import warehouse
from elt.errors import Missing, Refused
from elt.lake import pipelines, state
from elt.pipeline.sync import sparse
from elt.pipeline.sync.changelog import Changelog
from elt.pipeline.sync.options import options_among
from elt.pipeline.sync.plans import DatabasePlan, How
from elt.pipeline.sync.source import Run, Source, Table
from elt.project import extras
from elt.readers.columns import FileColumns
from elt.sources.mongodb import ID
from elt.tables import names, schema
from elt.wording import some_of

extras.need("mongodb")

from elt.sources.mongodb import changes, columns  # noqa: E402
from elt.sources.mongodb.columns import Fields  # noqa: E402
from elt.sources.mongodb.server import MongoDB, framed, with_ids  # noqa: E402

IDS_IN_A_QUERY = 10_000


class Position(Struct, frozen=True):
    fields: Fields = {}
    rows: int = 0  # at the last comparison
    stream: list[str] = []  # see `Changes.position`


@contextmanager
def opened(plan: DatabasePlan, how: How, folder: Path) -> Iterator["Collections"]:
    if plan.query or plan.shards or how.cursor or how.readers > 1:
        raise Refused(
            f"{plan.conn_id} is MongoDB, for which there is no query, shard, cursor or `readers`. "
            "Name its collections with `sync_tables`. To filter one, make a view of it there."
        )
    server = MongoDB(plan.conn_id)
    with closing(server.client):
        yield Collections(server, plan, how, folder)


def check_log(server: MongoDB) -> None:
    if not server.has_log:
        raise Refused(
            f"{server.conn_id} is a lone server, and only a replica set has change streams. Leave the log out. "
            "Or start mongod with --replSet rs0, and run rs.initiate() there."
        )


class Collections(Source):
    is_held = True

    def __init__(self, server: MongoDB, plan: DatabasePlan, how: How, folder: Path) -> None:
        self.server, self.plan, self.how, self.folder = server, plan, how, folder
        self.database = server.database_name(plan.schema)

    def table(self, name: str) -> "Documents":
        return Documents(self, name)

    def begin(self, run: Run, tables: list[str]) -> list[str]:
        self.server.collections(self.database)  # a server that is down is waited for once
        if self.how.log:
            check_log(self.server)
        return tables

    def moment(self, tables: Mapping[str, Any]) -> AbstractContextManager[None]:
        return self.server.snapshot(self.database, [each.collection for each in tables.values()])

    def end(self, *, has_failed: bool) -> None:
        if self.plan.schema:
            has = self.server.collections(self.database)
            pipelines.note_others(self.plan.name, has.keys() - self.plan.tables.values())


class Documents(Table[Position]):
    position = Position

    def __init__(self, source: Collections, name: str) -> None:
        self.source, self.server, self.database = source, source.server, source.database
        plan, table = source.plan, names.table_name(name)
        try:
            self.collection = self.server.collection(self.database, plan.tables[name])
        except Missing as error:
            if not state.note_gone(table):
                raise
            raise Missing(
                f"{error} Its rows stay in raw.{table}. Take it out of the DAG."
            ) from None
        super().__init__(
            plan.keys[name],
            options_among(name, plan.tables, source.how.reading),
            f"{self.database}.{self.collection.name} on {plan.conn_id}",
            deletes=source.how.deletes or not plan.keys[name],
        )
        # A sharded cluster does not see to it that each `_id` is there once.
        self.has_own_key = self.key == [ID] and not self.server.is_sharded
        self.follows_log = source.how.log and self.has_own_key and bool(self.collection.id)

    def everything(self) -> Path:
        return self._typed(self._read({}), {})[0]

    def changes(self, log: Changelog, since: Position) -> Position | None:
        place = self.server, self.database, self.collection
        found = changes.since(*place, since.stream) if self.follows_log else None
        if not found or found.deletes > log.most_deleted * since.rows / 2:
            return None  # the guard needs exact numbers
        if not (ids := list(found.ids.values())):
            return structs.replace(since, stream=found.position)
        file = self._read(
            *(with_ids(ids[n : n + IDS_IN_A_QUERY]) for n in range(0, len(ids), IDS_IN_A_QUERY))
        )
        for document in (each for batch in columns.documents(file) for each in batch):
            found.ids.pop(changes.encoded(document[ID]), None)
        known = since.fields | columns.learn(
            [[{ID: each} for each in found.ids.values()]], since.fields
        )
        rows, known = self._typed(file, known, wanted=known)
        if _respelled(known, since.fields):
            return None
        if found.ids and self.deletes:
            (gone := self._new_file()).write_bytes(framed(b"".join(found.ids)))
            log.append(log.sets.as_deleted(log.latest(self._typed(gone, known)[0])))
        log.append(log.latest(rows))
        return Position(known, since.rows, found.position)

    def make_equal(self, log: Changelog, since: Position) -> Position:
        place = self.server, self.database, self.collection
        stream = changes.now(*place) if self.follows_log else []
        typed, fields = self._typed(self._read({}), since.fields)
        file = (
            log.latest(typed)
            if self.has_own_key
            else log.sets.with_no_tombstones(log.convert(typed, is_unique=False))
        )
        with warehouse.opened(log.table) as held:  # after an undo, only the table knows its types
            unfit = (
                schema.conflicts(held, FileColumns(file, held.dialect.column))
                if held and not since.fields
                else []
            )
        if respelled := _respelled(fields, since.fields) or unfit:
            self.read_again(log, f"a new type has come in {some_of(respelled, 200)}")
        if rows := FileColumns(file).rows:
            sparse.note_gone_fields(log, file, share=0.5)
        log.make_equal(file, deletes=self.deletes)
        return Position(since.fields | fields, rows, stream)

    def _read(self, *filters: Mapping[str, Any]) -> Path:
        file = self._new_file()
        for where in filters:
            self.server.save(self.database, self.collection.name, file, where)
        self.server.check_still_there(self.database, self.collection)
        return file

    def _typed(
        self, file: Path, known: Fields, wanted: Collection[str] = ()
    ) -> tuple[Path, Fields]:
        fields = columns.convert(file, typed := file.with_suffix(".parquet"), known, wanted=wanted)
        file.unlink()
        return typed, fields

    def _new_file(self) -> Path:
        return Path(mkdtemp(dir=self.source.folder), "documents.bson")


def _respelled(now: Fields, before: Fields) -> list[str]:
    """The columns whose stored rows must be read again."""
    return [
        c
        for c, field in now.items()
        if c in before and before[c].kinds and not field.is_spelled_as(before[c])
    ]
