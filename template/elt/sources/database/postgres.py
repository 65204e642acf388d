"""Postgres as a source. ADBC streams binary COPY into Arrow, so no setting of the server shows.

Left to itself, ADBC wraps infinite times around and gives unknown types as bytes. So the query
casts each column to one of the few types that it reads exactly.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from psycopg.types.json import set_json_loads
from psycopg.types.string import TextLoader

from elt.errors import EltError, Interrupted
from elt.project.connection_formats import check_security
from elt.sources.database import exact, postgres_locks
from elt.sources.database.digests import MODULUS, Digests, seed
from elt.sources.database.server import (
    CursorKind,
    Identity,
    OwnServer,
    Snapshot,
    Stream,
    distinct_names,
    not_a_cursor,
)
from elt.sources.database.watch import Watch
from elt.tables.schema import JsonText

if TYPE_CHECKING:
    from elt.readers import Options

# Local to the transaction, so that they hold behind a pooler and do not outlast it there.
SETTINGS = (
    "set local statement_timeout = 0",
    "set local lock_timeout = '10s'",
    "set local idle_in_transaction_session_timeout = '1h'",
    "set local timezone = 'UTC'",
    "set local datestyle = 'ISO'",
    "set local intervalstyle = 'postgres'",
    "set local extra_float_digits = 3",
    "set local bytea_output = 'hex'",
    "set local standard_conforming_strings = on",
    "select set_config(name, '0', true) from pg_settings where name = 'transaction_timeout'",
)
# By Postgres's name: the type that it gets, and how it is selected. Any other becomes text.
TYPES: dict[str, tuple[pa.DataType, str]] = {
    "bool": (pa.bool_(), "{}"),
    **dict.fromkeys(("int2", "int4", "int8"), (pa.int64(), "{}")),
    "oid": (pa.int64(), "{}::int8"),
    "float4": (pa.float64(), "{}::text::float8"),  # 0.1 stays 0.1
    "float8": (pa.float64(), "{}"),
    "numeric": (exact.ANY_DECIMAL, "{}::text"),
    "money": (exact.ANY_DECIMAL, "{}::numeric::text"),
    **dict.fromkeys(("text", "varchar", "bpchar"), (pa.string(), "{}")),
    "inet": (pa.string(), "abbrev({})"),
    "bytea": (pa.binary(), "{}"),
    **dict.fromkeys(("json", "jsonb"), (pa.json_(), "{}::text")),
    "array": (pa.json_(), "to_json({})::text"),
    "date": (pa.date32(), "{}"),
    "time": (pa.time64("us"), "{}"),
    "timestamp": (pa.timestamp("us"), "{}"),
    "timestamptz": (exact.UTC_TIME, "{}"),
}
INTEGERS = ("int2", "int4", "int8")
DATABASE = "(select oid from pg_database where datname = current_database())"
# By its own name, a built-in type has no size. SQL's `character` would mean one character.
CASTS = """
select own.oid, case
    when own.typnamespace = 'pg_catalog'::regnamespace and (own.typcategory = 'A' or own.typname = any(%s))
        then format('pg_catalog.%%I', own.typname)
    when own.typcategory <> 'A' then 'text' when item.typtype = 'e' then 'text[]' else format_type(own.oid, null) end
