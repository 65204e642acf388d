"""A synced table's log of changes, in the lake: what a read may add to it, and what it may take away.

- Few changes are merged into the last partition, so partitions count rows and not runs.
- A key's last row counts, and a tombstone says that it is gone.
- A table with no key has no such rows: what its source loses is taken out of its partition.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import pyarrow as pa

from elt import notices, readers, warehouse
from elt.errors import BadKey, MassDelete, Option, Refused
from elt.lake import activity, private_columns, state
from elt.lake.row_sets import RowSets
from elt.migrations import synced_tables
from elt.pipeline.sync.commits import Entries
from elt.pipeline.sync.partitions import SMALL_ROWS, Partitions
from elt.pipeline.sync.plans import ALLOW_MASS_DELETE, Place
from elt.readers import arrow
from elt.readers.columns import FileColumns
from elt.ref import Synced
from elt.tables import losses, schema
from elt.tables.checkpoint import Checkpoint
from elt.tables.names import DELETED
from elt.tables.partitions import numbered, of_shard
from elt.warehouse import earlier_loads
from elt.warehouse.ledger import rows_of
from elt.wording import some_of

SMALL_BYTES = 2**26
P = TypeVar("P", bound=msgspec.Struct)


class Changelog(Partitions):
    def __init__(
        self,
        place: Place,
        sets: RowSets,
        options: readers.Options,
        most_deleted: float,
        known_entries: Entries | None = None,
        *,
        is_full: bool,
    ) -> None:
        """`sets` has the key. Hold `paths.table_lock` for this, and for all that commits."""
        losses.check_share(most_deleted)
        if withheld := list(filter(options.is_withheld, sets.key)):
            raise Refused(
                f"A sync needs its key, but {private_columns.left_out(place.table, withheld)}"
            )
        if any(map(options.is_dropped, sets.key)):
            raise Refused("No column of the key can be dropped.")
        self.most_deleted = most_deleted
        self.reached = ""  # for the run's output, such as a cursor's value
        self._may_repeat = self._is_proven_now = False
        self._hashed: dict[str, bool] = {}
        self._filled = activity.Filled()
        self.source_columns: set[str] = set()  # that it is known to have now
        self._checked: set[str] = set()  # for their hashes
        self._texts: set[str] = set()  # that this run has read as text
        super().__init__(place, sets, options, known_entries, is_full=is_full)
        found = self._state.checkpoints.get(self._last_id, Checkpoint())
        self._has_same_key = found.key == self.key
        # The key by which the table was loaded, if the DAG now names another.
        self.old_key = None if self._has_same_key or found == Checkpoint() else found.key
        self.was_full, self._was_empty = self.is_full, not self.ledger
        self.checkpoint = replace(Checkpoint() if self.is_full else found, key=self.key)

    @property
    def is_respelled(self) -> bool:
        return self._state.is_respelled

    def start_again(self, why: str) -> None:
        """All rows will be read, and will take the place of the table's in one load."""
        self.changes.append(f"read again, because {why}")
        self.is_full = self.was_full = self.replaces_types = True
        self.checkpoint = Checkpoint(self.key)
        synced_tables.name_keys(self.table)

    def position(self, kind: type[P]) -> P:
        """The source's own, as of the table's last load. If there is none, it has its defaults."""
        return msgspec.convert(self.checkpoint.position or {}, kind)

    def move_to(self, position: msgspec.Struct) -> None:
        """Once the log has all changes before it."""
        if self.ledger:
            is_proven = self._is_proven_now or self.checkpoint.is_proven
            self.save_checkpoint(
                replace(self.checkpoint, position=_stored(position), is_proven=is_proven)
            )

    def end(self, origin: state.Origin | None = None) -> None:
        """The source has been read to its end, and all of that has committed."""

        def edit(known: state.TableState) -> None:
            known.set_hashed(self._hashed)
            known.note_present(self.source_columns, self.shard)
            known.gone_from.discard(self.shard)
            known.unread.discard(self.shard)
            known.lacks_rows = ""
            if not self.shard:
                edit_own(known)

        def edit_own(known: state.TableState) -> None:
            known.is_respelled &= not self.was_full
            known.proven_at, known.origin = self._state.proven_at, origin or known.origin

        state.change(self.table, edit)
        if self.shard:
            state.change(self.table, edit_own, self.shard)

    def note_activity(self) -> None:
        """After `end`."""
        if not (self.changed or self.deleted):
            return
        # The ledger counts the rows of all shards together.
        rows = (
            None
            if self.shard and self.key
            else rows_of(of_shard(warehouse.entries(self.table), self.shard).values())
        )
        counts, is_whole = (self.changed, self.deleted), self.was_full or self._was_empty
        unusual = activity.note_sync(
            self.table, self.shard, counts, rows, self._filled, is_whole=is_whole
        )
        self.changes += [f"warning: this load {each}" for each in unusual]

    def is_proof_due(self, every: timedelta | None) -> bool:
        """A run that comes a little early counts, or a daily proof would be made every other day."""
        last = self._state.proven_at
        if self.is_full or not (self.ledger and last) or self.checkpoint.position is None:
            return True
        return every is not None and datetime.now(UTC) - last >= every * 0.95

    @contextmanager
    def proving(self) -> Iterator[None]:
        """The block makes the table equal to its source."""
        began = datetime.now(UTC)
        yield
        self._state.proven_at, self._is_proven_now = began, True

    def result(self) -> Synced:
        # The loader speaks of files, and takes a table that is read again for an empty one.
        said = (each for each in self.changes if not each.startswith(schema.NOT_IN_THE_FILE))
        changes = list(
            dict.fromkeys(
                each.replace(schema.EMPTY_SO_FAR, "") if self.was_full else each for each in said
            )
        )
        return Synced(self.table, self.changed, self.deleted, self.reached, changes, self.shard)

    def latest(self, data: Any) -> Path:
        """A file with the last record of each key, for `append` or `make_equal`."""
        file = self.records(data)
        pa.default_memory_pool().release_unused()  # or DuckDB's memory would come on top of it
        return self.sets.last_of_each_key(file) if self.key and FileColumns(file).rows else file

    def records(self, data: Any) -> Path:
        if isinstance(data, Path) and not data.stat().st_size:
            data = pa.table({column: pa.nulls(0) for column in self.key})
        return self.sets.with_no_tombstones(self.convert(data))

    def convert(self, data: Any, *, is_unique: bool = True) -> Path:
        """Unless `is_unique` vouches for it, rows that share a key are refused."""
        folder = self.sets.new_file().with_suffix("")
        folder.mkdir()
        is_file = isinstance(data, Path)
        converted = (
            readers.file_to_parquet(data, self.options)
            if is_file
            else readers.data_to_parquet(data, folder, self.options)
        )
        path = converted.path
        private_columns.check(self.table, converted, self.options)
        self.check_hashes(FileColumns(path).types)
        if inferred := converted.inferred_columns(self.options):
            with warehouse.opened(self.table) as held:
                texts = self._texts.intersection(inferred).union(
                    held.text_among(inferred) if held else ()
                )
            path = arrow.with_text(path, sorted(texts)) if texts else path
        file = FileColumns(path)
        if converted.inferred and self.commits.waits:
            self._texts |= {
                c for c, kind in file.types.items() if kind == schema.TEXT and file.has_values(c)
            }
        for column in self.sets.key if file.rows else ():
            if column not in file.types or any(v.null_count for (v,) in file.batches([column])):
                raise BadKey(
                    f"A row for raw.{self.name} has no {column}, so it cannot be told from others. "
                    "Nothing of this read was loaded. Choose a ",
                    Option("key"),
                    " that every row has, or leave such rows out at the source.",
                )
        self._may_repeat = bool(self.key) and not is_unique
        if self._may_repeat and file.rows and self.sets.repeats_a_key(path):
            raise self._shared_key()
        return path

    def check_hashes(self, columns: Iterable[str]) -> None:
        """Once for each column, since it may have to ask the warehouse."""
        if new := {*columns} - self._checked:
            before = state.read(self.table).hashed
            replaced = warehouse.entries(self.table) if self.is_full else ()
            self._hashed |= earlier_loads.check_hashes(
                self.table, before, self.options.hashed, sorted(new), replaced
            )
            self.changes_hashes = self.is_full and bool(self._hashed)
            self._checked |= new

    def check_loss(self, gone: int, held: int) -> None:
        if gone > max(self.most_deleted * held, 1):
            raise MassDelete(
                f"{gone:,} of the {held:,} rows of raw.{self.name} have vanished from the source. None was "
                f"removed here. Check the source. If that is right, run the DAG once with --param {ALLOW_MASS_DELETE}=true. "
                "For a table that is often emptied, set `most_deleted=1` in the DAG."
            )

    def check_no_rename(self, lost: Sequence[str], gained: Sequence[str]) -> None:
        """`lost` are filled columns that the source no longer has."""
        kept = {*map(self.options.stored_name, self.options.keep_columns)}
        gained = [column for column in gained if column not in kept]
        if lost and gained and not notices.is_full_run():
            raise Refused(
                f"The source of raw.{self.name} has lost {some_of(lost, 200)}, and has gained "
                f"{some_of(gained, 200)}. Nothing was loaded. If a column was renamed, give the option ",
                Option("renamed", dict(zip(gained, lost, strict=False))),
                ". If these are other columns, name the new ones in ", Option("keep_columns", list(gained)), ".",
                private_columns.caution(lost, self.options),
            )  # fmt: skip

    def fill(self, files: Iterable[Path]) -> None:
        """With all of the source's rows. Each file commits, so a retry needs only the others."""
        if self.is_full:
            self._replace_all(*files)
            return
        is_first = not self.ledger
        for file in files:
            if FileColumns(file).rows >= SMALL_ROWS and not (self.ledger or self.shard):
                state.update(self.table, lacks_rows="has not been read to its end")
            if self._may_repeat:
                self._check_keys_are_new(file)
            self.append(file, has_new_keys=is_first)

    def absent_from(self, file: Path, others: pa.Table) -> list[Path]:
        """The rows whose keys are neither in the file nor among these digests."""
        if not (self.ledger and self._has_same_key and self._in_lake() >= self.ledger.keys()):
            return []
        self.find_live(by_key_digest=False)
        self.sets.db.register("others", others)
        self.sets.db.execute(
            f"""create or replace table absent as select part, position from live
            anti join {self.sets.rows(file)} using (key) where md5(key) not in (from others)"""
        )
        return [
            self.sets.only(self._download(name), places)
            for name, places in self._by_partition("absent").items()
        ]

    def make_equal(self, file: Path, *, deletes: bool, kept: pa.Table | None = None) -> None:
        """To a whole read of a source that cannot say what has changed. `kept` has digests of keys that stay."""
        if self.is_full or not self.ledger:
            self.fill([file])
            self.note_compact()
            return
        self.find_live(by_key_digest=False)
        with_twins = "select *, row_number() over (partition by fingerprint) as twin from"
        self.sets.db.execute(
            f"""create or replace table ours as {with_twins} (
                select part, position, fingerprint from ({self.every_row()}) anti join dead using (part, position));
            create or replace table theirs as {with_twins} (select position, fingerprint from {self.sets.rows(file)});
            create or replace table vanished as select part, position from ours anti join theirs using (fingerprint, twin)"""
        )
        if kept:
            self.sets.db.register("kept", kept)
            self.sets.db.execute(
                f"""create or replace table vanished as select part, position
                from ({self.every_row("vanished")}) where md5(key) not in (from kept)"""
            )
        new = self.sets.only(
            file, "select position from theirs anti join ours using (fingerprint, twin)"
        )
        self.apply([new] if FileColumns(new).rows else [], deletes=deletes)

    def apply(self, files: Iterable[Path], *, deletes: bool) -> None:
        """Takes the source's new rows, in place of those that the table `vanished` lists."""
        sets, db = self.sets, self.sets.db
        if not sets.count("from vanished"):  # nothing can trip the guard, so each file may commit
            self.fill(files)
            return
        files, held = list(files), sets.count("from live")
        gone = sets.count("from vanished") - sum(FileColumns(file).rows for file in files)
        if self.key:
            for file in files if self._may_repeat else ():
                self._check_keys_are_new(file)
            read = " union all ".join(f"select key from {sets.rows(file)}" for file in files)
            if files:
                db.execute(
                    f"create or replace table vanished as select part, position from ({self.every_row('vanished')}) "
                    f"anti join ({read}) using (key)"
                )
            gone = sets.count("from vanished")
        if deletes:
            self.check_loss(gone, held)
        for name, places in self._by_partition("vanished").items() if deletes else ():
            if self.key:
                files.append(sets.as_deleted(sets.only(self._download(name), places)))
            else:
                others = f"select position from {sets.rows(self._download(name))} except {places}"
                self.deleted += sets.count(places)
                self._load(
                    name,
                    sets.only(self._download(name), others),
                    replace(self.checkpoint, is_proven=False),
                )
        for file in self._few(files):
            self.append(file)

    def append(
        self,
        file: Path,
        position: msgspec.Struct | None = None,
        *,
        for_its_columns: bool = False,
        has_new_keys: bool = False,
    ) -> None:
        """Each row takes its key's place, or with `_elt_deleted` removes it. A `position` commits with them."""
        new, rows = replace(self.checkpoint, is_proven=False), FileColumns(file).rows
        new = new if position is None else replace(new, position=_stored(position))
        last, partition = max(self.ledger, default=""), self._next_partition
        if last and not (rows or for_its_columns):
            return
        deleted = FileColumns(file).count(DELETED)
        self._filled.add(FileColumns(file))
        if self.appended is not None:
            self.appended.append(file)
        if last and (
            both := self.ledger[last][1] < SMALL_ROWS and self._joined(self._download(last), file)
        ):
            partition, file = last, self.sets.last_of_each_key(both) if self.key else both
            new = replace(new, base=min(new.base, last))
        appended = rows if partition == last else None
        self._load(partition, file, new, appended=appended, has_new_keys=has_new_keys)
        self.changed, self.deleted = self.changed + rows - deleted, self.deleted + deleted

    def _by_partition(self, listed: str) -> dict[str, str]:
        """SQL for the positions that a table lists."""
        parts = self.sets.db.execute(f"select distinct part from {listed} order by 1").fetchall()
        return {
            numbered(n, self.shard): f"select position from {listed} where part = {n}"
            for (n,) in parts
        }

    def _replace_all(self, file: Path) -> None:
        """In one load, so that no reader sees the table empty."""
        held, rows = self._rows, FileColumns(file).rows
        if (
            self.key
            and self._has_same_key
            and rows < held
            and self._in_lake() >= self.ledger.keys()
        ):
            self.find_live(by_key_digest=False)
            held = self.sets.count("from live")
        self.check_loss(held - rows, held)
        self._load(self._next_partition, file, self.checkpoint)
        self.changed, self.is_full = rows, False

    def _joined(self, earlier: Path, later: Path) -> Path | None:
        """If both are small."""
        files = FileColumns(earlier), FileColumns(later)
        is_small = sum(file.rows * file.row_bytes for file in files) < SMALL_BYTES
        with suppress(Refused):  # the load will say why
            if is_small and max(file.rows for file in files) < SMALL_ROWS:
                return self.sets.joined(earlier, later)
        return None

    def _few(self, files: list[Path]) -> list[Path]:
        """So that a run's changes and deletes are most often one load."""
        few = files[:1]
        for file in files[1:]:
            both = self._joined(few[-1], file)
            few[len(few) - bool(both) :] = [both or file]
        return few

    def _check_keys_are_new(self, file: Path) -> None:
        """Against the rows that stay, and the files before it."""
        db = self.sets.db
        if not self.sets.count("from duckdb_tables() where table_name = 'taken_keys'"):
            staying = "from live anti join vanished using (part, position)"
            db.execute(
                f"create table taken_keys as select key {staying if self.ledger else f'from {self.sets.rows(file)} limit 0'}"
            )
        if self.sets.count(f"from taken_keys semi join {self.sets.rows(file)} using (key)"):
            raise self._shared_key()
        db.execute(f"insert into taken_keys select key from {self.sets.rows(file)}")

    def _shared_key(self) -> Refused:
        return BadKey(
            f"Rows for raw.{self.name} share their {', '.join(self.key)}, and all but one of "
            "each would be lost. Mend the source. Or put the columns that tell them apart in "
            "the DAG's key."
        )


def _stored(position: msgspec.Struct) -> dict[str, Any]:
    return msgspec.json.decode(msgspec.json.encode(position), type=dict[str, Any])
