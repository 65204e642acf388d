"""DuckDB: one file, which one process at a time may write."""

import glob
import math
import re
import shutil
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb

from elt.errors import Conflict, EltError, Refused, explaining_a_full_disk
from elt.migrations import ledger
from elt.project import connections, current_project, settings
from elt.project.connection_formats import Connection
from elt.project.waiting import with_retries
from elt.tables import names, schema
from elt.warehouse import copying
from elt.warehouse.contract import Result, Warehouse
from elt.warehouse.dialect import Dialect
from elt.warehouse.duckdb_publishing import DuckDBPublisher
from elt.warehouse.sessions import Load, Reader, StartAgain, Writer

EXPLAIN = re.compile(
    r"\A\s*explain\b(\s*\((analy[sz]e|format)[\w\s,]*\)|\s+analy[sz]e\b)?", re.IGNORECASE
)
COPY_SECONDS = 5  # how far the ledger's copy may lag behind a run of loads
ROWS_AT_ONCE = 2048  # however long they are
LONG_ROW_BYTES = 2**14  # such rows are streamed to DuckDB, and get all of `duckdb_memory`
GROUP_ROWS = 122_880  # DuckDB keeps the least and the greatest value of so many
SORTED_ROW_BYTES = 200  # sorting longer rows would not fit in a load's memory
_have_long_rows: set[str] = set()  # the checksums of files that have shown it
_kept: ContextVar[dict[Path, duckdb.DuckDBPyConnection] | None] = ContextVar("kept", default=None)

DIALECT = Dialect(
    types={
        schema.BOOLEAN: "BOOLEAN",
        schema.INTEGER: "BIGINT",
        schema.DOUBLE: "DOUBLE",
        schema.TEXT: "VARCHAR",
        schema.BINARY: "BLOB",
        schema.DATE: "DATE",
        schema.TIME: "TIME",
        schema.TIMESTAMP: "TIMESTAMP",
        schema.TIMESTAMPTZ: "TIMESTAMP WITH TIME ZONE",
        schema.JSON: "JSON",
    },
    decimal_type="DECIMAL({},{})".format,
    transactional_ddl=True,
    row_address="rowid",
)
quote, literal, raw = DIALECT.quote, DIALECT.literal, DIALECT.raw


class DuckDBSession(Writer):
    dialect = DIALECT

    def __init__(self, db: duckdb.DuckDBPyConnection) -> None:
        self.db = db
        self.capped: Load | None = None  # a load that has less memory than it may have

    def execute(self, sql: str) -> list[tuple[Any, ...]]:
        return self.db.execute(sql).fetchall()

    def describe(self, table: str) -> list[tuple[str, str]]:
        return self.execute(
            "select column_name, data_type from duckdb_columns() "
            f"where schema_name = {literal(settings.raw_schema())} "
            f"and table_name = {literal(table)} order by column_index"
        )

    @contextmanager
    def transaction(self, *, roll_back: bool = False) -> Iterator[None]:
        self.db.begin()
        yield  # after an error, closing the connection rolls back
        self.execute("rollback" if roll_back else "commit")

    def lock_tables(self) -> None:
        """The lock on the file already keeps all others out."""

    def stage(self, load: Load, plan: schema.Plan) -> str:
        """DuckDB reads the file where it is."""
        allowed = literal(settings.setting("duckdb_memory"))
        ((most,),) = self.execute(f"select parse_formatted_bytes({allowed})")
        rows = _rows_of(load.file.path)
        if _has_long_rows(load):
            rows = self._stage_long_rows(load, most)
        elif not plan.widen:
            # DuckDB keeps what it writes in memory up to its limit, for no gain in a load.
            enough = (400 + 6 * len(plan.types)) * 10**6
            self.execute(f"set memory_limit = '{min(enough, most)}B'")
            self.capped = load
        return _named(rows, load)

    def swap(self, load: Load, plan: schema.Plan, staged: str) -> None:
        table, partition = raw(load.ref.table), literal(load.ref.partition)
        self.execute(f"delete from {table} where {DIALECT.partition_column} = {partition}")
        if not load.file.rows:
            return
        copied = [quote(column) for column in plan.copy]
        columns = ", ".join([*copied, DIALECT.partition_column, DIALECT.loaded_at_column])
        values = ", ".join([*copied, partition, self.moment(load.loaded_at)])
        with self._blaming_the_file(load):
            ((rows,),) = self.execute(
                f"insert into {table} ({columns}) select {values} from {staged}"
            )
        load.check_staged(rows)

    def merge(self, load: Load, plan: schema.Plan, staged: str) -> None:
        with self._blaming_the_file(load):
            for statement in self.merging(load, plan, staged):
                ((rows,),) = self.execute(statement)
        load.check_staged(rows + load.file.count(names.DELETED))

    def staged_rows(
        self, load: Load, plan: schema.Plan, staged: str, columns: Sequence[str]
    ) -> str:
        values = {
            c: f"cast({quote(c)} as {DIALECT.sql_type(kind)})" for c, kind in plan.types.items()
        }
        values[DIALECT.partition_column] = literal(load.ref.partition)
        values[DIALECT.loaded_at_column] = self.moment(load.loaded_at)
        # A stream of long rows can be read only once, so keys come from the file itself.
        source = (
            staged
            if DIALECT.partition_column in columns
            else _named(_rows_of(load.file.path), load)
        )
        return f"select {', '.join(f'{values[c]} as {quote(c)}' for c in columns)} from {source}"

    def clustering(self, load: Load, plan: schema.Plan) -> str:
        """DuckDB skips each group of rows that cannot have a key. An index would slow loads severalfold."""
        is_due = load.file.rows > 2 * GROUP_ROWS and load.file.row_bytes < SORTED_ROW_BYTES
        first = plan.key[0]
        return (
            f" order by {quote(first)}" if is_due and not load.file.is_clustered_by(first) else ""
        )

    @contextmanager
    def _blaming_the_file(self, load: Load) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            load.file.check_whole()
            if isinstance(error, duckdb.OperationalError | duckdb.FatalException):
                raise
            raise Refused(
                f"DuckDB cannot take {load.ref.path}, so the table is unchanged: {error}. "
                "Mend the file at its source."
            ) from None

    def _stage_long_rows(self, load: Load, most: int) -> str:
        if (needed := min(load.file.total_bytes, ROWS_AT_ONCE * load.file.row_bytes) * 1.2) > most:
            raise Refused(
                f"Its rows are long, and DuckDB holds {ROWS_AT_ONCE:,} at once. The table is unchanged. Set "
                f"[elt] duckdb_memory to {math.ceil(needed / 10**9)}GB, or leave the long column out."
            )
        # The log would take two more copies of them. The commit is a checkpoint instead.
        self.execute("set auto_checkpoint_skip_wal_threshold = 1; set wal_autocheckpoint = '1B'")
        self.db.register(name := f"long_rows_{id(load)}", load.file.few_rows_at_a_time())
        return name


