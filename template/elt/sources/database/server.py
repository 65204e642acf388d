"""A source database: its SQL, from SQLAlchemy's dialects, and its rows, through any DB-API driver.

This class serves any database that has an Airflow provider. Postgres, MySQL and SQLite have their own.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import sqlalchemy as sa

from elt.errors import EltError, Interrupted, Option, Refused
from elt.project import connections, setup
from elt.project.connection_formats import Connection
from elt.sources.database.digests import MODULUS, Digests

if TYPE_CHECKING:
    import pyarrow as pa

    from elt.readers import Options

FETCH_ROWS = 5000
OWN_MODULES = {"postgres": "postgres", "mysql": "mysql", "mariadb": "mysql", "sqlite": "sqlite"}
MYSQL = ("mysql", "mariadb")
CursorKind = Literal["time", "number"]


@dataclass
class Stream:
    schema: "pa.Schema"
    batches: "Iterator[pa.RecordBatch]"


@dataclass(frozen=True)
class Identity:
    """How a database knows a table and its columns, whatever their names. Only Postgres tells."""

    id: str = ""
    numbers: dict[str, str] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)  # the columns that this user may not read


def server_for(conn_id: str) -> "Server":
    connection = connections.get(conn_id)
    module = OWN_MODULES.get(connection.conn_type)
    kind = import_module(f"elt.sources.database.{module}").SERVER if module else Server
    found: Server = kind(conn_id, connection)
    return found


class Server:
    has_typed_results: ClassVar[bool] = False  # whether a result says each column's exact type
    # None quotes only where the dialect sees a need. Oracle's lower-case names must stay bare.
    quotes_every_name: ClassVar[bool | None] = None

    def __init__(self, conn_id: str, connection: Connection) -> None:
        self.conn_id, self.connection = conn_id, connection
        self._kept: ExitStack | None = None
        self._connection: Any = None
        self._inspector: Any = None

    # What differs between drivers

    @cached_property
    def url(self) -> str:
        """It names SQLAlchemy's dialect. Connections come from `connect`."""
        return {"mssql": "mssql+pymssql://", "oracle": "oracle+oracledb://"}.get(
            self.connection.conn_type, ""
        )

    def connect(self) -> Any:
        return self._hook().get_conn()

    def cursor(self, connection: Any) -> Any:
        return connection.cursor()

    def engine(self) -> Any:
        return self._hook().get_sqlalchemy_engine()

    def is_bad_query(self, error: Exception) -> bool:
        return any(kind.__name__ == "ProgrammingError" for kind in type(error).__mro__)

    def is_interruption(self, error: Exception) -> bool:
        """Whether a migration or a lock has ended the query, so that a new one may pass."""
        return False

    def literal(self, value: Any) -> Any:
        return sa.literal(value)

    def stream(self, sql: str, options: "Options") -> Stream | None:
        """None where rows must come through Python."""
        return None

    def as_time(self, column: Any) -> Any:
        """What to compare with a time in UTC."""
        return column

    def cursor_kind(self, origin: Any, name: str) -> CursorKind | None:
        """None while the column has no values."""
        column = self.column(name)
        (greatest,) = self.one(self.select(origin, sa.func.max(column)))
        if greatest is None:
            return None
        if not isinstance(greatest, date | int | float | Decimal):
            raise not_a_cursor(name)
        return "time" if isinstance(greatest, date) else "number"

    def estimated_rows(self, schema: str | None, table: str) -> int | None:
        return None

    def identity(self, schema: str | None, table: str) -> Identity:
        return Identity()

    def table_named(self, schema: str | None, table_id: str) -> str:
        """The present name of the table with that id, if the schema has it."""
        return ""

    def granted_columns(self, schema: str | None, table: str) -> dict[str, tuple[str, bool]]:
        """Where a grant on some columns hides the catalogue: each one's comment, and if it is of the key."""
        return {}

    def digests(
        self,
        origin: Any,
        columns: Mapping[str, str],
        key: Sequence[str],
        salt: str,
        *,
        is_plain: bool,
    ) -> Digests | None:
        """`columns` gives the source's name for each of ours. With `is_plain`, the key may be the key digest."""
        return None

    def divided(self, number: str, by: int) -> str:
        return f"({number} / {by})"

    def total(self, row_digests: str) -> str:
        return f"cast(sum({row_digests}) % {MODULUS} as bigint)"

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """In this block, all rows are read as they were at one moment. No lock outlasts its query."""
        yield

    @contextmanager
    def row_security(self, may_hide_rows: object) -> Iterator[None]:
        """Whether the server's policies may hide rows from the queries in this block."""
        yield

    @contextmanager
    def reading(self, sql: str) -> Iterator[Any]:
        """The connection on which to run this query."""
        with self.session() as connection, self.explained():
            yield connection

    def period_of(self, name: str, every: str) -> Any:
        """None where the database has no common way to spell it."""
        return None

    def partitions(self, schema: str) -> set[str]:
        """The tables that are only parts of another."""
        return set()

    def periods(self, origin: Any, name: str, every: str) -> list[str]:
        parts = ["year", "month", "day"][: 3 if every == "day" else 2]
        fields = [sa.extract(part, self.column(name)).label(f"in_{part}") for part in parts]
        rows = self.records(self.select(origin, *fields, distinct=True))
        found = (list(row.values()) for row in rows)
        return ["-".join(f"{int(n):02}" for n in row) if row[0] else "" for row in found]

    # SQL

    @cached_property
    def dialect(self) -> Any:
        # With named parameters, a % in the SQL stays as it is.
        kind = sa.make_url(self.url).get_dialect() if self.url else sa.engine.default.DefaultDialect
        return kind(paramstyle="named")  # type: ignore[call-arg]

    def table(self, schema: str | None, name: str) -> Any:
        return sa.table(self._name(name), schema=schema and self._name(schema)).alias("source")

    def subquery(self, query: str) -> Any:
        # The line break ends a comment, and the backslash keeps `:x` from being a parameter.
        escaped = re.sub(r"(?<![:\w]):(?=\w)", r"\\:", query)
        return sa.text(f"{escaped}\n").columns().subquery("source")

    def column(self, name: str, *, as_null: bool = False) -> Any:
        if as_null:
            return sa.null().label(self._name(name))
        # Qualified, because SQLite takes an unknown quoted name for a string.
        return sa.literal_column(f"source.{self.quote(name)}")

    def computed(self, sql: str, name: str) -> Any:
        return sa.literal_column(sql).label(self._name(name))

    def constant(self, text: str, name: str) -> Any:
        return self.literal(text).label(self._name(name))

    def quote(self, name: str) -> str:
        return str(self.dialect.identifier_preparer.quote(self._name(name)))

    def within(self, name: str, start: datetime, end: datetime) -> Any:
        column = self.as_time(self.column(name))
        return sa.and_(column >= self.literal(start.date()), column < self.literal(end.date()))

    def select(
        self,
        origin: Any,
        *columns: Any,
        where: Sequence[Any] = (),
        order_by: Sequence[Any] = (),
        limit: int | None = None,
        offset: int | None = None,
        distinct: bool = False,
    ) -> str:
        query = sa.select(*columns or [sa.text("*")]).select_from(origin).where(*where)
        query = query.order_by(*order_by).limit(limit).offset(offset)
        query = query.distinct() if distinct else query
        return str(query.compile(dialect=self.dialect, compile_kwargs={"literal_binds": True}))

    # Rows

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each driver has its own classes
            original = getattr(error, "orig", error)
            cause = str(original).partition("\n")[0]
            if self.is_interruption(original):
                raise Interrupted(
                    f"Other work on {self.conn_id}, such as a migration, ended the read: {cause}."
                ) from None
            if not self.is_bad_query(original):
                raise
            fix: list[Any] = ["Correct it."]
            if "row-level security" in cause:
                fix = [
                    "Give its user BYPASSRLS, or for a view, its owner. Or if only those rows are meant, give the option "
                ]
                fix += [Option("row_security", True), "."]
            elif "denied" in cause:
                fix = ["Grant its user the right to read that."]
            raise Refused(f"{self.conn_id} refused the query: {cause}. ", *fix) from None

    def connected(self) -> Any:
        try:
            return self.connect()
        except EltError:
            raise
        except Exception as error:
            advice = setup.localhost_advice(self.connection.host) or "Check the connection."
            raise EltError(f"Cannot reach {self.conn_id}: {error}. {advice}") from None

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        """In this block, queries share a connection."""
        if self._kept:
            yield
            return
        with ExitStack() as self._kept:
            try:
                yield
            finally:
                self._forget_connection()
                self._kept = self._inspector = None

    @contextmanager
    def inspector(self) -> Iterator[Any]:
        """SQLAlchemy's view of the catalogue. While the connection is kept, so is this."""
        with self.kept_open():
            if not self._inspector and self._kept:
                self._kept.callback((engine := self.engine()).dispose)
                self._inspector = sa.inspect(engine)
            yield self._inspector

    @contextmanager
    def session(self) -> Iterator[Any]:
        """One that an error or an unfinished read has left in doubt is not used again."""
        connection, self._connection = self._connection or self.connected(), None
        try:
            yield connection
            if self._kept and not self._connection:
                connection.rollback()
                connection, self._connection = None, connection
        finally:
            if connection:
                connection.close()

    def _forget_connection(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def integers(self, sql: str, width: int) -> "Iterator[pa.RecordBatch]":
        """For a query whose columns are all of 64 bits."""
        import pyarrow as pa

        with self.reading(sql) as connection:
            (cursor := self.cursor(connection)).execute(sql)
            while rows := cursor.fetchmany(10 * FETCH_ROWS):
                columns = [pa.array(each, pa.int64()) for each in zip(*rows, strict=True)]
                yield pa.record_batch(columns, [f"c{number}" for number in range(width)])

    def records(self, sql: str, names: list[str] | None = None) -> Iterator[dict[str, Any]]:
        """`names` is filled with those of the columns."""
        names = [] if names is None else names
        with self.reading(sql) as connection:
            cursor = self.cursor(connection)
            cursor.execute(sql)
            rows = cursor.fetchmany(FETCH_ROWS)
            names[:] = distinct_names(cursor.description)
            while rows:
                # The connection may have asked for rows as dicts.
                values = (row.values() if isinstance(row, dict) else row for row in rows)
                yield from (dict(zip(names, row, strict=True)) for row in values)
                rows = cursor.fetchmany(FETCH_ROWS)
            cursor.close()

    def rows(self, sql: str) -> list[dict[str, Any]]:
        """Of a small result, in the snapshot."""
        return list(self.records(sql))

    def one(self, sql: str) -> list[Any]:
        (row,) = self.records(sql)
        return list(row.values())

    def column_names(self, sql: str) -> list[str]:
        names: list[str] = []
        list(self.records(self.select(self.subquery(sql), where=[sa.text("1 = 0")]), names))
        return names

    def _name(self, name: str) -> Any:
        return sa.quoted_name(name, self.quotes_every_name)

    def _hook(self) -> Any:
        from airflow.sdk import BaseHook
        from airflow.sdk.exceptions import AirflowException

        kind = self.connection.conn_type
        try:
            hook = BaseHook.get_connection(self.conn_id).get_hook()
        except AirflowException:
            raise Refused(
                f"The connection {self.conn_id} is of type {kind!r}, which has no driver here. "
                "Correct the type, or `uv add` that database's Airflow provider."
            ) from None
        if not hasattr(hook, "get_sqlalchemy_engine"):
            raise Refused(
                f"The connection {self.conn_id} is of type {kind!r}, which does not speak SQL. Read an API "
                "with `elt new --from api:…`, and anything else with `elt new --from python`."
            )
        return hook


class OwnServer(Server):
    """One whose driver the project brings."""

    quotes_every_name = True

    def engine(self) -> Any:
        return sa.create_engine(
            self.url, creator=self.connected, poolclass=sa.QueuePool, pool_pre_ping=True
        )

    def period_of(self, name: str, every: str) -> Any:
        """Through text, so that a text column with ISO dates does too."""
        text = sa.cast(self.as_time(self.column(name)), sa.CHAR(32))
        return sa.func.substr(text, 1, len("2024-03-01" if every == "day" else "2024-03"))


@dataclass
class Snapshot:
    """A transaction whose queries each end by going back to a savepoint, which frees their locks."""

    connection: Any
    unlock: Callable[[], object]
    is_in_use: bool = False  # it stays so after a query that has failed, or was not read to its end

    @contextmanager
    def query(self) -> Iterator[Any]:
        if self.is_in_use:
            raise Interrupted("A failed query has ended the snapshot of the source.")
        self.is_in_use = True
        yield self.connection
        self.unlock()
        self.is_in_use = False


def distinct_names(description: Sequence[Sequence[Any]]) -> list[str]:
    names = [column[0] for column in description]
    if len(set(names)) < len(names):
        raise Refused(f"The query repeats a name in {names}. Use `as`.")
    return names


def not_a_cursor(name: str) -> Refused:
    return Refused(
        f"The column {name!r} is neither a timestamp nor a number, so it cannot be the cursor. "
        "Name another, or convert it in a view or a query."
    )
