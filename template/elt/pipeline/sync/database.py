"""Reads what has changed in a database's table or query."""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any
from uuid import UUID

import sqlalchemy as sa

from elt import notices, readers, warehouse
from elt.errors import Option, Refused
from elt.lake import layout, private_columns, storage, versions, writing
from elt.pipeline.sync import DELETED, OVERLAP
from elt.pipeline.sync.changelog import READ_AGAIN, Changelog
from elt.pipeline.sync.options import options_for, own_options
from elt.readers.columns import FileColumns, open_parquet
from elt.ref import Loaded, Synced
from elt.sources.database import Rows, Selection, Table
from elt.tables import names
from elt.tables.checkpoint import Checkpoint, Tagged, tagged, untagged
from elt.tables.losses import MOST_DELETED
from elt.tables.partitions import WHOLE_TABLE

CHUNK_ROWS = 1_000_000
# Before a number has a history, so many of its greatest values are read again.
FIRST_OVERLAP_ROWS = 10_000
LAST_CHANGES = [*range(8), *(2**n for n in range(3, 11))]  # to remember, counted from the newest
MOST_KEYS_IN_A_QUERY = 1000  # Oracle's limit


def follow(
    source: Rows,
    *,
    table: str,
    key: Sequence[str],
    cursor: str,
    overlap: timedelta = OVERLAP,
    deletes: bool = False,
    most_deleted: float = MOST_DELETED,
    force: bool = False,
    **given: Any,
) -> Synced:
    named = options_for(source, table, given)
    options = private_columns.for_source(names.table_name(table), source, named)
    options = replace(options, types={**options.types, DELETED: "boolean"})
    with Changelog.open(table, key, cursor, options, 1 if force else most_deleted) as log:
        log.origin = str(source)
        reader, is_first = _Reader(source, log, overlap), log.is_full or not log.ledger
        reader.check_columns(named, force=force)
        if log.checkpoint.unfinished:
            reader.read(log.checkpoint)
        keys = reader.remove_vanished() if deletes and not is_first else None
        reader.read(reader.plan())
        if keys:
            reader.fetch_returned(keys)
        elif log.changed and not is_first:
            reader.remove_recased()
        log.compact_if_due()
        return log.result()


def copy_whole(source: Rows, *, table: str, **given: Any) -> Loaded:
    place, entries = layout.place(table, WHOLE_TABLE), warehouse.entries(table)
    if (other := sorted(entries.keys() - {WHOLE_TABLE})) and not notices.is_full_run():
        raise Refused(
            f"raw.{place.table} has the partition {other[0]}, so a whole copy would repeat rows. "
            f"Give the table its key and cursor again, or {READ_AGAIN}."
        )
    held, is_full = entries.get(WHOLE_TABLE), notices.is_full_run()
    record = versions.read(place)
    is_clean = not (is_full or record.offered or record.refused) and storage.exists(place.path)
    unchanged = held.checksum if held and is_clean else ""
    options = own_options(source, table, given)
    ref = writing.write(source, replace(place, checksum=unchanged), options, replaces_table=is_full)
    if ref.checksum == unchanged:
        return Loaded(ref.table, ref.partition, ref.rows, skipped=True, changes=[])
    return warehouse.load(ref, keep_refused=False)


