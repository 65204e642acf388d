"""Reads from a slot each row as it was written, with the time of its commit. It moves nothing."""

import struct
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from elt.sources.database.log import decoders, slots
from elt.sources.database.log.decoders import FIELD, LINE, NEW_ROW
from elt.sources.database.postgres import Postgres
from elt.sources.database.written import UNCHANGED, Values, Written

EPOCH = datetime(2000, 1, 1, tzinfo=UTC)


class Wanted(NamedTuple):
    oid: int
    names: Collection[str]  # in SQL: all that it and its partitions have had since the last read


def read(
    server: Postgres, slot: slots.Slot, tables: Mapping[str, Wanted], end: int
) -> Iterator[Written]:
    """In the order of their commits."""
    reading = _of_pgoutput if slot.plugin == slots.PGOUTPUT else _of_test_decoding
    return reading(server, slot.name, tables, slots.as_lsn(end)) if tables else iter(())


def _of_test_decoding(
    server: Postgres, slot: str, tables: Mapping[str, Wanted], end: str
) -> Iterator[Written]:
    """The time comes in a transaction's last line, so the server joins it to the others."""
    by_name: dict[str, list[str]] = {}
    for table, wanted in tables.items():
        for name in wanted.names:
            by_name.setdefault(name, []).append(table)
    query = f"""
        with lines as materialized (
            select xid::text::int8 as xid, data, place from pg_logical_slot_peek_changes(
                '{slot}', '{end}', null, 'skip-empty-xacts', '1', 'include-timestamp', '1'
            ) with ordinality as log (lsn, xid, data, place)
            where starts_with(data, 'COMMIT ') or {decoders.is_line_of(server, by_name)}
        )
        select xid, substring(commits.data from '[(]at (.*)[)]')::timestamptz as at, changes.data
        from lines as changes join lines as commits using (xid)
        where starts_with(changes.data, 'table ') and starts_with(commits.data, 'COMMIT ') order by changes.place"""
    for batch in server.batches(query, is_apart=True):
        for xid, at, line in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            if (start := LINE.match(line)) and start[2] != "TRUNCATE":
                first, rest = _fields(line, start.end())
                old, new = (first, None) if start[2] == "DELETE" else ({}, first)
                if start[3]:
                    old, new = first, _fields(line, rest + len(NEW_ROW))[0]
                yield from (
                    Written(table, xid, at, old, new) for table in by_name.get(start[1], ())
                )


def _fields(line: str, at: int) -> tuple[Values, int]:
    found: Values = {}
    while field := FIELD.match(line, at):
        at, (name, _, quoted, bare) = field.end(), field.groups()
        name = name[1:-1].replace('""', '"') if name[0] == '"' else name
        if quoted:
            found[name] = quoted[1:-1].replace("''", "'")
        else:
            found[name] = (
                None if bare == "null" else UNCHANGED if bare == "unchanged-toast-datum" else bare
            )
    return found, at


def _of_pgoutput(
    server: Postgres, slot: str, tables: Mapping[str, Wanted], end: str
) -> Iterator[Written]:
    by_oid = {struct.pack(">I", wanted.oid): table for table, wanted in tables.items()}
    columns: dict[str, list[str]] = {}
    xid, at = 0, EPOCH
    for batch in server.batches(f"select data from {decoders.pgoutput(slot, end)}", is_apart=True):
        for message in batch["data"].to_pylist():
            kind, table = message[:1], by_oid.get(message[1:5])
            if kind == b"B":
                _, microseconds, xid = struct.unpack_from(">QqI", message, 1)
                at = EPOCH + timedelta(microseconds=microseconds)
            elif table and kind == b"R":
                columns[table] = decoders.columns_in(message)
            elif table and kind in b"IUD":
                first, rest = _tuple(message, 5, columns[table])
                if message[5] == ord("N"):
                    yield Written(table, xid, at, {}, first)
                else:
                    old: Values = {
                        name: value for name, value in first.items() if value is not None
                    }
                    yield Written(
                        table,
                        xid,
                        at,
                        old,
                        None if kind == b"D" else _tuple(message, rest, columns[table])[0],
                    )


def _tuple(message: bytes, at: int, columns: list[str]) -> tuple[Values, int]:
    at, found = at + 3, Values()
    for name in columns:
        at, kind = at + 1, message[at]
        found[name] = UNCHANGED if kind == ord("u") else None
        if kind == ord("t"):
            start = at + 4
            at = start + int.from_bytes(message[at:start])
            found[name] = message[start:at].decode()
    return found, at
