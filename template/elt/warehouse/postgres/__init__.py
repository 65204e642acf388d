"""Postgres: a file's table is partitioned by `_partition`, and a load swaps one partition.

Every lock and setting belongs to a transaction, so all this works behind a transaction pooler.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psycopg

from elt.project.connection_formats import Connection, check_security
from elt.warehouse.contract import BOUND_VIEWS, Result, Warehouse
from elt.warehouse.postgres import spelled, statistics, text_copy
from elt.warehouse.postgres.publishing import PostgresPublisher
from elt.warehouse.postgres.session import DIALECT, Database, PostgresSession, explained
from elt.warehouse.sessions import Reader, Writer

# The options that libpq has, each with its environment variable.
LIBPQ = {
    option.keyword.decode(): (option.envvar or b"").decode()
    for option in psycopg.pq.Conninfo.get_defaults()
}
IN_DBT_PROFILE = ("host", "port", "dbname", "user", "sslmode", "sslrootcert")


# Only a load imports it, since it brings Arrow. A project that lacks it is told before that.
if not find_spec("pgpq"):
    raise ImportError("No module named 'pgpq'")


class Postgres(Warehouse):
    dialect = DIALECT
    bound_views = BOUND_VIEWS
    single_writer = False
    _holder: PostgresSession | None = None  # of the lock for dbt
    # `information_schema` lacks materialized views, and all that this role may not read.
    all_relations = (
        "select nspname, relname, case relkind when 'v' then 'VIEW' when 'm' then 'MATERIALIZED VIEW' else 'TABLE' end "
        "from pg_class join pg_namespace on pg_namespace.oid = relnamespace "
        "where relkind in ('r', 'p', 'v', 'm', 'f') and not relispartition and nspname <> 'pg_catalog'"
    )

    def __str__(self) -> str:
        return "Postgres at {host}:{port}/{dbname}".format_map(self._options())

    @classmethod
    def bundled(cls) -> Connection:
        password = os.environ["ELT_WAREHOUSE_PASSWORD"]
        return Connection("postgres", "postgres", 5432, "warehouse", "warehouse", password)

    def dbt_environment(self) -> dict[str, str]:
        options = self._options()
        return {
            "DBT_TARGET": "postgres",
            # dbt keeps variables with this prefix out of its logs.
            "DBT_ENV_SECRET_WAREHOUSE_PASSWORD": self.connection.password or "",
            **{f"ELT_POSTGRES_{key.upper()}": options.pop(key, "") for key in IN_DBT_PROFILE},
            **{LIBPQ[key]: value for key, value in options.items() if LIBPQ[key]},
        }

    @contextmanager
    def locked_for_dbt(self) -> Iterator[None]:
        with self._connect() as db:
            session = PostgresSession(db, str(self))
            with session.outermost_transaction():
                session.lock_tables()
                self._holder = session
                try:
                    yield
                finally:
                    self._holder = None

    def check_is_locked(self) -> None:
        if self._holder:
            self._holder.execute("select 1")

    @contextmanager
    def publisher(self) -> Iterator[PostgresPublisher]:
        with self._connect() as db:
            yield PostgresPublisher(self, PostgresSession(db, str(self)))

    def administer(self, *statements: str) -> None:
        with (
            self._connect() as db,
            (session := PostgresSession(db, str(self))).outermost_transaction(),
        ):
            for statement in statements:
                session.execute(statement)

    def shown(self, sql: str) -> AbstractContextManager[Result]:
        return self.query(sql, spelled.use)

    @contextmanager
    def query(self, sql: str, adapt: Callable[[Database], object] = id) -> Iterator[Result]:
        with self._connect() as db, db.transaction(force_rollback=True):
            adapt(db)
            db.execute("set transaction read only; set local timezone = 'UTC'")
            # Neither way takes a second statement, which could end the read-only transaction.
            if sql.lower().split()[:1] in (["explain"], ["show"]):
                cursor = db.execute(sql, binary=True)
            else:
                cursor = db.cursor("result").execute(sql)
            with cursor:
                yield [column.name for column in cursor.description or ()], iter(cursor)

    def column_types(self, relation: str) -> list[str]:
        own = (
            f"attrelid = {DIALECT.literal(relation)}::regclass and attnum > 0 and not attisdropped"
        )
        with self.read() as session:
            query = f"select format_type(atttypid, atttypmod) from pg_attribute where {own} order by attnum"
            return [kind for (kind,) in session.execute(query)]

    @contextmanager
    def rows(self, sql: str) -> Iterator[Any]:
        from elt.sources.database import Rows  # it reads in bulk, and keeps each digit

        yield Rows("warehouse", sql)

    def unload(self, relation: str, file: Path, file_format: str) -> int | None:
        if file_format == "parquet":
            return None
        names = map(DIALECT.exact, self.column_names(relation))
        columns = dict(zip(names, self.column_types(relation), strict=True))
        with self._connect() as db:
            return text_copy.to_file(db, relation, columns, file, file_format)

    @contextmanager
    def read(self) -> Iterator[Reader]:
        with (
            self._connect() as db,
            (session := PostgresSession(db, str(self))).outermost_transaction(),
        ):
            session.execute("set transaction read only")
            yield session

    @contextmanager
    def write(self, table: str = "", partition: str = "") -> Iterator[Writer]:
        with self._connect() as db:
            session = PostgresSession(db, str(self))
            with session.outermost_transaction():
                session.prepare()
            with session.outermost_transaction():
                session.lock_partition(table, partition)
                yield session
                changed = [DIALECT.raw(table)] if table and session.has_changed_rows else []
                # Statistics hold values, so a command that works on the whole table always renews them.
                outdated = statistics.outdated(session.execute, changed, always=not partition)
            with suppress(psycopg.Error):  # the load has committed, and the next one tries again
                statistics.refresh(session.execute, outdated)

    @contextmanager
    def temporary_database(self, name: str) -> Iterator[None]:
        with self._connect() as db:
            db.execute(f"create database {name}")
        try:
            yield
        finally:
            with self._connect() as db:
                db.execute(f"drop database {name} with (force)")

    def _options(self) -> dict[str, str]:
        given = self.connection
        check_security("warehouse", given, LIBPQ)
        return {
            "sslmode": os.environ.get("PGSSLMODE", "prefer"),
            **{
                key: str(value)
                for key, value in given.extra.items()
                if key in LIBPQ and value != ""
            },
            "host": given.host or "localhost",
            "port": str(given.port or 5432),
            "dbname": given.schema or "postgres",
            "user": given.login or "postgres",
        }

    @contextmanager
    def _connect(self) -> Iterator[Database]:
        options = {"connect_timeout": "10", "application_name": "elt", **self._options()}
        options |= {"password": self.connection.password} if self.connection.password else {}
        address = psycopg.conninfo.make_conninfo(**options | {"client_encoding": "utf8"})
        with (
            explained(str(self)),
            psycopg.connect(address, autocommit=True, prepare_threshold=None) as db,
        ):
            yield db


WAREHOUSE = Postgres
