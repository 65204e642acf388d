"""Each committed version of a table's rows, from Postgres's log.

The log has values as text. The server casts them back, and they are read as the table's own rows are. So
types, private columns and erased people need no rules of their own.
"""

import base64
import logging
import pickle
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from elt import readers
from elt.errors import EltError, Interrupted
from elt.lake.row_sets import RowSets
from elt.pipeline.sync import versions
from elt.pipeline.sync.reader import Reader
from elt.pipeline.sync.source import Earlier, Logged
from elt.sources.database import Rows, Selection
from elt.sources.database.log import changes, rows, slots, tables
from elt.sources.database.log.rows import UNCHANGED, Written
from elt.sources.database.postgres import Postgres
from elt.tables import names
from elt.tables.names import DELETED, VALID_FROM, VERSION

log = logging.getLogger(__name__)

ROWS_IN_A_QUERY, BYTES_IN_A_QUERY = 50_000, 2**24
AS_NOW = 1  # in the place of a large value that the row still has
Row = dict[str, Any]  # by stored name


class Place(Struct, frozen=True):
    """Where a history has come to, and the table as it was then."""

    slot: list[str] = []  # see `Following.position`
    snapshot: str = ""  # the history has all transactions that this has
    oid: int = 0
    parts: list[str] = []
    files: str = ""
    shape: str = ""
    stored: dict[str, str] = {}  # each column's name in the raw table
    casts: dict[str, str] = {}  # by that name


class Versions:
    def __init__(
        self,
        server: Postgres,
        slot: slots.Slot,
        logged: Mapping[str, tables.Logged],
        found: changes.Changes,
    ) -> None:
        self.server, self.slot, self.logged, self.found = server, slot, logged, found
        self.places: dict[str, Place] = {}
        self.broken: dict[str, str] = {}  # why the log cannot give a table's versions

    def read(self, places: Mapping[str, dict[str, Any]], starts: Collection[str]) -> None:
        """Within the snapshot. A place from one of these `starts` has missed nothing."""
        ((self.at,),) = (row.values() for row in self.server.rows("select clock_timestamp()"))
        self.places = {name: msgspec.convert(place, Place) for name, place in places.items()}
        wanted = {}
        for name, place in self.places.items():
            now = self.logged[name]
            if not {*starts} & {*place.slot}:
                self.broken[name] = "the source's log was lost, or had moved on"
            elif place.oid != now.oid:
                self.broken[name] = "another table has taken its place"
            else:
                wanted[name] = rows.Wanted(now.oid, {*place.parts, *now.parts})
        try:
            self._spill(rows.read(self.server, self.slot, wanted, self.found.reached))
        except Interrupted:
            raise
        except EltError as error:
            log.warning("The log cannot be read for the history. %s", error)
            self.broken |= dict.fromkeys(wanted, "the source's log could not be read")

    def of(
        self, reader: Reader, slot: list[str], sets: RowSets, earlier: Earlier, *, deletes: bool
    ) -> Logged | None:
        name, options = reader.log.name, reader.options
        now, before = self.logged[name], self.places[name]
        if "v" in now.generated or (now.generated and self.slot.plugin == slots.PGOUTPUT):
            return None  # the log lacks the values of such a column
        stored = {given: column for column, given in reader.spelled.items()}
        is_same = before.shape == now.shape and before.stored == stored
        casts = (
            before.casts
            if is_same
            else dict(
                zip(
                    reader.spelled,
                    self.server.casts(reader.source.origin, list(stored)),
                    strict=True,
                )
            )
        )
        place = Place(
            slot, self.found.snapshot, now.oid, now.parts, now.files, now.shape, stored, casts
        )
        found = Logged([], msgspec.to_builtins(place), self.at)
        is_rewritten = before.files != now.files
        is_retyped = any(casts.get(column, kind) != kind for column, kind in before.casts.items())
        if name in self.broken or (is_rewritten and is_retyped):
            found.doubt, found.is_broken = (
                self.broken.get(name, "a column's type was changed"),
                True,
            )
            return found
        read = {c: kind for c, kind in (before.casts | casts).items() if not options.is_unread(c)}
        table = _Table(
            reader,
            before.stored | stored,
            read,
            needed=read.keys() & casts.keys() & before.casts.keys(),
        )
        table.follow(self._written(name), earlier.compared_at, spill=sets.new_file())
        files = [self._converted(reader, now, read, some, sets) for some in table.parts()]
        found.files = versions.committed(sets, files, table.lacking, earlier.files, deletes=deletes)
        if is_rewritten or table.is_unclear:
            why = (
                "the table was emptied or rewritten"
                if is_rewritten
                else "the log had rows that could not be read"
            )
            found.doubt, found.is_broken = why, True
        elif not is_same:
            found.doubt = "a migration has changed its rows"
        return found

    def _spill(self, written: Iterator[Written]) -> None:
        """Leaves out what the history has, and what this snapshot lacks."""
        is_visible, size = changes.visibility(self.found.snapshot), 0
        waiting: dict[str, list[Written]] = defaultdict(list)
        was_visible = {
            name: changes.visibility(place.snapshot)
            for name, place in self.places.items()
            if place.snapshot
        }

        def flush() -> None:
            while waiting:
                name, some = waiting.popitem()
                with self._file(name).open("ab") as file:
                    pickle.dump(some, file)

        for each in written:
            if is_visible(each.xid) and not was_visible[each.table](each.xid):
                waiting[each.table].append(each)
                size += _size(each.new or each.old)
                if size > BYTES_IN_A_QUERY:
                    flush()
                    size = 0
        flush()

    def _file(self, name: str) -> Path:
        return self.found.folder / f"{names.digest(name, 16)}.written"

    def _written(self, name: str) -> Iterator[Written]:
        return _unpickled(self._file(name))

    def _converted(
        self,
        reader: Reader,
        table: tables.Logged,
        casts: dict[str, str],
        some: list[list[Any]],
        sets: RowSets,
    ) -> Path:
        """Each row is its number, its time, whether it is deleted, and then its values."""
        quote, places = self.server.quote, {column: n for n, column in enumerate(casts, 3)}
        cast = {column: f"(item ->> {places[column]})::{kind}" for column, kind in casts.items()}
        held = {c for c, n in places.items() if any(type(row[n]) is int for row in some)}
        same = " and ".join(
            f"held.{quote(column.name)} = ({cast[reader.options.stored_name(column.name)]})::{column.type}"
            for column in table.key
        )
        for column in held:
            cast[column] = (
                f"case when item -> {places[column]} = '{AS_NOW}' then held.{quote(reader.spelled[column])}::{casts[column]} else {cast[column]} end"
            )
        spelled = {column: reader.spelled.get(column, column) for column in casts}
        listed = ", ".join(f"{value} as {quote(spelled[column])}" for column, value in cast.items())
        text = base64.b64encode(msgspec.json.encode(some)).decode()
        query = (
            f"select {listed}, (item ->> 0)::int8 as {VERSION}, (item ->> 1)::timestamptz as {VALID_FROM}, (item ->> 2)::bool as {DELETED} "
            f"from jsonb_array_elements(convert_from(decode('{text}', 'base64'), 'UTF8')::jsonb) as written (item) "
            + (f"left join {table.name} as held on {same} " if held else "")
            + f"order by {VERSION}"
        )
        (source := Rows(self.server.conn_id, query)).server = self.server
        selection = Selection(
            source, [*spelled.values(), VERSION, VALID_FROM, DELETED], constants=reader.constants
        )
        selection.advance = lambda _: None
        (folder := sets.new_file().with_suffix("")).mkdir()
        return readers.data_to_parquet(selection, folder, reader.options).path


