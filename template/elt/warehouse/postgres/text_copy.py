"""Has Postgres write a relation's rows as CSV or JSON Lines."""

import selectors
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import psycopg

from elt.warehouse.postgres.session import Database

EXACT = (
    "set local timezone = 'UTC'; set local datestyle = 'ISO'; "
    "set local extra_float_digits = 1; set local bytea_output = 'hex'"
)


def to_file(
    db: Database, relation: str, columns: Mapping[str, str], file: Path, file_format: str
) -> int:
    """Returns the number of rows. `columns` has each quoted name's type."""
    values = (f"{_spelled(name, kind, file_format)} as {name}" for name, kind in columns.items())
    query, how = f"select {', '.join(values)} from {relation}", "header"
    if file_format == "jsonl":
        query = f"select row_to_json(_elt_row) from ({query}) as _elt_row"
        how = r"quote e'\x01', delimiter e'\x02'"  # JSON has neither, so nothing is quoted
    with db.transaction(force_rollback=True), file.open("wb", 2**20) as stream:
        db.execute(f"set transaction read only; {EXACT}")
        with db.cursor().copy(f"copy ({query}) to stdout (format csv, {how})".encode()):
            return _receive(db.pgconn, stream)


def _spelled(column: str, kind: str, file_format: str) -> str:
    if file_format == "jsonl":  # `json` may have line breaks
        return f"{column}::jsonb{kind[4:]}" if kind in ("json", "json[]") else column
    if kind == "boolean":
        return f"{column}::text"
    return f"to_json({column})" if kind.endswith("[]") else column


def _receive(libpq: psycopg.pq.abc.PGconn, stream: IO[bytes]) -> int:
    """psycopg's own iterator takes three times as long for each row as the server does."""
    take, write = libpq.get_copy_data, stream.write
    with selectors.DefaultSelector() as socket:
        socket.register(libpq.socket, selectors.EVENT_READ)
        while True:
            size, row = take(1)
            if size > 0:
                write(row)
            elif size == 0:
                socket.select()  # here, and not in libpq, so that a signal ends the wait
                libpq.consume_input()
            else:
                break
    (result, *_) = iter(libpq.get_result, None)
    if result.status != psycopg.pq.ExecStatus.COMMAND_OK:
        raise psycopg.errors.error_from_result(result)
    return result.command_tuples or 0