def _rows_of(file: Path) -> str:
    return f"read_parquet({literal(glob.escape(str(file)))}, hive_partitioning = false)"


def _named(rows: str, load: Load) -> str:
    return f"{rows} as file({', '.join(map(quote, load.file.types))})"


def _has_long_rows(load: Load) -> bool:
    return load.file.row_bytes > LONG_ROW_BYTES or load.ref.checksum in _have_long_rows


class DuckDB(Warehouse):
    dialect = DIALECT
    single_writer = is_one_file = True

    def __str__(self) -> str:
        return f"DuckDB at {self.path}"

    @property
    def path(self) -> Path:
        if not self.connection.host:
            raise Refused("The connection `warehouse` has no host. Set it to DuckDB's file.")
        return current_project().root / self.connection.host

    @classmethod
    def bundled(cls) -> Connection:
        return connections.embedded()["warehouse"]

    def dbt_environment(self) -> dict[str, str]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        return {
            "DBT_TARGET": "duckdb",
            "ELT_DUCKDB_PATH": str(self.path),
            "ELT_DUCKDB_MEMORY": settings.setting("duckdb_memory"),
        }

    @contextmanager
    def locked_for_dbt(self) -> Iterator[None]:
        with self.taking_turns():
            with self.write() as session:  # waits for the file. Then dbt's lock keeps loads out.
                self._copy_ledger(session)
            yield

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        """From its first use in the block. Each opening reads the whole catalogue, and each closing writes it."""
        before = _kept.set(kept := dict[Path, duckdb.DuckDBPyConnection]())
        try:
            yield
        finally:
            _kept.reset(before)
            for db in kept.values():
                db.close()

    def administer(self, *statements: str) -> None:
        with self.write() as session:
            for statement in statements:
                session.execute(statement)

    def wipe_free_space(self) -> None:
        """Only a new file has none. While the old one is open for reading, nobody writes it."""
        fresh = self.path.with_name(f".fresh-{self.path.name}")
        advice = (
            f"Wiping it takes room for a second copy, {self.path.stat().st_size / 2**20:,.0f} MiB"
        )
        with self.taking_turns(), explaining_a_full_disk(str(self.path), advice):
            self.administer("checkpoint")
            self._remove_files_like(fresh)
            try:
                with closing(self._open(read_only=True)) as db:
                    ((name,),) = db.execute("select current_database()").fetchall()
                    db.execute(f"attach {literal(fresh)} as _elt_fresh (read_write)")
                    db.execute(f"copy from database {quote(name)} to _elt_fresh")
                    # Detaching alone would pass over a failure to write.
                    db.execute("checkpoint _elt_fresh; detach _elt_fresh")
                    shutil.copymode(self.path, fresh)
                    fresh.replace(self.path)
            finally:
                self._remove_files_like(fresh)

    def _remove_files_like(self, file: Path) -> None:
        for left in file.parent.glob(f"{glob.escape(file.name)}*"):
            left.unlink()

    def relation_kinds(self, databases: Collection[str] = ()) -> dict[str, tuple[str, str]]:
        with closing(self._open(read_only=True)) as db:
            return dict(DuckDBPublisher(self, DuckDBSession(db)).relations())

    @contextmanager
    def publisher(self) -> Iterator[DuckDBPublisher]:
        with self.write() as session:
            yield DuckDBPublisher(self, session)

    def grants(self, role: str, schema: str) -> list[str]:
        raise Refused(
            "DuckDB has no roles: whoever can open its file reads all of it. For roles, choose another warehouse."
        )

    @contextmanager
    def query(self, sql: str) -> Iterator[Result]:
        with closing(self._open(read_only=True)) as db:
            try:
                # A read-only database still lets COPY write files, also under EXPLAIN ANALYZE.
                statements = db.extract_statements(EXPLAIN.sub("", sql))
                if [statement.type.name for statement in statements] != ["SELECT"]:
                    raise Refused("Give one query that only reads. To change data, use dbt.")
                db.execute("set timezone = 'UTC'; set lock_configuration = true")
                db.execute(sql)
                rows = chain.from_iterable(iter(lambda: db.fetchmany(10_000), []))
                yield [column[0] for column in db.description], rows
            except duckdb.Error as error:
                raise Refused(str(error)) from None

    def column_types(self, relation: str) -> list[str]:
        with self.read() as session:
            return [row[1] for row in session.execute(f"describe {relation}")]

    @contextmanager
    def rows(self, sql: str) -> Iterator[Any]:
        with closing(self._open(read_only=True)) as db:
            yield db.execute("set timezone = 'UTC'").sql(sql).to_arrow_reader(20_000)

    def unload(self, relation: str, file: Path, file_format: str) -> int:
        with closing(self._open(read_only=True)) as db:
            return copying.copy(db, f"from {relation}", file, file_format)

    @contextmanager
    def read(self) -> Iterator[Reader]:
        with closing(self._open(read_only=True)) as db:
            yield DuckDBSession(db)

    @contextmanager
    def read_ledger(self) -> Iterator[Reader]:
        """A writer keeps all readers out of the file, so each leaves them a copy of the ledger."""
        copy = self._ledger_copy
        try:
            session = DuckDBSession(
                self._open(read_only=True, seconds=1 if copy.exists() else None)
            )
        except Conflict:
            if not copy.exists():
                raise
            session = DuckDBSession(duckdb.connect())
            session.as_of = datetime.fromtimestamp(copy.stat().st_mtime, UTC)
            session.execute(
                f"create schema {settings.raw_schema()}; create table {raw(names.LEDGER)} as "
                f"from {_rows_of(copy)}"
            )
        with closing(session.db):
            yield session

    @contextmanager
    def write(self, table: str = "", partition: str = "") -> Iterator[Writer]:
        with closing(self._open()) as db:
            session = DuckDBSession(db)
            try:
                db.execute(f"create schema if not exists {settings.raw_schema()}")
                ledger.upgrade(session)
                copy = self._ledger_copy
                if not copy.exists() or time.time() - copy.stat().st_mtime > COPY_SECONDS:
                    self._copy_ledger(session)
                yield session
            except (duckdb.OperationalError, duckdb.FatalException) as error:
                cause = str(error).partition("\n")[0]
                if session.capped and re.search("Out of Memory|failed to (pin|allocate)", cause):
                    _have_long_rows.add(session.capped.ref.checksum)  # a few, or those in the table
                    raise StartAgain from None
                raise EltError(
                    f"{self} failed, and the table is unchanged: {cause}. "
                    "Check the free space on its disk, and [elt] duckdb_memory."
                ) from None

    @property
    def _ledger_copy(self) -> Path:
        return Path(f"{self.path}.{settings.raw_schema()}-ledger")

    def _copy_ledger(self, session: Writer) -> None:
        session.execute(
            f"copy {raw(names.LEDGER)} to {literal(self._ledger_copy)} (format parquet)"
        )

    def _open(
        self, *, read_only: bool = False, seconds: int | None = None
    ) -> duckdb.DuckDBPyConnection:
        if (kept := _kept.get()) is None:
            return self._open_file(read_only=read_only, seconds=seconds)
        if self.path not in kept:
            kept[self.path] = self._open_file(read_only=False, seconds=seconds)
        # An earlier load may have lowered it.
        return (
            kept[self.path]
            .cursor()
            .execute(f"set memory_limit = {literal(settings.setting('duckdb_memory'))}")
        )

    def _open_file(self, *, read_only: bool, seconds: int | None) -> duckdb.DuckDBPyConnection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # By default each process claims 80% of the machine's memory.
        config: dict[str, Any] = {"memory_limit": settings.setting("duckdb_memory")}
        if read_only and not self.path.exists():
            self._open().close()

        def connect() -> duckdb.DuckDBPyConnection:
            try:
                return duckdb.connect(str(self.path), read_only=read_only, config=config)
            except duckdb.IOException as error:
                if "Could not set lock" not in str(error):
                    raise EltError(f"Cannot open {self}: {error}") from None
                named = re.search(r"held in (.*?\(PID \d+\))", str(error))
            raise Conflict(
                f"{self} is locked by {named[1] if named else 'a process in another container'}. Close "
                "that program, or raise [elt] lock_wait_seconds in config/airflow.cfg."
            )

        return with_retries(connect, longest_pause=0.2, seconds=seconds)


WAREHOUSE = DuckDB
