"""MySQL and MariaDB as a source."""

import ssl
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
import pymysql
import sqlalchemy as sa
from pymysql.constants import CLIENT, FLAG
from pymysql.constants import FIELD_TYPE as FIELD

from elt.errors import Refused
from elt.sources.database import exact, mysql_rows, mysql_tls
from elt.sources.database.server import CursorKind, OwnServer, Stream, distinct_names, not_a_cursor

if TYPE_CHECKING:
    from elt.readers import Options

SETTINGS = (
    "set time_zone = '+00:00', net_write_timeout = 3600, sql_select_limit = 18446744073709551615, "
    "sql_mode = replace(@@sql_mode, 'NO_BACKSLASH_ESCAPES', '')",
    "set session transaction read only",
)
BINARY_CHARACTERS = 63
INTEGERS = (FIELD.TINY, FIELD.SHORT, FIELD.INT24, FIELD.LONG, FIELD.LONGLONG, FIELD.YEAR)
# The type that each gets, and how it is selected. `+ 0e0` gives all of a float's digits.
TYPES: dict[int, tuple[pa.DataType, str]] = {
    **dict.fromkeys(INTEGERS, (pa.int64(), "{}")),
    FIELD.BIT: (pa.int64(), "cast({} as unsigned)"),
    FIELD.FLOAT: (pa.float64(), "{} + 0e0"),
    FIELD.DOUBLE: (pa.float64(), "{} + 0e0"),
    FIELD.NEWDECIMAL: (exact.ANY_DECIMAL, "{}"),
    FIELD.DATE: (pa.date32(), "{}"),
    FIELD.TIME: (pa.time64("us"), "{}"),
    FIELD.DATETIME: (pa.timestamp("us"), "{}"),
    FIELD.TIMESTAMP: (exact.UTC_TIME, "concat({}, 'Z')"),
    FIELD.NULL: (pa.null(), "{}"),
}
# Errors of the connection, a lock or a full server, which another try may mend.
TRANSIENT = (1040, 1053, 1205, 1213, 1317, 1927)


class MySQL(OwnServer):
    has_typed_results = True
    url = "mysql+pymysql://"

    @cached_property
    def _tls(self) -> tuple[ssl.SSLContext | None, bool]:
        return mysql_tls.context_for(self.conn_id, self.connection)

    def connect(self) -> Any:
        given, (context, is_required) = self.connection, self._tls
        connection = (_OnlyWithTls if is_required else pymysql.Connection)(
            host=given.host or "localhost",
            port=given.port or 3306,
            user=given.login,
            password=(given.password or "").encode(),
            database=given.schema or None,
            unix_socket=given.extra.get("unix_socket"),
            ssl=context,
            ssl_disabled=context is None,
            charset="utf8mb4",
            connect_timeout=30,
            max_allowed_packet=2**30,
        )
        with connection.cursor() as cursor:
            for setting in SETTINGS:
                cursor.execute(setting)
        return connection

    def cursor(self, connection: Any) -> Any:
        return connection.cursor(_Unbuffered)

    def is_bad_query(self, error: Exception) -> bool:
        code = error.args[0] if isinstance(error, pymysql.MySQLError) and error.args else 0
        return (
            isinstance(code, int) and code >= 1000 and code // 1000 != 2 and code not in TRANSIENT
        )

    def literal(self, value: Any) -> Any:
        if isinstance(value, bytes):
            return sa.literal_column(f"x'{value.hex()}'")
        return sa.literal_column(pymysql.converters.escape_item(value, "utf8mb4"))

    def granted_columns(self, schema: str | None, table: str) -> dict[str, tuple[str, bool]]:
        query = (
            "select column_name as name, column_comment as note, column_key as kind from "
            f"information_schema.columns where table_schema = {self.literal(schema) if schema else 'database()'} "
            f"and table_name = {self.literal(table)} and privileges like '%select%' order by ordinal_position"
        )
        return {row["name"]: (row["note"], row["kind"] == "PRI") for row in self.records(query)}

    def ignores_case(self, origin: Any, key: Sequence[str]) -> bool:
        of_text = [
            f.name
            for f in self._describe(self.select(origin, *map(self.column, key)))
            if _type_of(f)[0] == pa.string()
        ]
        query = self.select(
            origin, *(sa.func.collation(self.column(name)) for name in of_text), limit=1
        )
        found = (
            [value for row in list(self.records(query)) for value in row.values()]
            if of_text
            else []
        )
        return bool(found) and all(str(value).endswith("_ci") for value in found)

    def types_of(self, sql: str) -> dict[str, str]:
        return {field.name: str(_type_of(field)[0]) for field in self._describe(sql)}

    def cursor_kind(self, origin: Any, name: str) -> CursorKind:
        (field,) = self._describe(self.select(origin, self.column(name)))
        if field.type_code in (FIELD.DATE, FIELD.DATETIME, FIELD.TIMESTAMP):
            return "time"
        if field.type_code not in (*INTEGERS, FIELD.NEWDECIMAL, FIELD.DOUBLE):
            raise not_a_cursor(name)
        return "number"

    def stream(self, sql: str, options: "Options") -> Stream:
        fields, columns, selected = self._describe(sql), [], []
        for field in fields:
            natural, how = _type_of(field)
            column = exact.Column(field.name, natural).as_declared(options)
            columns.append(column)
            value = how.format(f"source.{self.quote(field.name)}")
            selected.append("null" if column.type == pa.null() else value)

        def arrays() -> Iterator[list[pa.Array]]:
            with closing(self.connected()) as connection, self.explained():
                cursor = self.cursor(connection)
                cursor.execute(f"select {', '.join(selected)} from ({sql}\n) as source")
                for rows in mysql_rows.batches(connection):
                    values = mysql_rows.columns(rows, len(fields))
                    yield list(map(_decoded, values, fields, columns))

        return exact.stream(columns, arrays(), options)

    def _describe(self, sql: str) -> list[Any]:
        with closing(self.connected()) as connection, self.explained():
            cursor = connection.cursor()
            cursor.execute(f"select * from ({sql}\n) as source where false limit 0")
            distinct_names(cursor.description)
            # The public description has neither the sign nor the character set.
            return list(cursor._result.fields)


