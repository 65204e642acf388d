"""A synced table's numbered partitions, in the lake and in the warehouse.

It shows them as they will be once `commits` has done all that it was given.
Once the table has doubled, rows that later ones have replaced are removed, oldest partition first.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from elt import lake, readers, warehouse
from elt.errors import EltError, Refused
from elt.lake import candidate, layout, state, storage, versions
from elt.lake.records import Note
from elt.lake.row_sets import RowSets
from elt.migrations import synced_tables
from elt.pipeline.sync.commits import READ_AGAIN, Commits, Entries, Load, files_of
from elt.pipeline.sync.plans import Place
from elt.readers.columns import FileColumns
from elt.tables import names, schema
from elt.tables.checkpoint import Checkpoint, file_id
from elt.tables.partitions import WHOLE_TABLE, is_numbered, number_of, numbered, of_shard
from elt.warehouse import forgetting, merging

SMALL_ROWS = 50_000  # up to here, the last partition takes more rows


class Partitions:
    checkpoint: Checkpoint

    def __init__(
        self,
        place: Place,
        sets: RowSets,
        options: readers.Options,
        known_entries: Entries | None,
        *,
        is_full: bool,
    ) -> None:
        """`known_entries` is what the ledger said as the run began. It counts if the lake agrees."""
        (table, shard), self.name = place, str(place)
        self.table, self.shard, self.sets, self.options = table, shard, sets, options
        self.key = list(sets.key)
        self.is_full = is_full
        # Either lets its rows take the place of other shards' too.
        self.replaces_types = self.changes_hashes = False
        if known_entries is None:
            warehouse.check_lake()
        self._whole = whole = state.read(table)
        whole.check_finished(EltError)
        self._state = state.read(table, shard) if shard else whole
        if is_hidden := not options.private <= whole.private:
            forgetting.follow_private(table, options.private, options.hashed)
        own = of_shard(known_entries or {}, shard)
        self.ledger, self._is_merged = files_of(own), _is_merged(own)
        has_one_checkpoint = {*self._state.checkpoints} == {self._last_id} - {""}
        in_lake = self._in_lake()
        if (
            known_entries is None
            or is_hidden
            or not has_one_checkpoint
            or in_lake != {*self.ledger}
        ):
            self.ledger = self._read_ledger()
        # A whole copy makes way for numbered partitions.
        self.is_full |= self.ledger.keys() == {WHOLE_TABLE}
        self._files: dict[str, Path] = {}
        self.origin = ""
        self.changes: list[str] = []
        self.changed = self.deleted = 0
        self.appended: list[Path] | None = None  # what this run has added, if a history wants that
        self.commits = Commits(place, options, self.changes)
        has_caught_up = self._catch_up(in_lake)
        if self.key and not (self._is_merged or self.is_full):
            merging.upgrade(warehouse.connect(), table, self.key)
        if self.is_full:
            synced_tables.name_keys(table)
        if is_hidden or has_caught_up:
            self._state = state.read(table, shard)

    @property
    def digest(self) -> str:
        """Of all its files."""
        return names.digest(repr(sorted(self.ledger.items())), 16)

    def files(self) -> dict[int, Path]:
        """By the partition's number."""
        return {number_of(name): self._download(name) for name in sorted(self.ledger)}

    def note_compact(self) -> None:
        """No row of the log takes the place of another."""
        self.save_checkpoint(
            replace(self.checkpoint, rows_when_compact=self._rows, base=self._next_partition)
        )

    def save_checkpoint(self, new: Checkpoint) -> None:
        """For what the loads before it have made true."""
        self.checkpoint = new
        if self._state.checkpoints != (only := {self._last_id: new}):
            self.commits.save(only)
            self._state.checkpoints = only

    def every_row(self, among: str = "", where: str = "true", start: str = "") -> str:
        """SQL for the rows of the partitions from `start` on, or for those that a table lists."""

        def rows(name: str) -> str:
            listed = (
                f"file_row_number in (select position from {among} where part = {number_of(name)})"
            )
            found = self.sets.rows(self._download(name), where=listed if among else where)
            return f"select {number_of(name)} as part, * from {found}"

        names = [name for name in sorted(self.ledger) if name >= start]
        return " union all ".join(map(rows, names)) or f"{rows(max(self.ledger))} where false"

    def find_live(self, *, by_key_digest: bool) -> None:
        """Makes the table `dead`, of tombstones and replaced rows, and the view `live`, of the others."""
        db, where = self.sets.db, "true" if self.key else "false"
        if by_key_digest and self.key:  # only few keys have a second row
            later = self.every_row(start=self.checkpoint.base)
            db.execute(
                f"create or replace table suspects as select distinct key_digest from ({later})"
            )
            where = "key_digest in (from suspects)"
        db.execute(
            f"""create or replace table dead as select part, position from ({self.every_row(where=where)})
            qualify row_number() over (partition by key order by part desc, position desc) > 1 or is_deleted;
            create or replace view live as select part, position, key_digest, row_digest, key
            from ({self.every_row()}) anti join dead using (part, position)"""
        )

    def newest_first(self) -> Iterator[Path]:
        """The files of the partitions that have rows."""
        filled = [name for name, (_, rows) in self.ledger.items() if rows]
        return map(self._download, sorted(filled, reverse=True))

    def compact_if_due(self) -> None:
        has_doubled = self._rows >= 2 * max(self.checkpoint.rows_when_compact, SMALL_ROWS)
        if self.key and has_doubled and (self.changed or self.deleted):
            self.compact()

    def compact(self) -> None:
        self.find_live(by_key_digest=False)
        for name in sorted(self.ledger):
            file, dead = (
                self._download(name),
                f"select position from dead where part = {number_of(name)}",
            )
            live = (
                f"select position from {self.sets.rows(file)} anti join ({dead}) using (position)"
            )
            kept = self.sets.only(file, live)
            # Also if the file is unchanged: a killed run may have left the warehouse behind it.
            if layout.checksum(kept) != self.ledger[name][0]:
                self._load(name, kept, self.checkpoint, is_compaction=True)
            if not self.ledger[name][1] and name != max(self.ledger):
                self.commits.remove(name)
                del self.ledger[name]
        self.note_compact()

    def rest(self) -> None:
        """Frees all memory and disk that its commits do not need, while other tables are read."""
        self._files.clear()
        self.sets.free(keep={*self.commits.files, *(self.appended or ())})
        pa.default_memory_pool().release_unused()

    def _in_lake(self) -> set[str]:
        return layout.partitions_among(
            storage.files_under(layout.table_folder(self.table)), self.shard
        )

    @property
    def _next_partition(self) -> str:
        numbers = (number_of(name) for name in self.ledger if is_numbered(name))
        return numbered(max(numbers, default=0) + 1, self.shard)

    @property
    def _is_proven(self) -> bool:
        return self._state.checkpoints.get(self._last_id, Checkpoint()).is_proven

    @property
    def _rows(self) -> int:
        return sum(rows for _, rows in self.ledger.values())

    @property
    def _last_id(self) -> str:
        last = max(self.ledger, default="")
        return file_id(last, self.ledger[last][0]) if last else ""

    def _read_ledger(self) -> dict[str, tuple[str, int]]:
        self._is_merged = _is_merged(entries := of_shard(warehouse.entries(self.table), self.shard))
        return files_of(entries)

    def _catch_up(self, stored: set[str]) -> bool:
        """Loads what the lake has and the warehouse lacks, as after a kill or in a new warehouse. Returns whether it did."""
        newest = layout.place(self.table, self._next_partition)
        waiting = versions.read(newest).offered
        if is_replaced := bool(waiting and waiting.note and waiting.note.replaces_table):
            self._load_waiting(newest.partition)
            self.ledger, stored = self._read_ledger(), self._in_lake()
        in_lake = sorted(stored)
        other = [name for name in (*in_lake, *self.ledger) if not is_numbered(name)]
        lost = sorted(self.ledger.keys() - set(in_lake))
        if (other or lost) and self.is_full:
            return is_replaced
        if other:
            raise Refused(
                f"raw.{self.table} has the partition {other[0]}, which no sync wrote. Sync into "
                f"another table, or {READ_AGAIN}."
            )
        if lost:
            raise Refused(
                f"The lake at {lake.location()} lacks {lost[0]} of raw.{self.name}. Restore the file, "
                f"or {READ_AGAIN}."
            )
        is_ahead = self._state.checkpoints.keys() != {self._last_id}
        due = [
            name
            for name in in_lake
            if name not in self.ledger
            or (is_ahead and (name >= max(self.ledger) or self._has_moved_on(name)))
            or (
                not self.key
                and not self._is_proven
                and versions.read(layout.place(self.table, name)).offered
            )
        ]
        for name in due:
            self._load_waiting(name)
        if due:
            self.ledger = self._read_ledger()
        return is_replaced or bool(due)

    def _has_moved_on(self, partition: str) -> bool:
        """In the lake, as after a compaction that a restored warehouse has not seen."""
        newest = versions.read(layout.place(self.table, partition)).newest
        return bool(newest and newest.checksum not in ("", self.ledger[partition][0]))

    def _load_waiting(self, partition: str) -> None:
        loaded = warehouse.load(layout.place(self.table, partition))
        held = self.ledger.get(partition, ("", 0))[1]
        self.changes += loaded.changes
        if not loaded.skipped:  # of a partition that has grown, only the new rows count
            self.changed += loaded.rows - held if loaded.rows > held else loaded.rows

    def _download(self, partition: str) -> Path:
        if partition not in self._files:
            ref = layout.place(self.table, partition)
            current, file = versions.read(ref).newest, self.sets.new_file()
            is_held = current and current.checksum == self.ledger[partition][0]
            # The lake's own copy never changes, so a large one needs no checksum.
            if not (current and is_held and storage.get(versions.path_of(ref, current.file), file)):
                with candidate.newest(ref) as found:
                    found.file.rename(file)
            self._files[partition] = file
        return self._files[partition]

    def _load(
        self,
        partition: str,
        file: Path,
        new: Checkpoint,
        *,
        is_compaction: bool = False,
        appended: int | None = None,
        has_new_keys: bool = False,
    ) -> None:
        """With `appended`, the file extends the partition's last one by so many rows."""
        ref, saved = layout.describe(layout.place(self.table, partition), file), {}
        if is_last := self.is_full or partition >= max(self.ledger, default=""):
            saved = {self._last_id: self.checkpoint} if self.ledger else {}
            self._state.checkpoints = saved = saved | {file_id(partition, ref.checksum): new}
        elif new != self.checkpoint:
            self.save_checkpoint(new)
        note = Note(
            origin=self.origin,
            private=sorted(self.options.private),
            force=True,
            is_sync=True,
            is_repair=is_compaction,
            key=self.key,
            extends="" if appended is None else self.ledger[partition][0],
            appended=appended or 0,
            compacts=f"{self.ledger[partition][0]} {self.ledger[max(self.ledger)][0]}"
            if is_compaction
            else "",
            has_new_keys=has_new_keys,
            replaces_table=self.is_full,
        )
        is_large = ref.rows >= SMALL_ROWS and partition not in self.ledger
        if (self.is_full or not self.ledger) and (self.shard or self._whole.shards):
            self.commits.claim(self.key, partial(self._is_in_the_way, file))
            is_large = False  # the next try would load it with no such look at the other shards
        self.commits.load(Load(ref, file, note, dict(self.ledger), saved), is_large=is_large)
        if self.is_full:
            self.ledger.clear()
        self.ledger[partition] = ref.checksum, ref.rows
        self._files[partition] = file
        if is_last:
            self.save_checkpoint(new)

    def _is_in_the_way(self, file: Path) -> bool:
        """Whether the other shards' rows keep the table from taking this file."""
        if self.changes_hashes or not self.replaces_types:
            return self.changes_hashes
        with warehouse.opened(self.table) as held:
            return bool(held and schema.conflicts(held, FileColumns(file, held.dialect.column)))


def _is_merged(entries: Entries) -> bool:
    return all(each.key for each in entries.values())