from pg_type as own left join pg_type as item on item.oid = own.typelem where own.oid = any(%s)
"""
READ_ONLY = "set transaction read only"
REPEATABLE = "set transaction isolation level repeatable read, read only"
# Each is given a column and a seed. The hash of an int8 folds its halves, and that of a numeric ignores its sign.
HASH_OF_TEXT = 'hashtextextended({0}::text collate "C", {1})'
HASH_OF_TIME = "hashfloat8extended(date_part('epoch', {0}), {1})"
HASHES = {
    **dict.fromkeys(INTEGERS, "hashint4extended(0, {0} # {1})"),
    **dict.fromkeys(("date", "timestamp", "timestamptz"), HASH_OF_TIME),
    "bool": "hashint4extended({0}::int, {1})",
    "float8": "hashfloat8extended({0}, {1})",
    "numeric": "hashint4extended(numeric_cmp({0}, 0), hash_numeric_extended({0}, {1}))",
    "uuid": "uuid_hash_extended({0}, {1})",
}


class Postgres(OwnServer):
    has_typed_results = True
    url = "postgresql+psycopg://"
    _snapshot: Snapshot | None = None
    _watch: Watch | None = None
    _security: Sequence[str] = ()

    @cached_property
    def _label(self) -> str:
        return postgres_locks.new_label(self.connection.extra.get("application_name") or "elt")

    def begin(self, mode: str = READ_ONLY, *more: str) -> str:
        """The first statements of a transaction."""
        labelled = f"set local application_name = {self.literal(self._label)}"
        return "; ".join([mode, labelled, *SETTINGS, *more])

    @contextmanager
    def giving_way(self) -> Iterator[Watch]:
        """For all transactions that start with `begin` in this block."""
        if self._watch:
            yield self._watch
            return
        with postgres_locks.watch(self.conn_id, self.connected, self._label) as self._watch:
            try:
                yield self._watch
            finally:
                self._watch = None

    @contextmanager
    def reading(self, sql: str) -> Iterator[Any]:
        with self.session() as connection, self.giving_way(), self.explained():
            yield connection

    @cached_property
    def _idle(self) -> list[Any]:
        return []

    @property
    def conninfo(self) -> str:
        """Made anew each time, since a token of IAM lasts 15 minutes."""
        given = self.connection
        known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
        check_security(self.conn_id, given, {*known, "iam"})
        # Each transaction names us, since a pooler would pass a session's name on to other clients.
        options: dict[str, Any] = {"connect_timeout": 30}
        options |= {name: value for name, value in given.extra.items() if name in known}
        login, password, port = given.login, given.password, given.port
        if given.extra.get("iam"):
            hook = self._hook()
            login, password, port = hook.get_iam_token(hook.get_connection(self.conn_id))
        fields = {
            "host": given.host,
            "port": port,
            "dbname": given.schema,
            "user": login,
            "password": password,
        }
        options |= {name: value for name, value in fields.items() if value}
        return psycopg.conninfo.make_conninfo("", **options | {"client_encoding": "UTF8"})

    def connect(self) -> Any:
        return psycopg.connect(self.conninfo, prepare_threshold=None)

    def cursor(self, connection: Any) -> Any:
        connection.execute(self.begin())
        # Left as text, JSON keeps every digit, and an interval its months.
        set_json_loads(lambda data: JsonText(data, "utf-8"), connection)  # type: ignore[arg-type]
        connection.adapters.register_loader("interval", TextLoader)
        # Without a name, the driver would fetch the whole result first.
        return _ClosedWithItsConnection(connection, "elt_rows")

    def is_bad_query(self, error: Exception) -> bool:
        # Bad data, a feature that it lacks, a write, bad syntax, or no access.
        return str(getattr(error, "sqlstate", ""))[:2] in ("22", "0A", "25", "42", "3F")

    def is_interruption(self, error: Exception) -> bool:
        # A lock's timeout, a deadlock, or on a replica, a conflict with what it must apply.
        return getattr(error, "sqlstate", "") in ("55P03", "40P01", "40001")

    def literal(self, value: Any) -> Any:
        # Left untyped, text is read as the column's type, such as an enum or a UUID.
        plain = value if isinstance(value, bytes | int) else str(value)
        return sa.literal_column(psycopg.sql.Literal(plain).as_string())

    def partitions(self, schema: str) -> set[str]:
        query = (
            "select relname from pg_class join pg_namespace on pg_namespace.oid = relnamespace "
            f"where relispartition and nspname = {self.literal(schema)}"
        )
        return {row["relname"] for row in self.records(query)}

    def estimated_rows(self, schema: str | None, table: str) -> int | None:
        """The planner has a guess also for a table that was never analysed."""
        with self.session() as connection, self.explained():
            connection.execute(self.begin())
            ((plan,),) = connection.execute(
                f"explain {self.select(self.table(schema, table), sa.text('1'))}"
            ).fetchall()[:1]
        return int(plan.partition(" rows=")[2].split()[0])

    def identity(self, schema: str | None, table: str) -> Identity:
        name = ".".join(map(self.quote, filter(None, [schema, table])))
        with self.session() as connection, self.explained():
            rows = connection.execute(
                f"select concat({DATABASE}, ' ', attrelid), attname, attnum::text, has_column_privilege(attrelid, attnum, 'select') "
                "from pg_attribute where attrelid = %s::regclass and attnum > 0 and not attisdropped order by attnum",
                [name],
            ).fetchall()
        hidden = [column for _, column, _, may_read in rows if not may_read]
        return Identity(rows[0][0] if rows else "", {row[1]: row[2] for row in rows}, hidden)

    def table_named(self, schema: str | None, table_id: str) -> str:
        is_there = (
            f"nspname = {self.literal(schema)}" if schema else "pg_table_is_visible(pg_class.oid)"
        )
        query = (
            "select relname from pg_class join pg_namespace on pg_namespace.oid = relnamespace "
            f"where {is_there} and relkind in ('r', 'p', 'v', 'm', 'f') "
            f"and concat({DATABASE}, ' ', pg_class.oid) = {self.literal(table_id)}"
        )
        return next(iter([str(row["relname"]) for row in self.records(query)]), "")

    def casts(self, origin: Any, columns: Sequence[str]) -> list[str]:
        """For each, a type to which its text can be cast, and that is then read as the column is."""
        sql = self.select(origin, *map(self.column, columns), limit=0)
        with self.session() as connection, self.explained():
            connection.execute(self.begin())
            found = connection.execute(sql).description
            listed = connection.execute(CASTS, [list(TYPES), [each.type_code for each in found]])
            kinds = dict(listed.fetchall())
        return [
            f"numeric({each.precision}, {each.scale})"
            if kinds[each.type_code] == 'pg_catalog."numeric"' and each.precision
            else kinds[each.type_code]
            for each in found
        ]

    def digests(
        self,
        origin: Any,
        columns: Mapping[str, str],
        key: Sequence[str],
        salt: str,
        *,
        is_plain: bool,
    ) -> Digests:
        """Postgres's own hashes of binary values are several times as fast as any digest of their text."""
        described = self._describe(self.select(origin, *map(self.column, columns.values())))
        kinds = {column: kind for column, (_, kind, _) in zip(columns, described, strict=True)}

        def of(chosen: Sequence[str]) -> str:
            hashes = (
                HASHES.get(kinds[c], HASH_OF_TEXT).format(
                    f"source.{self.quote(columns[c])}", seed(c, salt)
                )
                for c in sorted(chosen)
            )
            # Mixed once more, or two values could swap rows and leave the sum as it was.
            mixed = " # ".join(f"coalesce({each}, 0)" for each in hashes)
            return f"(hashint4extended(1, {mixed}) & {MODULUS - 1})"

        if is_plain and len(key) == 1 and kinds[key[0]] in INTEGERS:
            return Digests(of(list(columns)), f"source.{self.quote(columns[key[0]])}", is_key=True)
        return Digests(of(list(columns)), of(key or list(columns)))

    def rows(self, sql: str) -> list[dict[str, Any]]:
        return [row for batch in self.batches(sql) for row in batch.to_pylist()]

    def integers(self, sql: str, width: int) -> Iterator[pa.RecordBatch]:
        for batch in self.batches(sql):
            yield pa.record_batch(
                {f"c{n}": each.cast(pa.int64()) for n, each in enumerate(batch.columns)}
            )

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        begin = self.begin(REPEATABLE, "savepoint unlocked")
        with self.kept_open(), self._transaction(begin) as cursor:
            self._snapshot = Snapshot(cursor, partial(_unlock, self.conn_id, cursor))
            try:
                yield
            finally:
                is_broken, self._snapshot = self._snapshot.is_in_use, None
            if is_broken:
                raise _Abandoned

    @contextmanager
    def row_security(self, may_hide_rows: object) -> Iterator[None]:
        self._security = _security(may_hide_rows)
        try:
            yield
        finally:
            self._security = ()

    def cursor_kind(self, origin: Any, name: str) -> CursorKind:
        ((_, kind, _),) = self._describe(self.select(origin, self.column(name)))
        if kind in ("date", "timestamp", "timestamptz"):
            return "time"
        if kind not in ("int2", "int4", "int8", "numeric", "float8"):
            raise not_a_cursor(name)
        return "number"

    def stream(self, sql: str, options: "Options") -> Stream:
        columns, selected, with_text = [], [], set()
        settings = _security(options.row_security)
        for position, (name, kind, size) in enumerate(self._describe(sql, settings)):
            natural, how = TYPES.get(kind, (pa.string(), "{}::text"))
            if kind == "numeric":
                natural = exact.decimal(*size)
            column, value = (
                exact.Column(name, natural).as_declared(options),
                f"source.{self.quote(name)}",
            )
            columns.append(column)
            if column.type == pa.null():
                selected.append("null::bool")
            elif column.type != natural:
                selected.append(f"({how.format(value)})::text")
            elif pa.types.is_temporal(natural):
                fits = f"{value} >= '0001-01-01' and {value} < '10000-01-01'"
                fits = f"{value} < '24:00'" if kind == "time" else fits
                selected += [f"case when {fits} then {value} end"]
                selected += [f"case when not ({fits}) then {value}::text end"]
                with_text.add(position)
            else:
                selected.append(how.format(value))
        listed = ", ".join(f"{each} as c{number}" for number, each in enumerate(selected))

        def arrays() -> Iterator[list[pa.Array]]:
            for batch in self.batches(f"select {listed} from ({sql}\n) as source", settings):
                given = iter(batch.columns)
                yield [
                    _joined(next(given), next(given)) if position in with_text else next(given)
                    for position in range(len(columns))
                ]

        return exact.stream(columns, arrays(), options)

    def _describe(
        self, sql: str, settings: Sequence[str] = ()
    ) -> list[tuple[str, str, tuple[int | None, int | None]]]:
        """Each column's name, type and size. A domain shows as the type beneath it."""
        with self.session() as connection, self.explained():
            connection.execute(self.begin(READ_ONLY, *settings))
            found = connection.execute(f"select * from ({sql}\n) as source limit 0").description
            kinds = dict(
                connection.execute(
                    "select oid, case when typcategory = 'A' then 'array' "
                    "when typnamespace = 'pg_catalog'::regnamespace then typname end "
                    "from pg_type where oid = any(%s)",
                    [[column.type_code for column in found]],
                ).fetchall()
            )
        distinct_names(found)
        return [(c.name, kinds[c.type_code], (c.precision, c.scale)) for c in found]

    def batches(
        self, sql: str, settings: Sequence[str] = (), *, is_apart: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """In the snapshot, if there is one."""
        snapshot = None if is_apart else self._snapshot
        opened = snapshot.query() if snapshot else self._transaction(self.begin())
        with self.giving_way() as watch, self._explained_stream(), opened as cursor:
            watch.check()
            for setting in settings or self._security:
                cursor.executescript(setting)
            cursor.execute(sql)
            for batch in cursor.fetch_record_batch():
                watch.check()
                yield batch

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Any]:
        from adbc_driver_postgresql import dbapi

        with self._explained_stream():
            connection = (
                self._idle.pop() if self._idle else dbapi.connect(self.conninfo, autocommit=True)
            )
        with suppress(_Abandoned), ExitStack() as held:
            held.callback(connection.close)
            with connection.cursor() as cursor:
                with self.giving_way():
                    # Its own transaction would begin only with the query, and so without the settings.
                    with self._explained_stream():
                        cursor.executescript(f"begin; {begin}")
                    yield cursor
                with self._explained_stream():
                    cursor.executescript("rollback")
            if self._kept:  # connecting reads all of the server's types
                self._idle.append(connection)
                self._kept.callback(self._idle.clear)
                self._kept.push(held.pop_all())

    @contextmanager
    def _explained_stream(self) -> Iterator[None]:
        from adbc_driver_postgresql import dbapi

        try:
            with self.explained():
                yield
        except (dbapi.Error, OSError, pa.ArrowException) as error:
            if self._watch:
                self._watch.check()
            cause = str(error).partition("Query was:")[0].strip()
            raise EltError(f"{self.conn_id} stopped sending rows: {cause}") from None


class _Abandoned(Exception):
    """Its connection is closed at once. A rollback would first fetch all rows that are left."""


def _unlock(conn_id: str, cursor: Any) -> None:
    cursor.execute(postgres_locks.REPLACED_TABLES)
    if replaced := [name for (name,) in cursor.fetchall()]:
        raise Interrupted(
            f"On {conn_id}, {replaced[0]} was emptied, rewritten or replaced during the read."
        )
    cursor.executescript("rollback to unlocked")


def _security(may_hide_rows: object) -> list[str]:
    """With that off, a policy that would hide rows is an error, as it is for pg_dump."""
    return [] if may_hide_rows else ["set local row_security = off"]


class _ClosedWithItsConnection(psycopg.ServerCursor[Any]):
    def __del__(self, *_: Any) -> None:
        """After an error there is nothing left to close, and so nothing to warn of."""


def _joined(values: pa.Array, as_text: pa.Array) -> pa.Array:
    """Times, and as text those that Arrow cannot hold. With any such, all become text."""
    if as_text.null_count == len(as_text):
        return values
    return pc.coalesce(as_text, values.cast(pa.string()))


SERVER = Postgres
