"""MySQL and MariaDB as a source."""

import ssl
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
import pymysql
import sqlalchemy as sa
from pymysql.constants import CLIENT, FLAG
from pymysql.constants import FIELD_TYPE as FIELD

from elt.errors import Refused
from elt.sources.database import exact, mysql_rows, mysql_tls
from elt.sources.database.digests import MODULUS, Digests, seed
from elt.sources.database.server import (
    CursorKind,
    OwnServer,
    Snapshot,
    Stream,
    distinct_names,
    not_a_cursor,
)
from elt.sources.database.watch import Watch

if TYPE_CHECKING:
    from elt.readers import Options

SETTINGS = (
    "set time_zone = '+00:00', net_write_timeout = 3600, sql_select_limit = 18446744073709551615, "
    "lock_wait_timeout = 10, sql_mode = replace(@@sql_mode, 'NO_BACKSLASH_ESCAPES', '')",
    "set session transaction isolation level repeatable read, read only",
)
BINARY_CHARACTERS = 63
VECTOR = 242  # a type that the driver has no name for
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
# Errors of the connection or of a full server, which another try may mend.
TRANSIENT = (1040, 1053, 1317, 1927)
LOCK_TIMEOUT, DEADLOCK, TABLE_CHANGED = 1205, 1213, 1412


class MySQL(OwnServer):
    has_typed_results = True
    url = "mysql+pymysql://"
    _snapshot: Snapshot | None = None
    _watch: Watch | None = None  # of the last query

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
            limit = "max_statement_time" if _is_mariadb(connection) else "max_execution_time"
            for setting in (*SETTINGS, f"set {limit} = 0"):
                cursor.execute(setting)
        return connection

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        with self.kept_open(), closing(self.connected()) as connection:
            execute = connection.cursor().execute
            with self.explained():
                execute("start transaction with consistent snapshot")
                execute("savepoint unlocked")
            self._snapshot = Snapshot(connection, partial(execute, "rollback to unlocked"))
            try:
                yield
            finally:
                self._snapshot = None

    @contextmanager
    def reading(self, sql: str) -> Iterator[Any]:
        with self._snapshot.query() if self._snapshot else self.session() as connection:
            kill = f"kill {connection.thread_id():d}"
            self._watch = Watch(
                self.conn_id,
                self.connected,
                partial(_is_in_the_way, sql),
                lambda other: other.cursor().execute(kill),
            )
            with self._watch, self.explained():
                yield connection

    def engine(self) -> Any:
        """SQLAlchemy fails on a type that it does not know, if that has a size."""
        engine = super().engine()
        known = engine.dialect.ischema_names
        engine.dialect.ischema_names = defaultdict(lambda: _UnknownType, known)
        return engine

    def cursor(self, connection: Any) -> Any:
        return connection.cursor(_Unbuffered)

    def is_bad_query(self, error: Exception) -> bool:
        code = error.args[0] if isinstance(error, pymysql.MySQLError) and error.args else 0
        return (
            isinstance(code, int) and code >= 1000 and code // 1000 != 2 and code not in TRANSIENT
        )

    def is_interruption(self, error: Exception) -> bool:
        codes = (LOCK_TIMEOUT, DEADLOCK, TABLE_CHANGED)
        return isinstance(error, pymysql.MySQLError) and any(c in error.args for c in codes)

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

    def estimated_rows(self, schema: str | None, table: str) -> int | None:
        place = self.literal(schema) if schema else sa.func.database()
        where = [sa.column("table_schema") == place, sa.column("table_name") == self.literal(table)]
        tables, count = sa.text("information_schema.tables"), sa.text("max(table_rows)")
        # Not in the snapshot, which is sending rows when this is asked.
        with self.session() as connection, self.explained():
            (cursor := connection.cursor()).execute(self.select(tables, count, where=where))
            (rows,) = cursor.fetchone()
        return None if rows is None else int(rows)

    def digests(
        self,
        origin: Any,
        columns: Mapping[str, str],
        key: Sequence[str],
        salt: str,
        *,
        is_plain: bool,
    ) -> Digests:
        described = self._describe(self.select(origin, *map(self.column, columns.values())))
        fields = dict(zip(columns, described, strict=True))
        with self.session() as connection:  # newer versions of MySQL have no MD5
            hashed = "md5({})" if _is_mariadb(connection) else "sha2({}, 256)"

        def part(column: str) -> str:
            field, name = fields[column], f"source.{self.quote(columns[column])}"
            if field.type_code in TYPES:
                value = (
                    _type_of(field)[1].format(name) if field.type_code != FIELD.TIMESTAMP else name
                )
            elif field.length > 4096:  # CONCAT gives null for what is longer than a packet
                value = hashed.format(name)
            else:
                value = f"length({name}), ':', cast({name} as binary)"
            is_fixed = field.flags & FLAG.NOT_NULL and field.type_code in TYPES
            return value if is_fixed else f"concat('{seed(column, '') % 36**4:x}=', {value})"

        def of(chosen: Sequence[str]) -> str:
            text = f"concat_ws(',', '{salt[:32]}', {', '.join(map(part, sorted(chosen)))})"
            return f"cast(conv(left({hashed.format(text)}, 15), 16, 10) as signed)"

        if is_plain and len(key) == 1 and _type_of(fields[key[0]]) == (pa.int64(), "{}"):
            key_digest = f"source.{self.quote(columns[key[0]])}"
            return Digests(of(list(columns)), key_digest, is_key=True)
        return Digests(of(list(columns)), of(key or list(columns)))

    def divided(self, number: str, by: int) -> str:
        return f"({number} div {by})"

    def total(self, row_digests: str) -> str:
        return f"cast(sum({row_digests}) % {MODULUS} as signed)"

    def integers(self, sql: str, width: int) -> Iterator[pa.RecordBatch]:
        for rows in self._batches(sql):
            texts = (each.cast(pa.string()) for each in mysql_rows.columns(rows, width))
            yield pa.record_batch({f"c{n}": each.cast(pa.int64()) for n, each in enumerate(texts)})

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
            for rows in self._batches(f"select {', '.join(selected)} from ({sql}\n) as source"):
                values = mysql_rows.columns(rows, len(fields))
                yield list(map(_decoded, values, fields, columns))

        return exact.stream(columns, arrays(), options)

    def typed(
        self, sql: str, values: Sequence[Sequence[bytes | None]], options: "Options"
    ) -> pa.Table:
        """As `stream` would read these values of the query's columns, had the server sent them."""
        fields = self._describe(sql)
        columns = [
            exact.Column(each.name, _type_of(each)[0]).as_declared(options) for each in fields
        ]
        arrays = list(
            map(_decoded, (pa.array(each, pa.binary()) for each in values), fields, columns)
        )
        stream = exact.stream(columns, [arrays], options)
        return pa.Table.from_batches(stream.batches, stream.schema)

    def _batches(self, sql: str) -> Iterator[list[bytes]]:
        with self.reading(sql) as connection:
            watch = self._watch
            assert watch
            (cursor := self.cursor(connection)).execute(sql)
            for rows in mysql_rows.batches(connection):
                watch.check()
                yield rows
            cursor.end()

    def _describe(self, sql: str) -> list[Any]:
        with self.session() as connection, self.explained():
            cursor = connection.cursor()
            cursor.execute(_without_rows(sql))
            distinct_names(cursor.description)
            # The public description has neither the sign nor the character set.
            return list(cursor._result.fields)


