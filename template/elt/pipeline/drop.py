"""Removes a raw table, or one partition, from the lake and then from the warehouse.

Until both are done, the table's state keeps loads out.
"""

import shlex
from dataclasses import dataclass

from msgspec.structs import asdict

from elt import lake, warehouse
from elt.errors import Refused
from elt.lake import layout, state, storage
from elt.tables import names


@dataclass(frozen=True)
class Removal:
    command: str
    table: str
    partitions: list[str] | None  # None for the whole table
    files: list[str]
    rows: list[int]  # of each partition in the warehouse

    def __str__(self) -> str:
        some = f" {', '.join(self.partitions):.200}" if self.partitions else ""
        files = sum(path.endswith(".parquet") for path in self.files)
        return f"raw.{self.table}{some}: {sum(self.rows):,} rows in {len(self.rows):,} partitions, and {files:,} files of the lake"

    def remove_rows(self) -> None:
        other = state.read(self.table).unfinished if self.partitions else ""
        state.update(self.table, unfinished=other or self.command)
        storage.remove(*self.files)
        for partition in self.partitions or [None]:  # type: ignore[list-item]
            warehouse.remove(self.table, partition)
        if self.partitions is None:
            state.update(self.table, **asdict(state.TableState(lacks_rows="is being dropped")))
        elif other in ("", self.command):
            state.update(self.table, unfinished="")

    def remove_table(self) -> None:
        if self.partitions is None:
            with warehouse.connect().write(self.table) as session:
                if session.describe(self.table):
                    session.drop(self.table)
            storage.remove(*storage.files_under(layout.state_folder(self.table)))


def plan(table: str, partition: str | None) -> Removal:
    """A day or a month also means all of its files, such as `2024-03-01/a.csv`."""
    table = names.table_name(table.removeprefix("raw."))
    command = shlex.join(["elt", "drop", table, *(["--partition", partition] if partition else [])])
    warehouse.check_lake()
    known, entries = state.read(table), warehouse.entries(table)
    raw, versions, states = map(storage.files_under, layout.folders_of(table))
    if partition is None:
        if not (raw or versions or states or entries or warehouse.exists(table)):
            raise Refused(f"There is no table raw.{table}. `elt status` lists the tables.")
        return Removal(command, table, None, raw + versions, [e.rows for e in entries.values()])

    if known.checkpoints:
        raise Refused(
            f"raw.{table} follows a cursor, so its partitions go together. Drop the whole table."
        )
    owners = {ref.path: ref.partition for ref in lake.contents(table)}
    owners |= {
        path: layout.place_of_versions(path.rpartition("/")[0]).partition for path in versions
    }
    chosen = sorted(
        {p for p in (*entries, *owners.values()) if partition in (p, p.partition("/")[0])}
    )
    if not (chosen or known.unfinished == command):
        raise Refused(f"raw.{table} has no partition {partition}. `elt status {table}` lists them.")
    files = [path for path, owner in owners.items() if owner in chosen]
    rows = [entries[name].rows for name in chosen if name in entries]
    return Removal(command, table, chosen or [partition], files, rows)
