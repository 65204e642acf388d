"""What any database's log says of rows: whose keys have changed, and what was written."""

import glob
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

KEYS_IN_MEMORY = 200_000
UNCHANGED = (
    True  # in the place of a value that the log leaves out, because an update has left it alone
)

Key = tuple[str, ...]
Values = dict[str, str | bool | None]  # by the names that the columns had then


class Change(NamedTuple):
    table: str
    key: Key | None  # None if the log does not say which row it was
    is_delete: bool = False


class Written(NamedTuple):
    table: str
    xid: int
    at: datetime  # of its commit
    old: Values  # at least its key, if it was deleted or its key has changed
    new: Values | None  # None if it was deleted


@dataclass
class ChangedKeys:
    """All by the sync's names for its tables."""

    folder: Path
    unclear: set[str] = field(default_factory=set)  # those that must be compared
    deletes: Counter[str] = field(default_factory=Counter)
    _files: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    _found: dict[str, list[Key]] = field(default_factory=lambda: defaultdict(list))

    def add(self, changes: Iterable[Change]) -> None:
        for table, key, is_delete in changes:
            if key is None:
                self.unclear.add(table)
            else:
                self._found[table].append(key)
                self.deletes[table] += is_delete
        if sum(map(len, self._found.values())) > KEYS_IN_MEMORY:
            for table in list(self._found):
                self._spill(table)

    def keys(self, table: str) -> Iterator[Key]:
        """Each once."""
        if table not in self._files:
            yield from dict.fromkeys(self._found[table])
            return
        self._spill(table)
        config: Any = {"memory_limit": "150MB", "temp_directory": str(self.folder / "duckdb")}
        with duckdb.connect(config=config) as db:
            files = list(map(glob.escape, self._files[table]))
            db.execute("select distinct * from read_parquet($1)", [files])
            while rows := db.fetchmany(50_000):
                yield from rows

    def _spill(self, table: str) -> None:
        if keys := self._found.pop(table, None):
            columns = {f"c{n}": column for n, column in enumerate(zip(*keys, strict=True))}
            pq.write_table(pa.table(columns), file := self.folder / f"{os.urandom(8).hex()}.keys")
            self._files[table].append(str(file))