class _Reader:
    def __init__(self, source: Rows, log: Changelog, overlap: timedelta) -> None:
        self.source, self.server, self.log, self.overlap = source, source.server, log, overlap
        has = source.names()
        self.spelled = dict(
            zip(names.column_names(log.options.with_old_names(has)), has, strict=True)
        )
        if absent := [name for name in (*log.sets.key, log.cursor) if name not in self.spelled]:
            raise Refused(
                f"The source of raw.{log.table} has no column {absent[0]!r}. Correct the key or the "
                f"cursor in the DAG. It has: {', '.join(self.spelled)}."
            )
        self.kind = self.server.cursor_kind(source.origin, self.spelled[log.cursor])
        self.cursor = self._column(log.cursor)
        if self.kind == "time":
            self.cursor = self.server.as_time(self.cursor)
        # A chunk's end is stored, so it must not be a private value.
        self.is_key_hashed = log.sets.key[0] in log.options.private
        self.chunked_by = self._column(log.cursor if self.is_key_hashed else log.sets.key[0])
        # The keys that the source has and the table has not, once `remove_vanished` has looked.
        log.sets.db.execute("create table lacking (key varchar, position bigint)")

    def check_columns(self, options: readers.Options, *, force: bool) -> None:
        """Rows that change from now on would lack a column that the others have."""
        log, before = self.log, self.log.checkpoint.columns
        gone = [
            name for name in before if name not in self.spelled and not options.is_dropped(name)
        ]
        if hidden := sorted(
            set(gone).intersection(map(options.stored_name, self.source.unreadable()))
        ):
            raise Refused(
                f"{self.source.conn_id} may no longer read {', '.join(hidden)}, which raw.{log.table} holds. "
                "Grant it again, or give the option ",
                Option("drop_columns", hidden),
                ".",
            )
        if gone and not force and (gained := [name for name in self.spelled if name not in before]):
            with warehouse.opened(log.table) as held:
                stored = {name: held.dialect.column(name) for name in gone} if held else {}
                lost = [
                    n for n, c in stored.items() if held and c in held.types and held.has_values(c)
                ]
            # One that comes back under `renamed` is no other column.
            log.check_no_rename(
                lost, [name for name in gained if name not in options.old_names.values()]
            )

    def plan(self) -> Checkpoint:
        """The state after a read that starts now, with what that read is to cover."""
        old, greatest = self.log.checkpoint, self._greatest()
        if is_restored := self._has_gone_back(old, greatest):
            self.log.changes.append(
                "its last change is gone from the source, so all rows are read again"
            )
            old = replace(old, watermarks=[])
        watermarks, since = old.watermarks, None
        if isinstance(greatest, datetime):
            since = tagged(greatest - self.overlap)
        elif greatest is not None:
            # A row that is not committed yet has a greater number than any that is `overlap` old.
            watermarks = [
                *(watermarks or [(0, self._first_watermark())]),
                (time.time(), tagged(greatest)),
            ]
            aged = sum(at <= time.time() - self.overlap.total_seconds() for at, _ in watermarks)
            watermarks = watermarks[aged - 1 :]
            since = watermarks[0][1]
        added = [name for name in self.spelled if name not in old.columns]
        types = self.source.declared_types() | self.server.types_of(
            self.server.select(self.source.origin, *map(self._column, self.spelled))
        )
        primary_key = self.source.described.key if isinstance(self.source, Table) else []
        # Each of these may have changed rows and not their cursor, which only a whole read shows.
        is_whole = (
            is_restored
            or bool(set(added) & set(old.former_columns))
            or any(types.get(name, kind) != kind for name, kind in old.types.items())
            or primary_key != old.primary_key
        )
        self.log.changes += [
            f"column {name} is gone from the source, so it is null in rows that change from now on"
            for name in old.columns
            if name not in self.spelled
        ]
        return replace(
            old,
            greatest=tagged(greatest),
            last_changes=self._last_changes(greatest),
            since=since,
            watermarks=watermarks,
            columns=list(self.spelled),
            types=types,
            primary_key=primary_key,
            former_columns=sorted({*old.former_columns, *old.columns} - set(self.spelled)),
            unfinished={"since": None if is_whole else old.since, "added": added, "after": None},
        )

    def read(self, planned: Checkpoint) -> None:
        """In chunks, if there are many rows. Each commits, with where the next one starts."""
        assert planned.unfinished
        todo, since = dict(planned.unfinished), untagged(planned.since)
        wanted = self._changed(untagged(todo["since"]), todo["added"])
        is_large = not self.log.is_full and (
            todo["after"] or self._count(wanted, CHUNK_ROWS + 1) > CHUNK_ROWS
        )
        while True:
            after = untagged(todo["after"])
            rest = wanted + (
                [self.chunked_by > self.server.literal(after)] if todo["after"] else []
            )
            end = self._end_of_chunk(rest) if is_large else None
            if end is None or tagged(end) == todo["after"]:
                file = self._changes(rest, since)
                has_moved = (
                    todo["since"] is None and planned.greatest != self.log.checkpoint.greatest
                )
                has_moved |= (
                    todo["since"] is None
                    and planned.last_changes != self.log.checkpoint.last_changes
                )
                return self.log.finish(file, replace(planned, unfinished=None), is_whole=has_moved)
            within = sa.or_(self.chunked_by <= self.server.literal(end), self.chunked_by.is_(None))
            file = self._changes([*rest, within], since)
            todo = todo | {"after": tagged(end)}
            if FileColumns(file).rows:
                self.log.append(file, replace(planned, unfinished=todo))

    def remove_vanished(self) -> Path:
        """Returns the file of the source's keys."""
        log, sets, key = self.log, self.log.sets, self.log.sets.key
        types = {c: t for c, t in log.options.types.items() if log.options.stored_name(c) in key}
        hashed = [name for name in key if name in log.options.private]
        options = replace(log.options, drop_columns=(), hash_columns=hashed, types=types)
        keys = self._read(Selection(self.source, [self.spelled[name] for name in key]), options)
        files = log.latest()
        sets.db.execute(
            "create or replace table vanished as select part, latest.position from latest "
            f"anti join {sets.rows(keys)} using (key) where not latest.is_deleted"
        )
        held = sets.count("from latest where not is_deleted")
        log.check_loss(sets.count("from vanished"), held)
        self._remove(files)
        sets.db.execute(
            f"create or replace table lacking as select key, source.position from {sets.rows(keys)} as source anti join (from latest where not is_deleted) using (key)"
        )
        return keys

    def remove_recased(self) -> None:
        """Where `abc` and `ABC` are one key, a row that has become the second is no longer the first."""
        log, key = self.log, [self.spelled[name] for name in self.log.sets.key]
        is_primary = isinstance(self.source, Table) and set(key) == set(self.source.described.key)
        if is_primary and self.server.ignores_case(self.source.origin, key):
            files = log.latest()
            log.sets.db.execute(
                "create or replace table vanished as select part, position from latest where not is_deleted "
                "qualify row_number() over (partition by lower(key) order by part desc, position desc) > 1"
            )
            self._remove(files)

    def _remove(self, files: dict[str, Path]) -> None:
        """The rows that the table `vanished` lists."""
        log, sets = self.log, self.log.sets
        gone: list[Path] = []
        for (part,) in sets.db.execute("select distinct part from vanished order by 1").fetchall():
            (file,) = (file for name, file in files.items() if int(name) == part)
            more = sets.as_deleted(
                sets.only(file, f"select position from vanished where part = {part}")
            )
            is_few = gone and FileColumns(gone[-1]).rows + FileColumns(more).rows < CHUNK_ROWS // 10
            both = sets.joined(gone[-1], more) if is_few else None
            gone[len(gone) - bool(both) :] = [both or more]
        for file in gone:
            log.append(file, are_deleted=True)

    def fetch_returned(self, keys: Path) -> None:
        """The rows that the source has and the cursor did not show, such as restored ones."""
        log, sets = self.log, self.log.sets
        if not sets.count("from lacking"):
            return
        few = sets.count("from lacking") <= MOST_KEYS_IN_A_QUERY and not self.is_key_hashed
        where = []
        if few:
            values = open_parquet(sets.only(keys, "from lacking")).read().column(0).unique()
            where = [
                self.chunked_by.in_([self.server.literal(each) for each in values.to_pylist()])
            ]
        file = self._rows(where)
        wanted = f"select position from {sets.rows(file)} where key in (select key from lacking)"
        log.append(sets.only(file, wanted))

    def _changes(self, conditions: list[Any], since: Any) -> Path:
        file, sets = self.log.changes_in(self._rows(conditions), since), self.log.sets
        if sets.count("from lacking"):
            sets.db.execute(f"delete from lacking where key in (select key from {sets.rows(file)})")
        return file

    def _rows(self, conditions: list[Any]) -> Path:
        columns = list(self.spelled.values())
        return self._read(Selection(self.source, columns, conditions, empty=[DELETED]))

    def _read(self, rows: Rows, options: readers.Options | None = None) -> Path:
        log, file = self.log, self.log.convert(rows, options)
        if FileColumns(file).rows and log.sets.repeats_a_key(file):
            raise Refused(
                f"Rows for raw.{log.table} share their {', '.join(log.sets.key)}, and all but one of "
                "each would be lost. Mend the source. Or put the columns that tell them apart in "
                f"the DAG's key and in the staging model, and {READ_AGAIN}."
            )
        return file

    def _changed(self, since: Any, added: list[str]) -> list[Any]:
        if since is None:
            return []
        # A column that was added with a default has changed rows, and not their cursor.
        filled = [
            name for name in added if name in self.spelled and not self.log.options.is_dropped(name)
        ]
        has_new_value = (self._column(name).is_not(None) for name in filled)
        return [
            sa.or_(self.cursor >= self.server.literal(since), self.cursor.is_(None), *has_new_value)
        ]

    def _greatest(self) -> Any:
        where = []
        if self.kind == "time":  # one row with a date in the future must not hide all others
            now = datetime.now(UTC).replace(tzinfo=None)
            ends = map(self.server.literal, (datetime(1000, 1, 1), now))
            where = [self.cursor.between(*ends)]
        elif self.kind is None:
            return None
        (found,) = self.server.one(
            self.server.select(self.source.origin, sa.func.max(self.cursor), where=where)
        )
        return self._as_stored(found)

    def _as_stored(self, found: Any) -> Any:
        """A time is kept in UTC, with no zone."""
        if self.kind != "time" or found is None:
            return found
        moment = datetime.fromisoformat(str(found))
        return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment

    def _has_gone_back(self, old: Checkpoint, greatest: Any) -> bool:
        """As after a restored backup: the last change that was read is no longer there."""
        if (before := untagged(old.greatest)) is None:
            return False
        is_unlike = isinstance(greatest, datetime) != isinstance(before, datetime)
        if greatest is None or is_unlike or greatest < before:
            return True
        if not old.last_changes:
            return False
        (newest, its_cursor), *_ = rows = list(map(self._row_and_cursor, old.last_changes))
        if not self._count([newest, self.cursor >= its_cursor], 1):
            return True
        # A new row may have been given the newest one's id again.
        return bool(
            self._count([sa.or_(*(row & (self.cursor < cursor) for row, cursor in rows))], 1)
        )

    def _row_and_cursor(self, change: list[Tagged]) -> tuple[Any, Any]:
        cursor, *key = (self.server.literal(untagged(value)) for value in change)
        columns = map(self._column, self.log.sets.key)
        return sa.and_(
            *(column == value for column, value in zip(columns, key, strict=True))
        ), cursor

    def _last_changes(self, greatest: Any) -> list[Any]:
        """None with a key that is private, or that text could not name exactly."""
        key = self.log.sets.key
        if greatest is None or self.log.options.private.intersection(key):
            return []
        query = self.server.select(
            self.source.origin,
            self.cursor.label("_elt_cursor"),
            *map(self._column, key),
            where=[self.cursor <= self.server.literal(greatest)],
            order_by=[self.cursor.desc()],
            limit=LAST_CHANGES[-1] + 1,
        )
        found = [list(row.values()) for row in self.server.records(query)]
        picked = [found[n] for n in LAST_CHANGES if n < len(found)] + found[-1:]
        if any(
            type(value) not in (int, str, bytes, date, UUID) for row in picked for value in row[1:]
        ):
            return []
        return [list(map(tagged, [self._as_stored(cursor), *values])) for cursor, *values in picked]

    def _first_watermark(self) -> Any:
        return tagged(self._nth(self.cursor, [], FIRST_OVERLAP_ROWS, descending=True))

    def _end_of_chunk(self, conditions: list[Any]) -> Any:
        return self._nth(self.chunked_by, conditions, CHUNK_ROWS)

    def _nth(self, column: Any, conditions: list[Any], n: int, *, descending: bool = False) -> Any:
        """None if there are fewer rows."""
        query = self.server.select(
            self.source.origin,
            column,
            where=[*conditions, column.is_not(None)],
            order_by=[column.desc() if descending else column],
            limit=1,
            offset=n - 1,
        )
        return next(
            (value for row in list(self.server.records(query)) for value in row.values()), None
        )

    def _count(self, conditions: list[Any], most: int) -> int:
        some = self.server.select(
            self.source.origin, sa.literal_column("1").label("one"), where=conditions, limit=most
        )
        return int(
            self.server.one(self.server.select(self.server.subquery(some), sa.func.count()))[0]
        )

    def _column(self, name: str) -> Any:
        return self.server.column(self.spelled[name])