def _is_mariadb(connection: Any) -> bool:
    return "MariaDB" in connection.server_version


def _without_rows(sql: str) -> str:
    return f"select * from ({sql}\n) as source where false limit 0"


def _is_in_the_way(sql: str, connection: Any) -> bool:
    """A second reader of our tables must queue behind whoever waits for us. To try that needs no right."""
    cursor = connection.cursor()
    cursor.execute("set lock_wait_timeout = 1")
    try:
        cursor.execute(_without_rows(sql))
    except pymysql.MySQLError as error:
        return LOCK_TIMEOUT in error.args  # any other comes after the locks were granted
    finally:
        connection.rollback()
    return False


class _UnknownType(sa.types.NullType):
    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()


class _OnlyWithTls(pymysql.Connection):
    def _request_authentication(self) -> None:
        """Where the server has no TLS, the driver would send the password without it."""
        if not self.server_capabilities & CLIENT.SSL:
            raise Refused(f"The connection asks for TLS, and the server at {self.host} has none.")
        super()._request_authentication()


class _Unbuffered(pymysql.cursors.SSCursor):
    def end(self) -> None:
        """The driver would go on to read rows that we have taken, or after an error, all that are left."""
        if result := self._result:
            result.unbuffered_active = False

    __del__ = end


def _type_of(field: Any) -> tuple[pa.DataType, str]:
    is_unsigned = bool(field.flags & FLAG.UNSIGNED)
    if field.type_code == FIELD.JSON:
        return pa.json_(), "{}"
    if field.type_code == VECTOR:
        return pa.json_(), "cast({} as binary)"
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
    if field.type_code == VECTOR:
        return pa.array([each and _as_list(each) for each in values.to_pylist()], pa.string())
    text = values.cast(pa.string())
    if field.type_code == FIELD.FLOAT:  # the shortest digits that give that float, so 0.1 stays 0.1
        return text.cast(pa.float64()).cast(pa.float32()).cast(pa.string())
    if field.type_code == FIELD.TIMESTAMP:  # a zero date is spelled as the user knows it
        return pc.replace_substring_regex(text, "^(0000.*)Z$", r"\1")
    return text


def _as_list(vector: bytes) -> str:
    """As JSON. The server's own text has too few digits to tell all floats apart."""
    floats = pa.Array.from_buffers(pa.float32(), len(vector) // 4, [None, pa.py_buffer(vector)])
    return f"[{','.join(floats.cast(pa.string()).to_pylist())}]"


SERVER = MySQL
