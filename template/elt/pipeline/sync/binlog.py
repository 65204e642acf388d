"""Follows the binary log of MySQL or MariaDB. Each table has its own place in it, and the server keeps nothing for us."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
from msgspec import Struct

from elt import readers
from elt.errors import Interrupted
from elt.lake.row_sets import RowSets
from elt.pipeline.sync import versions
from elt.pipeline.sync.logs import Log
from elt.pipeline.sync.numbered_rows import NumberedRows, Spool
from elt.pipeline.sync.plans import DatabasePlan
from elt.pipeline.sync.reader import Reader
from elt.pipeline.sync.source import Earlier, Logged
from elt.project import extras
from elt.sources.database import Rows
from elt.sources.database.binlog import tables
from elt.sources.database.binlog.positions import Place, Positions
from elt.sources.database.mysql import MySQL
from elt.sources.database.written import UNCHANGED, Change, ChangedKeys, Key, Values, Written
from elt.tables import names
from elt.tables.names import DELETED, VALID_FROM, VERSION

extras.need("mysql-log")

from elt.sources.database.binlog import events, texts  # noqa: E402

log = logging.getLogger(__name__)
LOST = "the source's log was purged, or is another server's"


class HistoryPlace(Struct, frozen=True):
    position: list[str] = []
    columns: str = ""  # a digest of them, as they were then
    last: datetime = events.EPOCH  # no later commit gets an earlier time


class BinaryLog(Log):
    keys_in_a_query = 50_000

    def __init__(self, plan: DatabasePlan, server: MySQL, readers: Mapping[str, Reader]) -> None:
        super().__init__(plan, readers)
        self.server, self.positions = server, Positions(server)
        self.positions.check()
        covered, is_logged = (
            tables.covered(server, self.tables, self.keys),
            cache(self.positions.is_logged),
        )
        self.logged = {
            n: each
            for n, each in covered.items()
            if all(is_logged(s) for s, _ in (each.name, *each.cascades_from))
        }
        self.began_at = cache(lambda file: str(events.began_at(server, file)))
        self.committed = self.positions.committed()

    def read(
        self,
        folder: Path,
        positions: Mapping[str, list[str]],
        histories: Mapping[str, dict[str, Any]],
    ) -> None:
        """The snapshot lies between `committed` and `end`. What is logged between them is read again next time."""
        exact = self.positions.of_the_snapshot()
        self.committed, end = exact or self.committed, exact or self.positions.now()
        self.at = self.server.one("select utc_timestamp(6)")[0].replace(tzinfo=UTC)
        self.changes, self.spool, self.files = (
            ChangedKeys(folder),
            Spool(folder),
            self.positions.files(),
        )
        self.places = {
            n: msgspec.convert(each, HistoryPlace)
            for n, each in histories.items()
            if n in self.logged
        }
        self.starts = self._valid({name: positions[name] for name in self.logged}, end)
        self.history_starts = self._valid(
            {name: each.position for name, each in self.places.items()}, end
        )
        self.broken = dict.fromkeys(self.places.keys() - self.history_starts.keys(), LOST)
        self.doubts: dict[str, str] = {}
        self.late: Counter[str] = Counter()
        self.last = max((each.last for each in self.places.values()), default=events.EPOCH)
        try:
            self._follow(min([end, *self.starts.values(), *self.history_starts.values()]), end)
        except Interrupted:
            raise
        except (
            Exception
        ) as error:  # the library has no class of its own for a log that it cannot parse
            log.warning(
                "The log cannot be read, so all tables are compared. %s", type(error).__name__
            )
            self._lose(list(self.logged), end, "the source's log could not be read")

    def position(self, table: str) -> list[str]:
        file, offset = self.committed.file, str(self.committed.offset)
        return (
            [self.positions.identity, file, offset, self.began_at(file)]
            if table in self.logged
            else []
        )

    def is_continuous(self, table: str, since: list[str]) -> bool:
        return table in self.starts

    def rows_of(self, table: str, keys: list[Key]) -> tuple[Rows, str]:
        return tables.rows_of(self.tables[table], self.logged[table], keys)

    def _valid(self, positions: Mapping[str, list[str]], end: Place) -> dict[str, Place]:
        found = {}
        for name, position in positions.items():
            if (
                len(position) == 4
                and position[0] == self.positions.identity
                and position[1] in self.files
            ):
                place = Place.of(*position[1:3])
                if (
                    place <= end
                    and place.offset <= self.files[place.file]
                    and position[3] == self.began_at(place.file)
                ):
                    found[name] = place
        return found

    def _follow(self, start: Place, end: Place) -> None:
        own, below = dict[tables.Name, list[str]](), dict[tables.Name, list[str]]()
        for name, each in self.logged.items():
            own.setdefault(each.name, []).append(name)
            for parent in each.cascades_from:
                below.setdefault(parent, []).append(name)
        layouts: dict[tables.Name, Any] = {name: [] for name in below} | {
            each.name: each.columns for each in self.logged.values()
        }
        for place, event in events.read(self.server, start, end, layouts, self.last):
            if isinstance(event, events.Unclear):
                self._lose(list(self.logged), place, event.why)
            elif isinstance(event, events.Defined):
                self._doubt(
                    [n for table in layouts if event.names(table) for n in below.get(table, ())],
                    place,
                    "a migration has changed its rows",
                )
                for name in (n for table, some in own.items() if event.names(table) for n in some):
                    self._migrated(name, place, event.sql)
            else:
                self.last = max(self.last, event.at)
                self._doubt(
                    [n for n in below.get(event.table, ()) if self._may_cascade(n, event)],
                    place,
                    "a foreign key has cascaded into it",
                )
                for name in own.get(event.table, ()):
                    self._written(name, place, event)

    def _migrated(self, name: str, place: Place, sql: str) -> None:
        """Rows from before it can be read only if it has left the columns as they were."""
        self._doubt([name], place, "a migration has changed its rows")
        is_reshaped = name in self.places and self.places[name].columns != self._columns(name)
        if sql.lower().startswith(("truncate", "drop")) or (
            is_reshaped and any(self.spool.of(name))
        ):
            self._lose(
                [name],
                place,
                "the table was emptied, or its columns were changed between two writes",
            )

    def _may_cascade(self, name: str, event: events.Written) -> bool:
        if event.is_insert or event.is_delete:
            return event.is_delete
        referred = self.logged[name].cascades_from[event.table]
        try:
            changed = (
                place in new and old.get(place) != new[place]
                for old, new in event.rows()
                if new
                for place in referred
            )
            return bool(referred) and any(changed)
        except Exception:
            return True

    def _written(self, name: str, place: Place, event: events.Written) -> None:
        logged = self.logged[name]
        try:
            rows = list(event.rows())
            if place > self.starts.get(name, place):
                self.changes.add(
                    change for row in rows for change in _changes(name, logged.key, *row)
                )
        except Exception:
            self._lose([name], place, "the log had rows that could not be read")
            return
        if place > self.committed:
            self.late[name] += len(rows)
        elif place > self.history_starts.get(name, place) and name not in self.broken:
            for old, new in rows:
                values = (
                    _values(logged.columns, new, is_update=not event.is_insert) if new else None
                )
                self.spool.add(
                    [
                        Written(
                            name, 0, event.at, _values(logged.columns, old, is_update=False), values
                        )
                    ]
                )

    def _doubt(self, tables: list[str], place: Place, why: str) -> None:
        self.changes.unclear.update(name for name in tables if place > self.starts.get(name, place))
        self.doubts |= {
            name: why for name in tables if place > self.history_starts.get(name, place)
        }

    def _lose(self, tables: list[str], place: Place, why: str) -> None:
        self._doubt(tables, place, why)
        self.broken |= {
            name: why for name in tables if place > self.history_starts.get(name, place)
        }

    def _columns(self, name: str) -> str:
        return names.digest(repr(self.logged[name].columns), 16)

    def versions(
        self, reader: Reader, sets: RowSets, earlier: Earlier, *, deletes: bool
    ) -> Logged | None:
        name, options = reader.log.name, reader.options
        read = {
            column: given
            for column, given in reader.spelled.items()
            if not options.is_unread(column)
        }
        if name not in self.logged or any(
            c.kind not in texts.KNOWN for c in self.logged[name].columns if c.name in read.values()
        ):
            return None
        place = HistoryPlace(self.position(name), self._columns(name), max(self.last, self.at))
        found = Logged([], msgspec.to_builtins(place), place.last, self.doubts.get(name, ""))
        if name in self.broken:
            found.doubt, found.is_broken = self.broken[name], True
            return found
        rows = NumberedRows(
            reader.key, {given: column for column, given in read.items()}, read, read, present=()
        )
        rows.has_missed_one = bool(found.doubt)
        rows.follow(self.spool.of(name), earlier.compared_at, spill=sets.new_file())
        files = [self._converted(reader, list(read.values()), part, sets) for part in rows.parts()]
        found.files = versions.committed(sets, files, rows.lacking, earlier.files, deletes=deletes)
        is_misread = (
            not found.doubt
            and versions.unlike(sets, found.files, self.reread, read) > self.late[name]
        )
        if rows.is_unclear or is_misread:
            found.doubt, found.is_broken = "the log had rows that could not be read", True
        return found

    def _converted(
        self, reader: Reader, columns: list[str], part: list[list[Any]], sets: RowSets
    ) -> Path:
        numbers, times, deleted, *values = zip(*part, strict=True)
        sent = [
            [None if each is None else each.encode("latin-1") for each in column]
            for column in values
        ]
        table = self.server.typed(
            self.server.select(reader.source.origin, *map(self.server.column, columns)),
            sent,
            reader.options,
        )
        own = {
            VERSION: pa.array(numbers),
            VALID_FROM: pa.array(times).cast(versions.TIME),
            DELETED: pa.array(deleted, pa.bool_()),
        }
        for column, array in (
            own | {c: pa.repeat(text, len(part)) for c, text in reader.constants.items()}
        ).items():
            table = table.append_column(column, array)
        (folder := sets.new_file().with_suffix("")).mkdir()
        return readers.data_to_parquet(table, folder, reader.options).path


def _changes(
    table: str, key: list[tables.Column], old: events.Image, new: events.Image | None
) -> Iterator[Change]:
    """A minimal image has only the key before an update, and only what was set after it."""
    for image in filter(None, [old, new and old | new]):
        yield Change(
            table, tuple(texts.of_key(image[each.place], each) for each in key), new is None
        )


def _values(columns: list[tables.Column], image: events.Image, *, is_update: bool) -> Values:
    """Each byte as one character. A value that cannot be told is left out, which makes its row unclear."""
    found: Values = {}
    for column in columns:
        if column.place in image:
            with suppress(ValueError, LookupError, TypeError):
                sent = texts.of(image[column.place], column)
                found[column.name] = None if sent is None else sent.decode("latin-1")
        elif is_update:
            found[column.name] = UNCHANGED
    return found
