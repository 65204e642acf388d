"""Removes a raw table, or one partition, from the lake and then from the warehouse."""

from dataclasses import dataclass

from elt import lake, warehouse
from elt.errors import Refused
from elt.lake import layout, settled, storage
from elt.pipeline.sync import checkpoints
from elt.tables import names


@dataclass(frozen=True)
class Removal:
    table: str
    partitions: list[str] | None  # None for the whole table
    files: list[str]
    rows: int
    loaded: int  # partitions in the warehouse

    def __str__(self) -> str:
        what = f"raw.{self.table}" + (
            f" {', '.join(self.partitions):.200}" if self.partitions else ""
        )
        return f"{what}: {self.rows:,} rows in {self.loaded:,} partitions, and {len(self.files):,} files of the lake"

    def remove_rows(self) -> None:
        # The lake first: what a killed command leaves in the warehouse, no reload can double.
        storage.remove(*self.files)
        for partition in self.partitions or ():
            warehouse.remove(layout.place(self.table, partition))
        if self.partitions is None:
            settled.mark_incomplete(self.table, "dropping")
            warehouse.empty(self.table)

    def remove_table(self) -> None:
        if self.partitions is None:
            with warehouse.connect().session_on(self.table) as session:
                if session.describe(self.table):
                    session.drop(self.table)
            settled.mark_incomplete(self.table, "dropping", is_so=False)


def plan(table: str, partition: str | None) -> Removal:
    """A day or a month also means all of its files, such as `2024-03-01/a.csv`."""
    table = names.table_name(table.removeprefix("raw."))
    warehouse.check_lake()
    entries, stored = warehouse.entries(table), lake.contents(table)
    if partition is None:
        files = [ref.path for ref in stored] + layout.own_files(table, storage.files_under)
        if not (files or entries or warehouse.exists(table)):
            raise Refused(f"There is no table raw.{table}. `elt status` lists the tables.")
        return Removal(
            table, None, files, sum(each.rows for each in entries.values()), len(entries)
        )

    if checkpoints.read(table):
        raise Refused(
            f"raw.{table} follows a cursor, so its partitions go together. Drop the whole table."
        )
    known = {*entries, *(ref.partition for ref in stored)}
    chosen = sorted(name for name in known if partition in (name, name.partition("/")[0]))
    pending = set(layout.own_files(table, storage.files_under))
    places = [layout.place(table, name) for name in chosen or [partition]]
    aside = [path for ref in places for path in layout.pending_paths(ref) if path in pending]
    if not (chosen or aside):
        raise Refused(f"raw.{table} has no partition {partition}. `elt status {table}` lists them.")
    files = aside + [ref.path for ref in stored if ref.partition in chosen]
    held = [entries[name].rows for name in chosen if name in entries]
    return Removal(table, chosen or [partition], files, sum(held), len(held))
