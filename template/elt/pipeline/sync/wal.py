"""Follows Postgres's write-ahead log, for tables that are too large to compare in each run.

The log only says which keys have changed. Their rows are then read as any others are, all tables in one
snapshot. So values, private columns and large values need no rules of their own. Whatever the log cannot
vouch for, such as a lost slot, a TRUNCATE or a new column, leads to a comparison.
"""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from elt import notices
from elt.errors import Refused
from elt.lake.row_sets import RowSets
from elt.pipeline.sync import own_slots, wal_versions
from elt.pipeline.sync.plans import DatabasePlan
from elt.pipeline.sync.reader import Reader
from elt.pipeline.sync.source import Earlier, Logged
from elt.sources.database import Table
from elt.sources.database.log import changes, slots, tables
from elt.sources.database.server import Server
from elt.tables.names import DELETED

KEYS_IN_A_QUERY = 250_000


class Following:
    """One run's use of the slot: `read` in the snapshot, `go_on` for each table, and `advance` once they have loaded."""

    def __init__(self, plan: DatabasePlan, source: Server, readers: Mapping[str, Reader]) -> None:
        if plan.query:
            raise Refused("A query has no log. Name its tables with `sync_tables`.")
        self.plan, self.server = plan, (server := slots.with_log(source))
        self.tables = {
            n: each.source for n, each in readers.items() if isinstance(each.source, Table)
        }
        self.keys = {name: [each.spelled[c] for c in each.key] for name, each in readers.items()}
        slots.check(server)
        # Recorded first, so that `elt status` knows of the slot whatever happens next.
        known = own_slots.record(
            plan.slot_owner, plan.conn_id, {plan.place(n).table for n in plan.tables}
        )
        own_slots.drop_retired_slots(plan.slot_owner, server)
        plugin = own_slots.plugin_for(server, known.slot)
        self.publication = slots.prefix_of(known.slot) if plugin == slots.PGOUTPUT else ""
        published = list(self._covered().values()) if self.publication else []
        self.slot = own_slots.ready(plan.slot_owner, server, plugin, published)
        (self.server_start,) = server.one("select pg_postmaster_start_time()::text")

    def read(self, folder: Path, histories: Mapping[str, dict[str, Any]]) -> None:
        """`histories` has the place of each table that keeps one."""
        self.logged = self._covered()
        self.changes = changes.read(self.server, self.slot, self.logged, folder)
        if histories:
            kept = {name: place for name, place in histories.items() if name in self.logged}
            self._versions = wal_versions.Versions(
                self.server, self.slot, self.logged, self.changes
            )
            self._versions.read(kept, {str(self.slot.start), self._start})

    def versions(
        self, reader: Reader, sets: RowSets, earlier: Earlier, *, deletes: bool
    ) -> Logged | None:
        if (name := reader.log.name) not in self.logged:
            return None
        return self._versions.of(reader, self.position(name)[1:], sets, earlier, deletes=deletes)

    def position(self, table: str) -> list[str]:
        """The table's shape, where the slot will be, and where it stays if another table fails."""
        if not (table in self.logged and self.changes.is_exact):
            return []
        return [self.logged[table].shape, str(self.changes.end), self._start]

    def go_on(self, reader: Reader, since: list[str], rows: int, *, deletes: bool) -> bool:
        """For a table of about so many rows. False if the table must be compared."""
        log, found = reader.log, self.changes
        logged, (shape, *places) = self.logged.get(log.name), since or [""]
        is_continuous = str(self.slot.start) in places or self._start in places
        if not (logged and is_continuous and shape == logged.shape) or log.name in found.unclear:
            return False
        if found.deletes[log.name] > log.most_deleted * rows / 2:
            return False  # the guard needs exact numbers
        keys = found.keys(log.name)
        while some := list(islice(keys, KEYS_IN_A_QUERY)):
            changed, is_gone = tables.rows_of(self.tables[log.name], logged, some)
            wanted = [] if deletes else [f"not {is_gone}"]
            computed = {DELETED: f"case when {is_gone} then true end"}
            file = log.convert(reader.selection(changed, wanted, computed=computed), is_unique=True)
            log.append(file)
        return True

    def advance(self, *, has_failed: bool) -> None:
        name = self.slot.name
        if has_failed and self.slot.held_bytes < slots.TOO_MUCH_BYTES:
            return
        if has_failed:
            notices.warn(
                f"The slot {name} moves on, to spare the source's disk. A table that failed will be compared."
            )
        slots.advance(self.server, name, self.changes.end)

    @property
    def _start(self) -> str:
        """A restored server has an older slot, and has been started since."""
        return f"{self.slot.start} {self.server_start}"

    def _covered(self) -> dict[str, tables.Logged]:
        return tables.covered(self.server, self.tables, self.keys, self.publication)