class _OnlyWithTls(pymysql.Connection):
    def _request_authentication(self) -> None:
        """Where the server has no TLS, the driver would send the password without it."""
        if not self.server_capabilities & CLIENT.SSL:
            raise Refused(f"The connection asks for TLS, and the server at {self.host} has none.")
        super()._request_authentication()


class _Unbuffered(pymysql.cursors.SSCursor):
    def __del__(self) -> None:
        """After an error, the driver would read all the rows that are left."""
        if result := self._result:
            result.unbuffered_active = False


def _type_of(field: Any) -> tuple[pa.DataType, str]:
    is_unsigned = bool(field.flags & FLAG.UNSIGNED)
    if field.type_code == FIELD.JSON:
        return pa.json_(), "{}"
    if field.type_code not in TYPES:
        return pa.binary() if field.charsetnr == BINARY_CHARACTERS else pa.string(), "{}"
    kind, how = TYPES[field.type_code]
    if field.flags & FLAG.ZEROFILL and field.type_code in (*INTEGERS, FIELD.NEWDECIMAL):
        how = "{} + 0"
    if field.type_code == FIELD.NEWDECIMAL:
        digits = field.length - bool(field.scale) - (not is_unsigned)
        return exact.decimal(digits, field.scale), how
    has_64_bits = field.type_code == FIELD.LONGLONG or (field.type_code, field.length) == (
        FIELD.BIT,
        64,
    )
    return pa.decimal128(20, 0) if has_64_bits and is_unsigned else kind, how


def _decoded(values: pa.Array, field: Any, column: exact.Column) -> pa.Array:
    if column.type == pa.binary():
        return values
    if _type_of(field)[0] == pa.binary():  # bytes that are declared as another type
        spelled = [None if each is None else each.hex().upper() for each in values.to_pylist()]
        return pa.array(spelled, pa.string())
    text = values.cast(pa.string())
    if field.type_code == FIELD.FLOAT:  # the shortest digits that give that float, so 0.1 stays 0.1
        return text.cast(pa.float64()).cast(pa.float32()).cast(pa.string())
    if field.type_code == FIELD.TIMESTAMP:  # a zero date is spelled as the user knows it
        return pc.replace_substring_regex(text, "^(0000.*)Z$", r"\1")
    return text


SERVER = MySQL