class _Table:
    """Turns what was written into numbered rows, and finds where each large value that they lack is."""

    def __init__(
        self,
        reader: Reader,
        stored: dict[str, str],
        columns: Collection[str],
        needed: Collection[str],
    ) -> None:
        """A written row must have the `needed` columns, or one was under a name that we never saw."""
        self.key, self.stored, self.columns, self.needed = reader.key, stored, columns, {*needed}
        self.present = reader.spelled.keys()
        self.is_unclear, self.count = False, 0
        self.lacking: versions.Lacking = {}
        self._open: dict[tuple[Any, ...], list[tuple[int, int, str]]] = defaultdict(list)

    def follow(self, written: Iterator[Written], not_before: datetime | None, spill: Path) -> None:
        self.file = spill
        with spill.open("wb") as file:
            for each in written:
                at = max(each.at, not_before + timedelta(microseconds=1)) if not_before else each.at
                pickle.dump(list(self._rows(each, at.isoformat())), file)

    def parts(self) -> Iterator[list[list[Any]]]:
        some, size = list[list[Any]](), 0
        for number, at, is_deleted, row in _unpickled(self.file):
            lacks = self.lacking.get(number, (0, ()))[1]
            values = (
                None if c in lacks else AS_NOW if row.get(c) is UNCHANGED else row.get(c)
                for c in self.columns
            )
            some.append([number, at, is_deleted, *values])
            if (size := size + _size(row)) > BYTES_IN_A_QUERY or len(some) >= ROWS_IN_A_QUERY:
                yield some
                some, size = [], 0
        if some:
            yield some

    def _rows(self, written: Written, at: str) -> Iterator[tuple[int, str, bool | None, Row]]:
        old, new = self._named(written.old), self._named(written.new or {})
        new |= {c: old[c] for c, value in new.items() if value is UNCHANGED and c in old}
        old_key, new_key = (tuple(row.get(column) for column in self.key) for row in (old, new))
        is_new_clear = written.new is None or (_is_whole(new_key) and self.needed <= new.keys())
        if not is_new_clear or ((old or written.new is None) and not _is_whole(old_key)):
            self.is_unclear = True
            return
        follows = self.count  # the row whose key had the values that this one lacks
        if old and old_key != new_key:
            self._change(old_key, self.columns)
            yield self._next(), at, True, dict(zip(self.key, old_key, strict=True))
        if written.new is not None:
            unchanged = [c for c in self.columns if new.get(c) is UNCHANGED]
            self._change(new_key, [c for c in self.columns if c not in unchanged])
            for column in unchanged:
                self._open[new_key].append((self.count, follows, column))
            self._change(new_key, [c for c in unchanged if c not in self.present])
            yield self._next(), at, None, new

    def _change(self, key: tuple[Any, ...], columns: Collection[str]) -> None:
        """The row no longer has the values that it had in these, so they must come from an earlier version."""
        if waiting := self._open.get(key):
            for number, follows, column in (each for each in waiting if each[2] in columns):
                self.lacking.setdefault(number, (follows, []))[1].append(column)
            self._open[key] = [each for each in waiting if each[2] not in columns]

    def _named(self, values: rows.Values) -> Row:
        return {self.stored[name]: value for name, value in values.items() if name in self.stored}

    def _next(self) -> int:
        self.count += 1
        return self.count - 1


def _is_whole(key: tuple[Any, ...]) -> bool:
    return all(isinstance(each, str) for each in key)


def _size(values: Mapping[str, Any]) -> int:
    return sum(len(each) + 60 if isinstance(each, str) else 8 for each in values.values())


def _unpickled(file: Path) -> Iterator[Any]:
    """Of a file of our own, which has one list after another."""
    if file.exists():
        with file.open("rb") as stream:
            while stream.peek(1):
                yield from pickle.load(stream)
