"""Follows Postgres's write-ahead log, for tables that are too large to compare in each run.

The log only says which keys have changed. Their rows are then read as any others are, all tables in one
snapshot. So values, private columns and large values need no rules of their own. Whatever the log cannot
vouch for, such as a lost slot, a TRUNCATE or a new column, leads to a comparison.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

from elt import notices
from elt.errors import Refused
from elt.lake import identity, pipelines
from elt.pipeline.sync import DELETED
from elt.pipeline.sync.reader import Reader
from elt.project import models, paths, settings
from elt.sources.database import Table
from elt.sources.database.postgres import Postgres
from elt.sources.database.postgres_log import TOO_MUCH_BYTES, Changes, Slot, publication_of
from elt.tables import names

log = logging.getLogger(__name__)

KEYS_IN_A_QUERY = 250_000


class Following:
    def __init__(self, slot: Slot, changes: Changes) -> None:
        self.slot, self.changes, self.has_failed = slot, changes, False

    def position(self, reader: Reader) -> list[str]:
        """The table's shape, where the slot will be, and where it stays if another table fails."""
        shape = self.slot.shapes.get(self._name(reader), "")
        return [shape, self.changes.end, f"{self.slot.start} {self.slot.server_start}"]

    def go_on(self, reader: Reader, *, deletes: bool) -> bool:
        """False if the table must be compared."""
        table, name, slot = reader.log, self._name(reader), self.slot
        shape, *places = table.checkpoint.wal or [""]
        # A restored server has an older slot, and has been started since.
        is_continuous = slot.start in places or f"{slot.start} {slot.server_start}" in places
        if not (is_continuous and shape and shape == slot.shapes.get(name)):
            return False
        if self.changes.deletes[name] > table.most_deleted * table.checkpoint.rows / 2:
            return False  # the guard needs exact numbers
        if deletes and self.changes.deletes[name] and not models.hides_deleted_rows(table.table):
            return False
        keys = self.changes.keys(name)
        while some := list(islice(keys, KEYS_IN_A_QUERY)):
            assert isinstance(reader.source, Table)
            rows, is_gone = slot.rows_of(reader.source, name, some)
            wanted = [] if deletes else [f"not {is_gone}"]
            computed = {DELETED: f"case when {is_gone} then true end"}
            file = table.convert(reader.selection(rows, wanted, computed=computed), is_unique=True)
            table.append(file, replace(table.checkpoint, total=""))
        return True

    def _name(self, reader: Reader) -> str:
        assert isinstance(reader.source, Table)
        return self.slot.name_of(reader.source)


@contextmanager
def following(
    pipeline: str,
    tables: Mapping[str, Table],
    keys: Mapping[str, Sequence[str] | None],
    row_security: bool,
) -> Iterator[Following]:
    """The block loads the tables. The slot moves after it, unless one has failed."""
    server = next(iter(tables.values())).server
    if not isinstance(server, Postgres):
        raise Refused(
            f"Only Postgres has a log to follow, and {server.conn_id} is none. Leave `log` out."
        )
    own = names.digest(f"{identity.names()[0]} {settings.schema_prefix()}", 10)
    slot = Slot(server, f"{publication_of(pipeline)}_{own}", publication_of(pipeline))
    # Noted first, so that `elt status` knows of the slot whatever happens next.
    pipelines.update(pipeline, conn_id=server.conn_id, slot=slot.name, tables=sorted(tables))
    slot.prepare([(table, keys[name]) for name, table in tables.items()])
    with (
        paths.private_scratch() as folder,
        server.snapshot(*tables.values(), row_security=row_security),
    ):
        yield (found := Following(slot, slot.read(folder)))
    if found.has_failed and slot.held_bytes() < TOO_MUCH_BYTES:
        return
    if found.has_failed:
        notices.warn(
            f"The slot {slot.name} moves on, to spare the source's disk. A table that failed will be compared."
        )
    slot.advance(found.changes.end)


def release(table: str) -> None:
    """When the last of a pipeline's tables is dropped, its slot goes."""
    from elt.sources.database.server import server_for

    for pipeline, known in pipelines.read_all().items():
        if table in known.tables:
            if known.slot and known.tables == [table]:
                server = server_for(known.conn_id)
                assert isinstance(server, Postgres)
                Slot(server, known.slot, publication_of(pipeline)).remove()
                pipelines.update(pipeline, slot="")
            pipelines.update(pipeline, tables=[each for each in known.tables if each != table])
