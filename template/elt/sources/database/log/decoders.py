"""Takes the keys out of what an output plugin says. All other values are passed over."""

import re
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from elt.sources.database.log.slots import prefix_of
from elt.sources.database.log.tables import Logged
from elt.sources.database.postgres import Postgres
from elt.sources.database.written import Change, Key

NAME = r"""(?:(?:"[^"]*")++|[^ ".:\[]++)"""
LINE = re.compile(rf"table ({NAME}\.{NAME}): (\w+):( old-key:)?")
FIELD = re.compile(rf""" ({NAME})\[((?:"[^"]*"|[^":])+)\]:(?:B?((?:'[^']*')++)|(\S+))""")
NEW_ROW = " new-tuple:"


class TestDecoding:
    """Its lines read like `table app.t: UPDATE: old-key: id[integer]:1 new-tuple: id[integer]:2 v[text]:'a'`."""

    def __init__(self, tables: Mapping[str, Logged]) -> None:
        self.tables, self.by_name = tables, dict[str, list[str]]()
        for table, logged in tables.items():
            for name in logged.parts:  # a DAG may name both a table and one of its partitions
                self.by_name.setdefault(name, []).append(table)

    def source(self, server: Postgres, slot: str, end: str) -> str:
        peek = f"pg_logical_slot_peek_changes('{slot}', '{end}', null, 'skip-empty-xacts', '1')"
        return f"{peek} where {is_line_of(server, self.by_name)}"

    def changes(self, lines: list[Any]) -> Iterator[Change]:
        for line in lines:
            if start := LINE.match(line):
                for table in self.by_name.get(start[1], ()):
                    yield from self._of_line(table, line, start)

    def _of_line(self, table: str, line: str, start: re.Match[str]) -> Iterator[Change]:
        has_old_key = bool(start[3])
        key, end = self._key(table, line, start.end(), to_the_end=has_old_key)
        yield Change(table, key, is_delete=start[2] == "DELETE")
        if has_old_key:
            is_there = line.startswith(NEW_ROW, end)
            new = self._key(table, line, end + len(NEW_ROW), old=key)[0] if is_there else None
            yield Change(table, new)

    def _key(
        self, table: str, line: str, at: int, *, to_the_end: bool = False, old: Key | None = None
    ) -> tuple[Key | None, int]:
        """Of the row that starts there, and where the last value that was read ends."""
        columns, found = self.tables[table].key, dict[int, str]()
        while (to_the_end or len(found) < len(columns)) and (field := FIELD.match(line, at)):
            at, (name, kind, quoted, bare) = field.end(), field.groups()
            for place, column in enumerate(columns):
                if (name, kind) != (column.quoted, column.base_type) or bare == "null":
                    continue
                if bare != "unchanged-toast-datum":
                    found[place] = bare or quoted[1:-1].replace("''", "'")
                elif old:
                    found[place] = old[place]
        is_whole = len(found) == len(columns)
        return tuple(found[place] for place in sorted(found)) if is_whole else None, at


class PgOutput:
    """See "Logical Replication Message Formats" in Postgres's manual."""

    def __init__(self, tables: Mapping[str, Logged]) -> None:
        self.tables = tables
        self.by_oid = {struct.pack(">I", logged.oid): table for table, logged in tables.items()}
        self.places: dict[str, list[int]] = {}  # of the key's columns in a row

    def source(self, server: Postgres, slot: str, end: str) -> str:
        return pgoutput(slot, end)

    def changes(self, messages: list[Any]) -> Iterator[Change]:
        for message in messages:
            kind, table = message[:1], self.by_oid.get(message[1:5])
            if table and kind == b"R":
                self._describe(table, message)
            elif table and kind in b"IUD":
                yield from self._of_message(table, message)

    def _of_message(self, table: str, message: bytes) -> Iterator[Change]:
        if not (places := self.places.get(table)):
            yield Change(table, None)
            return
        at, old = 5, dict[int, str]()
        if message[:1] == b"U" and message[at] != ord("N"):  # the old key comes first
            old, at = _values(message, at, places, to_the_end=True)
        new = old | _values(message, at, places)[0]  # which lacks a long value that has not changed
        for row in filter(None, [old, new]):
            key = tuple(row[place] for place in places) if len(row) == len(places) else None
            yield Change(table, key, is_delete=message[:1] == b"D")

    def _describe(self, table: str, message: bytes) -> None:
        columns = columns_in(message)
        wanted = [column.name for column in self.tables[table].key]
        self.places[table] = [columns.index(c) for c in wanted] if {*wanted} <= {*columns} else []


def is_line_of(server: Postgres, tables: Iterable[str]) -> str:
    """`test_decoding` decodes every table, so the server leaves out the lines of others."""
    starts = (f"table {name}".partition(": ")[0] for name in tables)
    listed = ", ".join(str(server.literal(each)) for each in starts)
    return f"case when starts_with(data, 'table ') then split_part(left(data, 300), ': ', 1) in ({listed}) end"


def pgoutput(slot: str, end: str) -> str:
    return (
        f"pg_logical_slot_peek_binary_changes('{slot}', '{end}', null, "
        f"'proto_version', '1', 'publication_names', '{prefix_of(slot)}')"
    )


def columns_in(relation: bytes) -> list[str]:
    at, columns = relation.index(0, relation.index(0, 5) + 1) + 4, []
    while at < len(relation):
        end = relation.index(0, at + 1)
        columns.append(relation[at + 1 : end].decode())
        at = end + 9
    return columns


def _values(
    message: bytes, at: int, places: list[int], *, to_the_end: bool = False
) -> tuple[dict[int, str], int]:
    """Of the row that starts there, those at these places, and where the last that was read ends."""
    count = int.from_bytes(message[at + 1 : at + 3]) if to_the_end else max(places) + 1
    at, found = at + 3, {}
    for place in range(count):
        at += 1
        if message[at - 1] == ord("t"):  # text. Null and an unchanged large value have no bytes.
            start = at + 4
            at = start + int.from_bytes(message[at:start])
            if place in places:
                found[place] = message[start:at].decode()
    return found, at
