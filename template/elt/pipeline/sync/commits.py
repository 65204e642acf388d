"""Commits a synced table's loads, in order. They may wait until the source has been let go.

Every step is one load of one partition, so a kill between two steps leaves a correct table.
"""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from elt import readers, warehouse
from elt.errors import EltError, Interrupted, NotOurs, Refused
from elt.lake import layout, state, versions
from elt.lake.forgetting import catch_up
from elt.lake.records import Note, Version
from elt.pipeline.sync.plans import Place
from elt.ref import Ref
from elt.tables.checkpoint import Checkpoint
from elt.tables.partitions import of_shard, shard_of
from elt.warehouse.ledger import Entry

READ_AGAIN = "read it all again: run its DAG with --full"
Entries = Mapping[str, Entry]  # by partition
Files = dict[str, tuple[str, int]]  # by partition, its checksum and its rows
Checkpoints = dict[str, Checkpoint]  # as in the table's state


class Overtaken(Interrupted):
    """What was read no longer fits the table. A new read will."""


@dataclass
class Load:
    ref: Ref
    file: Path
    note: Note
    onto: Files  # what the ledger must say before it
    checkpoints: Checkpoints  # to be saved before it, if any
    offered: Version | None = None  # once it is in the lake


class Commits:
    def __init__(self, place: Place, options: readers.Options, changes: list[str]) -> None:
        (self.table, self.shard), self.options, self.changes = place, options, changes
        self.name = str(place)
        self.waits = False  # for `flush`
        self._steps: deque[Callable[[], object]] = deque()
        self._loads: deque[Load] = deque()

    @property
    def files(self) -> set[Path]:
        """Those that are still needed."""
        return {load.file for load in self._loads if not load.offered}

    def save(self, checkpoints: Checkpoints) -> None:
        self._add(partial(self._save, checkpoints))

    def load(self, load: Load, *, is_large: bool) -> None:
        """A large, new partition goes into the lake at once, where the next try would find it."""
        is_next = all(each.offered for each in self._loads)
        self._loads.append(load)
        if self.waits and is_large and is_next and not versions.read(load.ref).newest:
            state.change(
                self.table, lambda own: own.checkpoints.update(load.checkpoints), self.shard
            )
            self._offer(load)
        self._add(partial(self._commit, load))

    def remove(self, partition: str) -> None:
        self._add(partial(remove, self.table, partition))

    def claim(self, key: list[str], is_in_the_way: Callable[[], bool]) -> None:
        """Before a shard's first load, or one that replaces all its rows."""
        self._add(partial(self._claim, key, is_in_the_way))

    def flush(self) -> None:
        self.waits = False
        while self._steps:
            self._steps.popleft()()

    def _add(self, step: Callable[[], object]) -> None:
        self._steps.append(step)
        if not self.waits:
            self.flush()

    def _save(self, checkpoints: Checkpoints) -> None:
        offered = {
            k: v for load in self._loads if load.offered for k, v in load.checkpoints.items()
        }
        state.update(self.table, self.shard, checkpoints=offered | checkpoints)

    def _claim(self, key: list[str], is_in_the_way: Callable[[], bool]) -> None:
        """A raw table has one key and one set of types. If those change, each other shard starts again."""
        known = state.read(self.table)
        keys = known.keys_by_shard
        others = keys.keys() - {self.shard}
        if others and (any(keys[shard] != key for shard in others) or is_in_the_way()):
            waiting = others - {""} if self.shard else set()
            state.change(self.table, lambda now: now.unread.update(waiting))
            for shard in sorted(others):
                remove_shard(self.table, shard)
        if self.shard:
            state.change(self.table, lambda now: now.shards.update({self.shard: key}))

    def _offer(self, load: Load) -> None:
        load.offered = versions.write(load.ref, load.file, load.note)
        if catch_up(load.ref, self.options.erased):
            raise EltError(f"Rows of raw.{self.table} were erased meanwhile. Run this again.")

    def _commit(self, load: Load) -> None:
        if files_of(of_shard(warehouse.entries(self.table), self.shard)) != load.onto:
            raise Overtaken(f"Another run has changed raw.{self.name} meanwhile. Run this again.")
        if load.checkpoints:
            self._save(load.checkpoints)
        if not load.offered:
            self._offer(load)
        self._loads.popleft()
        try:
            self.changes += warehouse.load(load.ref, keep_refused=False).changes
        except Refused as error:
            for later in self._loads:  # or the next run would load them, and fail the same way
                if later.offered:
                    versions.refuse(later.ref, later.offered, str, "", keep=False)
            if isinstance(error, NotOurs):
                raise
            raise type(error)(f"raw.{self.name}: ", *error.args, f" Or {READ_AGAIN}.") from None


def files_of(entries: Entries) -> Files:
    return {name: (entry.checksum, entry.rows) for name, entry in entries.items()}


def remove(table: str, partition: str) -> None:
    warehouse.remove(table, partition)
    versions.remove(layout.place(table, partition))


def remove_shard(table: str, shard: str) -> None:
    """Its rows. The lake keeps their files, as it keeps any that are replaced."""
    stored = {*warehouse.entries(table), *(ref.partition for ref in versions.recorded(table))}
    for partition in sorted(each for each in stored if shard_of(each) == shard):
        remove(table, partition)
    state.update(table, shard, checkpoints={})

    def forget(known: state.TableState) -> None:
        known.shards.pop(shard, None)
        known.note_present(known.gone, shard)

    state.change(table, forget)
