"""Takes back the last load, drop or retype of a table, with the files that the lake has kept.

The warehouse changes first, in one step, and then the lake's records. Until both are done, the table's
state keeps loads out.
"""

import shlex
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from msgspec import structs

from elt import lake, warehouse
from elt.errors import Refused
from elt.lake import activity, candidate, state, versions
from elt.lake.candidate import Candidate
from elt.lake.records import LONG_AGO, Record, Version
from elt.project import settings
from elt.ref import Ref
from elt.tables import names
from elt.tables.partitions import shard_of
from elt.warehouse import earlier_loads, together
from elt.warehouse.replay import as_repair
from elt.wording import counted, some_of

PARTITIONS_SHOWN = 10


@dataclass(frozen=True)
class Undoing:
    command: str
    table: str
    step: str
    records: dict[Ref, Record]  # of the partitions whose last step it is
    is_synced: bool

    @property
    def leaves_a_step(self) -> bool:
        return any(record.steps for record in versions.records(self.table).values())

    def __str__(self) -> str:
        if not self.records:
            return f"This finishes an undo of raw.{self.table} that was cut short."
        step = max((record.steps[-1] for record in self.records.values()), key=lambda s: s.at)
        lines = [
            f"This takes back the {step.kind} of raw.{self.table} at {step.at:%Y-%m-%d %H:%M} UTC:"
        ]
        if step.kind == "retype":
            return f"{lines[0]} its columns get their earlier types and values back."
        if self.is_synced:
            lines.append(
                "  These are the rows of its log of changes, which also has older ones and deletes."
            )
        first = len(lines)
        for ref, record in list(self.records.items())[:PARTITIONS_SHOWN]:
            lines.append(
                f"  {ref.partition}: from {_rows(record.current)} to {_rows(record.previous)}"
            )
        if more := len(self.records) - len(lines) + first:
            lines.append(f"  and {counted(more, 'more partition')}")
        if step.kind == "load":
            lines.append(
                "The next run makes the table equal to its source again."
                if self.is_synced
                else "Later runs leave out what is taken back, and load it once it has changed."
            )
        return "\n".join(lines)

    def run(self) -> None:
        was_unfinished = state.read(self.table).unfinished
        state.update(self.table, unfinished=self.command, step=self.step)
        try:
            self._in_warehouse()
        except Refused:
            state.update(self.table, unfinished=was_unfinished)
            raise
        loads = {r.partition for r, each in self.records.items() if each.steps[-1].kind == "load"}
        if loads and not self.is_synced:
            state.change(self.table, partial(_wait_for_corrections, loads))
        elif self.records and not loads and "--partition" not in self.command:
            state.go_back(self.table, self.step)
        for ref in self.records:
            versions.go_back(ref, self.step)
        for ref in set(versions.recorded(self.table)) if was_unfinished else ():
            versions.show(ref)
        state.update_each_shard(self.table, proven_at=None)
        state.update(self.table, unfinished="", step="", lacks_rows="")
        earlier_loads.put_in_order(self.table)
        activity.accept(self.table)

    def _in_warehouse(self) -> None:
        table, entries = self.table, warehouse.entries(self.table)
        gone = [ref.partition for ref, record in self.records.items() if not record.previous]
        with warehouse.opened(table) as held:
            types = held.types if held else {}
        with ExitStack() as opened:
            files = [
                self._kept(ref, record.previous, opened)
                for ref, record in self.records.items()
                if record.previous
            ]
            has_new_types = any(each.steps[-1].changed_types for each in self.records.values())
            was_cut_short = any(not entry.checksum for entry in entries.values())
            if has_new_types or was_cut_short or not together.fit(files, types):
                for ref in set(lake.contents(table)) - self.records.keys():
                    if other := opened.enter_context(candidate.last_accepted(ref)):
                        as_repair(other, entries.get(ref.partition))
                        files.append(other)
                if lost := entries.keys() - {*gone, *(each.ref.partition for each in files)}:
                    raise Refused(
                        f"The lake lacks {min(lost)} of raw.{table}. Load it again, or drop that partition."
                    )
                types = together.types_for(table, files)
            if files or gone:
                in_order = together.as_loaded(files, entries)
                together.replace_partitions(warehouse.connect(), table, in_order, gone, types)

    def _kept(self, ref: Ref, version: Version, opened: ExitStack) -> Candidate:
        if not (found := opened.enter_context(candidate.kept(ref, version))):
            raise Refused(
                f"The lake lacks {versions.path_of(ref, version.file)}. Nothing was changed."
            )
        if version.read_at != LONG_AGO:
            found.note = structs.replace(found.note, origin=version.origin, read_at=version.read_at)
        return found


def _wait_for_corrections(partitions: set[str], known: state.TableState) -> None:
    known.undone.update(partitions)
    for partition in partitions:
        known.note_present(known.gone, partition)


def plan(table: str, partition: str | None, shard: str | None = None) -> Undoing:
    """A day or a month also means all of its files, such as `2024-03-01/a.csv`."""
    table = names.table_name(table.removeprefix("raw."))
    flags = [
        *(["--partition", partition] if partition else []),
        *(["--shard", shard] if shard else []),
    ]
    command = shlex.join(["elt", "undo", table, *flags])
    warehouse.check_lake()
    known, every = state.read(table), versions.records(table)
    if known.unfinished != command:
        known.check_finished(Refused)
    if shard and shard not in (shards := sorted({shard_of(ref.partition) for ref in every} - {""})):
        raise Refused(
            f"raw.{table} has no shard {shard!r}. It has: {some_of(shards, 500) or 'none'}."
        )
    chosen = {
        ref: record
        for ref, record in every.items()
        if record.steps and partition in (None, ref.partition, ref.partition.partition("/")[0])
        if shard in (None, shard_of(ref.partition))
    }
    last = max((record.steps[-1] for record in chosen.values()), key=lambda s: s.at, default=None)
    if not (known.unfinished or last):
        days = settings.number("lake_keep_days")
        raise Refused(
            f"raw.{table}{f' {partition}' if partition else ''} has no load, drop or retype to take back"
            f"{' from the last ' + counted(days, 'day') if days else ''}. `elt status {table}` lists what the lake keeps."
        )
    step = known.step if known.unfinished or not last else last.id
    chosen = {ref: record for ref, record in chosen.items() if record.steps[-1].id == step}
    if shard and last and last.kind != "load":
        raise Refused(
            f"The last step of raw.{table} was a {last.kind}, of all its shards. Leave --shard out."
        )
    if partition and last and (last.kind == "retype" or known.is_synced):
        why = "follows a source" if known.is_synced else "was retyped last"
        raise Refused(f"raw.{table} {why}, so its partitions go together. Leave --partition out.")
    for ref, record in chosen.items():
        old, new = record.previous, record.current
        if record.steps[-1].before and not old:
            raise Refused(
                f"The lake no longer has the earlier file of raw.{table} {ref.partition}: it was too old, or "
                "it held a column that is private now. Mend the source, and run its DAG."
            )
        if old and new and old.private != new.private:
            raise Refused(
                f"The earlier file of raw.{table} {ref.partition} has other private columns than the table. "
                "Change the DAG back, and run it with --full."
            )
    return Undoing(command, table, step, chosen, is_synced=known.is_synced)


def _rows(version: Version | None) -> str:
    if version is None:
        return "nothing"
    read = "" if version.read_at == LONG_AGO else f" read at {version.read_at:%Y-%m-%d %H:%M}"
    return f"{'its rows' if version.rows is None else counted(version.rows, 'row')}{read}"
