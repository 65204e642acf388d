"""Reads the binary log between two places. Whatever it does not understand, it says so."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from pymysqlreplication import BinLogStreamReader, event, row_event
from pymysqlreplication.constants import BINLOG, NONE_SOURCE

from elt.sources.database.binlog.positions import Place
from elt.sources.database.binlog.tables import Column, Name
from elt.sources.database.mysql import MySQL

EPOCH, TICK = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
MYSQL_GTIDS, TAGGED_GTID, MARIADB_GTID = (33, 34), 42, 162  # each begins a transaction
COMMIT_TIME = slice(62, 69)  # of a packet with one of `MYSQL_GTIDS`
# These change no row: the log's own housekeeping, a commit, and what only goes with a statement.
HARMLESS = {3, 4, 5, 13, 14, 15, 16, 17, 19, 27, 28, 29, 35, 36, 37, 41, 160, 161, 163, 164}
COMMENTS = re.compile(r"(?s)^(\s|/\*[^!].*?\*/|(--|#)[^\n]*\n|/\*!\d*)*")
NO_CHANGE = re.compile(
    r"(?is)(begin|commit|rollback)\s*\Z|(savepoint|release|grant|revoke|flush|analyze|optimize|set (password|default role))\b|\Z"
    r"|(create|alter|drop)\s+(or replace\s+|(algorithm|definer|sql security)\s*=?\s*\S+\s+)*(user|role|view|trigger|procedure|function|event)\b"
)
DEFINITION = re.compile(r"(?is)(alter|drop|rename|truncate|repair)\b|create\b(?!.*\bselect\b)")
UNKNOWN = object()  # in the place of a value that is logged, and that the library cannot give
Image = dict[int, Any]  # by the column's place. A minimal one lacks most.


@dataclass
class Written:
    table: Name
    at: datetime
    images: Any  # the library's event, whose rows are decoded only if they are wanted

    @property
    def is_insert(self) -> bool:
        return isinstance(self.images, row_event.WriteRowsEvent)

    @property
    def is_delete(self) -> bool:
        return isinstance(self.images, row_event.DeleteRowsEvent)

    def rows(self) -> Iterator[tuple[Image, Image | None]]:
        """Each as it was, and as it is unless it was deleted."""
        for row in self.images.rows:
            if self.is_insert or self.is_delete:
                image = _image(row["values"], row["none_sources"])
                yield ({}, image) if self.is_insert else (image, None)
            else:
                yield tuple(
                    _image(row[f"{side}_values"], row[f"{side}_none_sources"])
                    for side in ("before", "after")
                )  # type: ignore[misc]


@dataclass
class Defined:
    """A statement that changes only what it names."""

    sql: str

    def names(self, table: Name) -> bool:
        is_of_schema = re.match(r"(?i)(drop|create or replace)\s+(database|schema)", self.sql)
        name = table[0 if is_of_schema else 1]
        return not name.isascii() or bool(
            re.search(rf"(?i)(?<![\w$]){re.escape(name.replace('`', '``'))}(?![\w$])", self.sql)
        )


@dataclass
class Unclear:
    """Any table may have changed."""

    why: str


def began_at(server: MySQL, file: str) -> int:
    """It tells a file from another of its name, as after a reset or a restore."""
    with _stream(server, Place.of(file, 4), {}) as stream:
        return int(
            next(
                each.timestamp for each in stream if isinstance(each, event.FormatDescriptionEvent)
            )
        )


def read(
    server: MySQL, start: Place, end: Place, tables: Mapping[Name, list[Column]], after: datetime
) -> Iterator[tuple[Place, Written | Defined | Unclear]]:
    """Each with the place at which it ends.

    MariaDB logs only the second of a commit. So each gets a time later than the one before, and than `after`.
    """
    at, file, has_ended = after, start.file, False
    with _stream(server, start, tables) as stream:
        for each in stream if start < end else ():
            kind, place = each.event_type, Place.of(stream.log_file, stream.log_pos)
            if place > end:
                return
            if kind == BINLOG.ROTATE_EVENT and not each.timestamp and place.file != file:
                if not has_ended:
                    yield place, Unclear("the server has crashed")
                file, has_ended = place.file, False
            has_ended |= kind in (BINLOG.ROTATE_EVENT, BINLOG.STOP_EVENT) and bool(each.timestamp)
            if kind in MYSQL_GTIDS:
                at = EPOCH + timedelta(
                    microseconds=int.from_bytes(
                        each.packet.packet.get_all_data()[COMMIT_TIME], "little"
                    )
                    % 2**55
                )
            elif kind in (MARIADB_GTID, TAGGED_GTID):
                at = max(EPOCH + timedelta(seconds=each.timestamp), at + TICK)
            elif isinstance(each, row_event.TableMapEvent):
                _describe(each.columns, tables.get((each.schema, each.table), []))
            elif isinstance(each, row_event.RowsEvent):
                yield place, Written((each.schema, each.table), at, each)
            elif isinstance(each, event.QueryEvent):
                if not NO_CHANGE.match(sql := COMMENTS.sub("", each.query)):
                    yield (
                        place,
                        Defined(sql)
                        if DEFINITION.match(sql)
                        else Unclear("a change was logged as a statement"),
                    )
            elif kind not in HARMLESS:
                yield (
                    place,
                    Unclear(
                        f"the log has an event that we cannot read, of type {kind}, such as a compressed one"
                    ),
                )
            if place == end:
                return
    if start < end:
        yield end, Unclear("the log has ended early")


@contextmanager
def _stream(server: MySQL, start: Place, tables: Mapping[Name, list[Column]]) -> Iterator[Any]:
    def connect(**settings: Any) -> Any:
        connection = server.connected()
        connection.cursorclass = settings.get("cursorclass", connection.cursorclass)
        return connection

    stream = BinLogStreamReader(
        {},
        server_id=0,  # which ends no replica's own connection
        resume_stream=True,
        log_file=start.file,
        log_pos=start.offset,
        only_schemas={schema for schema, _ in tables},
        only_tables={table for _, table in tables},
        filter_non_implemented_events=False,
        pymysql_wrapper=connect,
        enable_logging=False,
    )
    with closing(stream):
        yield stream


def _describe(logged: list[Any], known: list[Column]) -> None:
    """By default the log has no names and no signs. Text stays bytes, and a choice its number."""
    unsigned = {each.place for each in known if "unsigned" in each.type}
    for place, column in enumerate(logged):
        column.name, column.unsigned, column.character_set_name = (
            str(place),
            place in unsigned,
            "as bytes",
        )
        column.enum_values, column.set_values = range(2**16), range(64)


def _image(values: dict[str, Any], why_none: dict[str, str]) -> Image:
    image: Image = {}
    for name, value in values.items():
        why = why_none.get(name, NONE_SOURCE.NULL)
        if why == NONE_SOURCE.EMPTY_SET:
            image[int(name)] = set[int]()
        elif why != NONE_SOURCE.COLS_BITMAP:
            image[int(name)] = value if why == NONE_SOURCE.NULL else UNKNOWN
    return image
