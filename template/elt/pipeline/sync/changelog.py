"""A raw table that follows a cursor. Its partitions are numbered, and a key's last row counts.

Every step is one load of one partition, so a kill between two steps leaves a correct table.

- Few changes are merged into the last partition, so partitions count rows and not runs.
- Once the table has doubled, rows that later ones have replaced are removed, oldest partition first.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from operator import attrgetter
from pathlib import Path
from typing import Any

from elt import lake, notices, readers, warehouse
from elt.errors import EltError, Option, Refused
from elt.lake import candidate, layout, private_columns, state, storage, versions
from elt.lake.records import Note, one_step
from elt.pipeline.sync import ALLOW_MASS_DELETE, row_sets
from elt.pipeline.sync.row_sets import RowSets
from elt.project import paths, settings
from elt.readers import arrow
from elt.readers.columns import FileColumns
from elt.ref import Loaded, Ref, Synced
from elt.tables import losses, names
from elt.tables.checkpoint import Checkpoint, file_id
from elt.warehouse import history

SMALL_ROWS = 50_000  # up to here, the last partition takes more rows
SMALL_BYTES = 2**26
DIGITS = 8
READ_AGAIN = "read it all again: run its DAG with --full"


class Changelog:
    def __init__(
        self, table: str, cursor: str, sets: RowSets, options: readers.Options, most_deleted: float
    ) -> None:
        self.table, self.cursor, self.sets, self.options = table, cursor, sets, options
        self.most_deleted, self.is_full = most_deleted, notices.is_full_run()
        warehouse.check_lake()
        state.read(table).check_finished(EltError)
        self.ledger = self._read_ledger()
        self.origin = "Python"
        self.changes: list[str] = []
        self.changed = self.deleted = 0
        self._hashed: dict[str, bool] = {}
        self._catch_up()
        found = state.read(table).checkpoints.get(self._last_id, Checkpoint())
        self._has_same_key = found.key == list(sets.key)
        if found.key and not (self._has_same_key or self.is_full):
            raise Refused(
                f"raw.{table} has the key {', '.join(found.key)}, and the DAG now names another. "
                f"Change it back, or {READ_AGAIN}."
            )
        # Another cursor says nothing of what has been read.
        goes_on = found.cursor == cursor and not self.is_full
        self.checkpoint = found if goes_on else Checkpoint(list(sets.key), cursor)
        self._seen, self._seen_before = layout.seen_rows(table), sets.new_file()
        is_there = self.checkpoint.seen and storage.get(self._seen, self._seen_before)
        self._has_seen = is_there and layout.checksum(self._seen_before) == self.checkpoint.seen
        sets.db.execute("create table seen (fingerprint varchar)")

    @classmethod
    @contextmanager
    def open(
        cls,
        table: str,
        key: Sequence[str],
        cursor: str,
        options: readers.Options,
        most_deleted: float,
    ) -> Iterator["Changelog"]:
        table = names.table_name(table)
        key = list(map(options.stored_name, [key] if isinstance(key, str) else key))
        cursor = options.stored_name(cursor)
        losses.check_share(most_deleted)
        if withheld := list(filter(options.is_withheld, key)):
            raise Refused(f"A sync needs its key, but {private_columns.left_out(table, withheld)}")
        if not key or any(map(options.is_dropped, key)):
            raise Refused("A cursor needs a key, and no column of the key can be dropped.")
        if cursor in options.private:
            raise Refused(f"The cursor {cursor} is stored, so it cannot be dropped or hashed.")
        lock = paths.lock(f"{settings.raw_schema()}-{names.digest(table)}.sync")
        with (
            paths.private_scratch() as folder,
            RowSets.open(folder, key) as sets,
            lock,
            one_step("load"),
        ):
            yield (log := cls(table, cursor, sets, options, most_deleted))
            state.change(table, lambda known: known.set_hashed(log._hashed))
            state.update(table, lacks_rows="")

    def result(self) -> Synced:
        greatest = self.checkpoint.greatest[1] if self.checkpoint.greatest else ""
        changes = list(dict.fromkeys(self.changes))
        return Synced(self.table, self.changed, self.deleted, greatest, changes)

    def convert(self, data: Any, options: readers.Options | None = None) -> Path:
        """`options` are for a read of only some columns."""
        folder = self.sets.new_file().with_suffix("")
        folder.mkdir()
        converted = readers.data_to_parquet(data, folder, options or self.options)
        path = converted.path
        if options is None:
            private_columns.check(self.table, converted, self.options)
            replaced = self.ledger if self.is_full else ()
            columns = FileColumns(path).types
            self._hashed = history.check_hashes(
                self.table, state.read(self.table).hashed, self.options.hashed, columns, replaced
            )
        if inferred := converted.inferred_columns(self.options):
            with warehouse.opened(self.table) as held:
                texts = held.text_among(inferred) if held else []
            path = arrow.with_text(path, texts) if texts else path
        file = FileColumns(path)
        for column in self.sets.key if file.rows else ():
            if column not in file.types or any(v.null_count for (v,) in file.batches([column])):
                raise Refused(
                    f"A row for raw.{self.table} has no {column}, so it cannot be told from others. "
                    "Nothing of this read was loaded. Choose a ",
                    Option("key"),
                    " that every row has, or leave such rows out at the source.",
                )
        return path

    def check_loss(self, gone: int, held: int) -> None:
        if gone > max(self.most_deleted * held, 1):
            raise Refused(
                f"{gone:,} of the {held:,} rows of raw.{self.table} have vanished from the source. None was "
                f"removed here. Check the source. If that is right, run the DAG once with --param {ALLOW_MASS_DELETE}=true. "
                "For a table that is often emptied, set `most_deleted=1` in the DAG."
            )

    def check_no_rename(self, lost: Sequence[str], gained: Sequence[str]) -> None:
        """`lost` are filled columns that the source no longer has."""
        if lost and gained and not self.is_full:
            raise Refused(
                f"The source of raw.{self.table} has lost {', '.join(lost):.200}, and has gained "
                f"{', '.join(gained):.200}. Nothing was loaded. If a column was renamed, give the option ",
                Option("renamed", dict(zip(gained, lost, strict=False))),
                f". If these are other columns, {READ_AGAIN}, or give ", Option("force", True), ".",
            )  # fmt: skip

    def changes_in(self, file: Path, since: Any) -> Path:
        """The rows that the last read did not have just so. It notes those from `since` on."""
        if not FileColumns(file).rows:
            return file
        rows = self.sets.rows(file, self.cursor)
        kind = "timestamptz" if isinstance(since, datetime) else "double"
        is_older = (
            "false" if since is None else f"try_cast(cursor as {kind}) < {row_sets.literal(since)}"
        )
        self.sets.db.execute(
            f"insert into seen select fingerprint from {rows} where ({is_older}) is not true"
        )
        if not self._has_seen:
            return file
        before = row_sets.read(self._seen_before)
        return self.sets.only(
            file, f"select position from {rows} anti join {before} using (fingerprint)"
        )

    def finish(self, file: Path, new: Checkpoint, *, is_whole: bool = False) -> None:
        """Append the last rows of a read. With no change in the whole read, nothing is written."""
        has_rows = FileColumns(file).rows
        shape = attrgetter("columns", "types", "primary_key", "unfinished")
        is_as_it_was = shape(new) == shape(self.checkpoint) and not (is_whole or self.is_full)
        if self.ledger and is_as_it_was and not has_rows:
            return
        seen = self.sets.new_file()
        self.sets.db.execute(f"copy seen to {row_sets.literal(seen)}")
        self.sets.db.execute("delete from seen")
        storage.put(self._seen, seen)
        if not new.rows_when_compact:  # the first read has each key once
            new = replace(new, rows_when_compact=has_rows + (0 if self.is_full else self._rows))
        new = replace(new, seen=layout.checksum(seen))
        self._replace_all(file, new) if self.is_full else self.append(file, new)
        self._seen_before, self._has_seen = seen, True

    def append(
        self, file: Path, new: Checkpoint | None = None, *, are_deleted: bool = False
    ) -> None:
        new, rows = new or self.checkpoint, FileColumns(file).rows
        last = max(self.ledger, default="")
        if (
            last
            and not rows
            and (new.columns == self.checkpoint.columns or not FileColumns(file).types)
        ):
            self._commit(new)
            return
        if new.unfinished and not last:
            state.update(self.table, lacks_rows="has not been read to its end")
        partition = self._next_partition
        if last and max(self.ledger[last][1], rows) < SMALL_ROWS:
            files = self._download(last), file
            is_small = sum(f.rows * f.row_bytes for f in map(FileColumns, files)) < SMALL_BYTES
            if is_small and (both := self.sets.joined(*files)):
                partition, file = last, self.sets.last_of_each_key(both)
        self.changes += self._load(partition, file, new).changes
        self.changed += 0 if are_deleted else rows
        self.deleted += rows if are_deleted else 0

    def latest(self) -> dict[str, Path]:
        """Makes the table `latest`, of each key's last row. Returns the partitions' files."""
        files = {name: self._download(name) for name in sorted(self.ledger)}
        db = self.sets.db
        db.execute("create or replace table every_row (key varchar, place bigint)")
        for name, file in files.items():
            # One number that orders a key's rows, so that `max` finds the last.
            place = f"({int(name)}::bigint << 33) + position * 2 + is_deleted::int"
            db.execute(f"insert into every_row select key, {place} from {self.sets.rows(file)}")
        db.execute(
            "create or replace table latest as select key, max(place) >> 33 as part, "
            "(max(place) & 8589934591) >> 1 as position, max(place) % 2 = 1 as is_deleted "
            "from every_row group by key; drop table every_row"
        )
        return files

    def newest_first(self) -> Iterator[Path]:
        """The files of the partitions that have rows."""
        filled = [name for name, (_, rows) in self.ledger.items() if rows]
        return map(self._download, sorted(filled, reverse=True))

    def compact_if_due(self) -> None:
        if not (self.changed or self.deleted):
            return
        if self._rows < 2 * max(self.checkpoint.rows_when_compact, SMALL_ROWS):
            return
        for name, file in self.latest().items():
            live = f"select position from latest where part = {int(name)} and not is_deleted"
            kept, ref = self.sets.only(file, live), layout.place(self.table, name)
            # Also if the file is unchanged: a killed run may have left the warehouse behind it.
            if layout.checksum(kept) != self.ledger[name][0]:
                self._load(name, kept, self.checkpoint, is_compaction=True)
            if not self.ledger[name][1] and name != max(self.ledger):
                warehouse.remove(self.table, name)
                versions.remove(ref)
                del self.ledger[name]
        self._commit(replace(self.checkpoint, rows_when_compact=self._rows))

    def _commit(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        state.update(self.table, checkpoints={self._last_id: checkpoint})

    def _replace_all(self, file: Path, new: Checkpoint) -> None:
        """In one load, so that no reader sees the table empty."""
        held, rows = self._rows, FileColumns(file).rows
        if self._has_same_key and rows < held and self._in_lake() >= self.ledger.keys():
            self.latest()
            held = self.sets.count("from latest where not is_deleted")
        self.check_loss(held - rows, held)
        self.changes += self._load(self._next_partition, file, new).changes
        self.changed = rows

    def _in_lake(self) -> set[str]:
        return {ref.partition for ref in lake.contents(self.table)}

    @property
    def _next_partition(self) -> str:
        numbers = (int(name) for name in self.ledger if _is_numbered(name))
        return f"{max(numbers, default=0) + 1:0{DIGITS}}"

    @property
    def _rows(self) -> int:
        return sum(rows for _, rows in self.ledger.values())

    @property
    def _last_id(self) -> str:
        last = max(self.ledger, default="")
        return file_id(last, self.ledger[last][0]) if last else ""

    def _read_ledger(self) -> dict[str, tuple[str, int]]:
        entries = warehouse.entries(self.table)
        return {name: (entry.checksum, entry.rows) for name, entry in entries.items()}

    def _catch_up(self) -> None:
        """Load what the lake has and the warehouse lacks, as after a kill or in a new warehouse."""
        newest = layout.place(self.table, self._next_partition)
        if (
            (waiting := versions.read(newest).offered)
            and waiting.note
            and waiting.note.replaces_table
        ):
            self.changes += warehouse.load(newest).changes
            self.ledger = self._read_ledger()
        in_lake = sorted(self._in_lake())
        other = [name for name in (*in_lake, *self.ledger) if not _is_numbered(name)]
        lost = sorted(self.ledger.keys() - set(in_lake))
        if (other or lost) and self.is_full:
            return
        if other:
            raise Refused(
                f"raw.{self.table} has the partition {other[0]}, which no cursor wrote. Sync into "
                f"another table, or {READ_AGAIN}."
            )
        if lost:
            raise Refused(
                f"The lake at {lake.location()} lacks {lost[0]} of raw.{self.table}. Restore the file, "
                f"or {READ_AGAIN}."
            )
        is_ahead = state.read(self.table).checkpoints.keys() != {self._last_id}
        due = [
            name
            for name in in_lake
            if name not in self.ledger or (is_ahead and name >= max(self.ledger))
        ]
        for name in due:
            self.changes += warehouse.load(layout.place(self.table, name)).changes
        if due:
            self.ledger = self._read_ledger()

    def _download(self, partition: str) -> Path:
        with candidate.newest(layout.place(self.table, partition)) as found:
            return found.file.rename(self.sets.new_file())

    def _load(
        self, partition: str, file: Path, new: Checkpoint, *, is_compaction: bool = False
    ) -> Loaded:
        if self._read_ledger() != self.ledger:
            raise EltError(f"Another run has changed raw.{self.table} meanwhile. Run this again.")
        ref: Ref = layout.describe(layout.place(self.table, partition), file)
        committed = {self._last_id: self.checkpoint} if self.ledger else {}
        if is_last := self.is_full or partition >= max(self.ledger, default=""):
            pending = {file_id(partition, ref.checksum): new}
            state.update(self.table, checkpoints=committed | pending)
        note = Note(
            origin=self.origin,
            private=sorted(self.options.private),
            force=True,
            is_sync=True,
            is_repair=is_compaction,
            replaces_table=self.is_full,
        )
        versions.write(ref, file, note)
        try:
            loaded = warehouse.load(ref, keep_refused=False)
        except Refused as error:
            raise Refused(f"raw.{self.table}: ", *error.args, f" Or {READ_AGAIN}.") from None
        if self.is_full:
            self.ledger.clear()
        self.ledger[partition] = ref.checksum, ref.rows
        if is_last:
            self._commit(new)
        return loaded


def _is_numbered(partition: str) -> bool:
    return bool(re.fullmatch(rf"\d{{{DIGITS}}}", partition))
