"""Follows Postgres's write-ahead log, through a replication slot."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from elt import notices
from elt.lake.row_sets import RowSets
from elt.pipeline.sync import own_slots, wal_versions
from elt.pipeline.sync.logs import Log
from elt.pipeline.sync.plans import DatabasePlan
from elt.pipeline.sync.reader import Reader
from elt.pipeline.sync.source import Earlier, Logged
from elt.sources.database import Rows
from elt.sources.database.log import changes, slots, tables
from elt.sources.database.server import Server
from elt.sources.database.written import Key


class Following(Log):
    keys_in_a_query = 250_000
    changes: changes.Changes

    def __init__(self, plan: DatabasePlan, source: Server, readers: Mapping[str, Reader]) -> None:
        super().__init__(plan, readers)
        self.server = server = slots.with_log(source)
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

    def read(
        self,
        folder: Path,
        positions: Mapping[str, list[str]],
        histories: Mapping[str, dict[str, Any]],
    ) -> None:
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

    def is_continuous(self, table: str, since: list[str]) -> bool:
        logged, (shape, *places) = self.logged.get(table), since or [""]
        return bool(
            logged and shape == logged.shape and {str(self.slot.start), self._start} & {*places}
        )

    def rows_of(self, table: str, keys: list[Key]) -> tuple[Rows, str]:
        return tables.rows_of(self.tables[table], self.logged[table], keys)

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
