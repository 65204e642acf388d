"""Removes a raw table, or one partition, from the lake's `raw/` and then from the warehouse.

Until both are done, the table's state keeps loads out.
"""

import shlex
from dataclasses import dataclass

from msgspec.structs import asdict, replace

from elt import lake, warehouse
from elt.errors import Missing, Refused
from elt.lake import layout, pipelines, state, storage, versions
from elt.lake.records import one_step
from elt.project import settings
from elt.tables import names
from elt.tables.ranking import Ranking
from elt.transform.record import Record
from elt.warehouse.ledger import Entry, rows_of
from elt.warehouse.raw_table import RawTable
from elt.wording import counted, some_of


@dataclass(frozen=True)
class Removal:
    command: str
    table: str
    partitions: list[str] | None  # None for the whole table
    files: int  # in `raw/`
    entries: list[Entry]

    def __str__(self) -> str:
        some = f" {some_of(self.partitions, 200)}" if self.partitions else ""
        return f"raw.{self.table}{some}: {counted(rows_of(self.entries), 'row')} in {counted(len(self.entries), 'partition')}, and {counted(self.files, 'file')} of the lake"

    def remove_rows(self) -> None:
        with one_step("drop", state.begin(self.table, self.command)):
            # Listed only now, since a run may have added some while the command asked.
            for partition in self.partitions or _in_lake(self.table):
                versions.remove(layout.place(self.table, partition))
        for partition in self.partitions or [None]:  # type: ignore[list-item]
            warehouse.remove(self.table, partition)
        if self.partitions is None:
            state.update(self.table, **asdict(state.TableState(lacks_rows="is being dropped")))
        elif (known := state.read(self.table)).unfinished == self.command:
            for partition in self.partitions:
                known.note_present(known.gone, partition)
            undone = known.undone - {*self.partitions}
            state.update(self.table, unfinished="", undone=undone, gone=known.gone)

    def remove_table(self) -> None:
        if self.partitions is None:
            with warehouse.connect().write(self.table) as session:
                if (found := RawTable.find(session, self.table)) and found.is_ours:
                    session.drop(self.table)
            kept = (layout.seen_rows, layout.unlisted_keys, layout.paused_read)
            storage.remove(*(path(self.table) for path in kept))
            storage.remove(*storage.own_files_under(f"{layout.shards_folder(self.table)}/"))
            if any(self.table in each.tables for each in pipelines.read_all().values()):
                from elt.pipeline.sync import own_slots  # it imports Postgres's drivers

                own_slots.release(self.table)
            state.update(self.table, lacks_rows="")


def plan(table: str, partition: str | None) -> Removal:
    """A day or a month also means all of its files, such as `2024-03-01/a.csv`."""
    table = names.table_name(table.removeprefix("raw."))
    command = shlex.join(["elt", "drop", table, *(["--partition", partition] if partition else [])])
    warehouse.check_lake()
    known, entries = state.read(table), warehouse.entries(table)
    files, stored = _in_lake(table), [ref.partition for ref in lake.contents(table)]
    if partition is None:
        if not is_ours(table):
            raise Missing(f"This project has no table raw.{table}. `elt status` lists the tables.")
        check_no_other_view(table)
        return Removal(command, table, None, len(stored), list(entries.values()))

    if known.is_synced:
        raise Refused(
            f"raw.{table} follows a source, so its partitions go together. Drop the whole table."
        )
    chosen = sorted({p for p in (*entries, *files) if partition in (p, p.partition("/")[0])})
    if not (chosen or known.unfinished == command):
        raise Refused(f"raw.{table} has no partition {partition}. `elt status {table}` lists them.")
    held = [entries[name] for name in chosen if name in entries]
    return Removal(command, table, chosen or [partition], len({*stored} & {*chosen}), held)


def is_ours(table: str) -> bool:
    """Others may have tables in `raw`, and files in the lake's bucket."""
    is_known = replace(state.read(table), ranking=Ranking(), owner="") != state.TableState()
    return bool(is_known or versions.records(table) or warehouse.entries(table))


def check_no_other_view(table: str) -> None:
    target = warehouse.connect()
    if not (views := target.views_over([f"{settings.raw_schema()}.{table}"])):
        return
    if others := sorted(views - Record.read(target).published.keys()):
        raise Refused(
            f"These views read raw.{table}, and would be lost with it: {some_of(others, 500)}. This project "
            "has not published them, so nothing was removed. Have their owners drop or change them first."
        )


def _in_lake(table: str) -> set[str]:
    """The partitions that have a file, also a refused one."""
    found = [ref for ref, each in versions.records(table).items() if each.newest or each.refused]
    return {ref.partition for ref in (*found, *lake.contents(table))}
