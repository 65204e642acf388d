"""Follows a database's log, for tables that are too large to compare in each run.

The log only says which keys have changed. Their rows are then read as any others are, all tables in one
snapshot. So values, private columns and large values need no rules of their own. Whatever the log cannot
vouch for leads to a comparison.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

from elt.errors import Refused
from elt.lake.row_sets import RowSets
from elt.pipeline.sync.plans import DatabasePlan
from elt.pipeline.sync.reader import Reader
from elt.pipeline.sync.source import Earlier, Logged
from elt.sources.database import Rows, Table
from elt.sources.database.written import ChangedKeys, Key
from elt.tables.names import DELETED


class Log(ABC):
    """One run's use of it. It is made before the snapshot. Then come `read`, `go_on` for each table, and `advance`."""

    keys_in_a_query: ClassVar[int]
    changes: ChangedKeys

    def __init__(self, plan: DatabasePlan, readers: Mapping[str, Reader]) -> None:
        if plan.query:
            raise Refused("A query has no log. Name its tables with `sync_tables`.")
        self.tables = {
            n: each.source for n, each in readers.items() if isinstance(each.source, Table)
        }
        self.keys = {name: [each.spelled[c] for c in each.key] for name, each in readers.items()}
        self.reread: list[Path] = []  # of the table that went on last

    @abstractmethod
    def read(
        self,
        folder: Path,
        positions: Mapping[str, list[str]],
        histories: Mapping[str, dict[str, Any]],
    ) -> None:
        """Within the snapshot. `histories` has the place of each table that keeps one."""

    @abstractmethod
    def position(self, table: str) -> list[str]:
        """From where the table's next run goes on. Empty if the log does not cover it."""

    @abstractmethod
    def is_continuous(self, table: str, since: list[str]) -> bool: ...

    @abstractmethod
    def rows_of(self, table: str, keys: list[Key]) -> tuple[Rows, str]:
        """A row for each key, and the condition that it has only the key, because the table lacks it."""

    @abstractmethod
    def versions(
        self, reader: Reader, sets: RowSets, earlier: Earlier, *, deletes: bool
    ) -> Logged | None: ...

    def advance(self, *, has_failed: bool) -> None:  # noqa: B027 (only Postgres keeps its log for us)
        """Once the tables have loaded."""

    def go_on(self, reader: Reader, since: list[str], rows: int, *, deletes: bool) -> bool:
        """For a table of about so many rows. False if the table must be compared."""
        log, found, self.reread = reader.log, self.changes, []
        if log.name in found.unclear or not self.is_continuous(log.name, since):
            return False
        if found.deletes[log.name] > log.most_deleted * rows / 2:
            return False  # the guard needs exact numbers
        keys = found.keys(log.name)
        while some := list(islice(keys, self.keys_in_a_query)):
            changed, is_gone = self.rows_of(log.name, some)
            wanted = [] if deletes else [f"not {is_gone}"]
            computed = {DELETED: f"case when {is_gone} then true end"}
            file = log.convert(reader.selection(changed, wanted, computed=computed), is_unique=True)
            self.reread.append(file)
            log.append(file)
        return True
