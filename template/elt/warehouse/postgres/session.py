"""A load into Postgres. The file is copied into a table of its own, which blocks nobody. Only the
swap at the end takes turns with other loads and with dbt.

A file's table is partitioned. One that is merged into is a heap: a plain table, or else one default partition,
if it began as a partitioned table, which other people's views may read.
"""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg

from elt.errors import EltError, Refused
from elt.migrations import ledger
from elt.project import settings
from elt.tables import names, schema
from elt.warehouse.contract import would_lose
from elt.warehouse.dialect import Dialect
from elt.warehouse.postgres import keys, relations
from elt.warehouse.sessions import Load, Writer

log = logging.getLogger(__name__)

Database = psycopg.Connection[tuple[Any, ...]]
# Unless `lock_wait_seconds` is set: a load must be able to outwait a long dbt build.
QUEUE_SECONDS = 3600
# The keep-alives free the locks of a worker that vanished, within a minute.
SETTINGS = (
    "timezone = 'UTC'",
    "datestyle = 'ISO'",
    "standard_conforming_strings = on",
    "idle_in_transaction_session_timeout = 0",
    "tcp_keepalives_idle = 20",
    "tcp_keepalives_interval = 10",
    "tcp_keepalives_count = 3",
)

DIALECT = Dialect(
    types={
        schema.BOOLEAN: "boolean",
        schema.INTEGER: "bigint",
        schema.DOUBLE: "double precision",
        schema.TEXT: "text",
        schema.BINARY: "bytea",
        schema.DATE: "date",
        schema.TIME: "time without time zone",
        schema.TIMESTAMP: "timestamp without time zone",
        schema.TIMESTAMPTZ: "timestamp with time zone",
        schema.JSON: "jsonb",
    },
    decimal_type="numeric({},{})".format,
    transactional_ddl=True,
    row_address="ctid",
)
quote, literal, raw = DIALECT.quote, DIALECT.literal, DIALECT.raw


@contextmanager
def explained(server: str) -> Iterator[None]:
    try:
        yield
    except (psycopg.DataError, psycopg.errors.ProgramLimitExceeded) as error:
        if "row is too big" in str(error):
            raise Refused(
                "A row is wider than the 8,160 bytes that Postgres can store, and nothing changed. "
                "A number takes 8 of them, and a text up to 24. Split the columns over two tables, "
                "or nest some of them in one JSON column."
            ) from None
        raise Refused(f"{server} refused the data, and nothing changed: {error}") from None
    except relations.Blocked as error:
        raise EltError(str(error)) from None
    except psycopg.errors.LockNotAvailable:
        raise EltError(
            f"A transaction in {server} has kept its lock for too long. Find it in "
            "pg_stat_activity and end it, or raise [elt] lock_wait_seconds in config/airflow.cfg."
        ) from None
    except psycopg.errors.DiskFull:
        raise EltError(f"{server} has a full disk, and nothing changed. Make room there.") from None
    except psycopg.OperationalError as error:
        raise EltError(f"{server}: {error}. Check the connection `warehouse`.") from None
    except psycopg.Error as error:
        raise Refused(f"{server}: {error}") from None


class PostgresSession(Writer):
    dialect = DIALECT

    def __init__(self, db: Database, server: str) -> None:
        self.db, self.server = db, server
        self.partitions_schema = f"{settings.raw_schema()}_partitions"
        self.lock_seconds = settings.number("lock_wait_seconds")
        self.has_changed_rows = False

    def execute(self, sql: str) -> list[tuple[Any, ...]]:
        cursor = self.db.execute(sql)
        return cursor.fetchall() if cursor.description else []

    def describe(self, table: str) -> list[tuple[str, str]]:
        return self.columns(raw(table))

    @contextmanager
    def outermost_transaction(self) -> Iterator[None]:
        with self.db.transaction():
            self.execute("set transaction isolation level read committed")
            self.execute("; ".join(f"set local {setting}" for setting in SETTINGS))
            self._wait_at_most(self.lock_seconds)
            yield

    @contextmanager
    def transaction(self, *, roll_back: bool = False) -> Iterator[None]:
        """A savepoint: the session's own transaction holds the partition's lock."""
        with explained(self.server), self.db.transaction(force_rollback=roll_back):
            yield

    def prepare(self) -> None:
        # `if not exists` alone fails when two loads both get there first.
        self._lock(("ledger",), "another load, which is making the ledger")
        for name in (settings.raw_schema(), self.partitions_schema):
            # Asking first spares a role that may not create schemas.
            if self.execute(f"select to_regnamespace('{name}')") == [(None,)]:
                self.execute(f"create schema {name}")
        if ledger.upgrade(self):
            self.execute(
                f"create index if not exists {names.LEDGER}_table_name__partition_idx "
                f"on {raw(names.LEDGER)} (table_name, {DIALECT.partition_column})"
            )

    def lock_partition(self, table: str, partition: str) -> None:
        self._lock((table, partition), f"another load of raw.{table} {partition}")

    def lock_tables(self) -> None:
        self._lock((), "a dbt build or another load")

    def stage(self, load: Load, plan: schema.Plan) -> str:
        if plan.key and (load.has_new_keys or not load.file.rows):
            return ""  # `merge` copies it straight into the table
        ref, column = load.ref, DIALECT.partition_column
        name = f"{ref.table[:9]}_{os.urandom(6).hex()}_{_suffix(ref.partition)}"
        staged, partition = f"{self.partitions_schema}.{quote(name)}", literal(ref.partition)
        kind = "unlogged table" if plan.key else "table"
        self.execute(f"create {kind} {staged} ({self.definitions(plan.types)})")
        # With the check in place, attaching needs no scan.
        self.execute(
            f"alter table {staged} alter {column} set default {partition}, "
            f"alter {DIALECT.loaded_at_column} set default {literal(load.loaded_at)}, "
            f"add check ({column} is not null and {column} = {partition})"
        )
        self._copy(staged, load, plan, is_new=True)
        only_key = f" ({', '.join(map(quote, plan.key))})" if plan.key else ""
        self.execute(f"analyze {staged}{only_key}")
        return staged

    def evolve(self, table: str, plan: schema.Plan) -> None:
        if plan.create:
            layout = "" if plan.key else f"partition by list ({DIALECT.partition_column})"
            self.execute(f"create table {raw(table)} ({self.definitions(plan.types)}) {layout}")
        elif plan.add or plan.widen or plan.retype:
            changed = plan.widen + plan.retype
            try:  # Postgres will not change the type of a column that a view uses
                views = relations.views_over(self.execute, [raw(table)], changed) if changed else {}
                self._lock_out_readers([raw(table), *self._partitions(table)], list(views.values()))
                relations.drop(self.execute, views)
                super().evolve(table, plan)
                for view in relations.in_order(views):
                    relations.create(self.execute, view)
            except relations.CannotKeep as error:
                raise Refused(
                    f"The type of {', '.join(changed)} in raw.{table} must change, but {error.what} "
                    f"cannot follow ({error.why}). Nothing changed. Drop that view, and run this again."
                ) from None
            except psycopg.errors.FeatureNotSupported as error:  # a policy or a trigger uses it
                raise would_lose(table, plan, str(error.diag.message_detail)) from None

    def swap(self, load: Load, plan: schema.Plan, staged: str) -> None:
        ref, table, partition = load.ref, raw(load.ref.table), literal(load.ref.partition)
        self._match(staged, table)
        if self._remove(ref.table, ref.partition):
            self.execute(
                f"alter table {table} attach partition {staged} for values in ({partition})"
            )
            return
        columns = ", ".join(quote(column) for column, _ in self.columns(table))
        self.execute(f"insert into {table} ({columns}) select {columns} from {staged}")
        self.execute(f"drop table {staged}")

    def prepare_merge(self, table: str, plan: schema.Plan, loads: list[Load]) -> None:
        self.has_changed_rows = True
        if not (heap := self._heap(table)):
            if plan.key:
                self._gather(table, f"table {raw(table)}")
        elif indexes := keys.in_the_way(self, heap, plan, loads):
            self._lock_out_readers([heap])
            self.execute(f"drop index {', '.join(indexes)}")

    def merge(self, load: Load, plan: schema.Plan, staged: str) -> int:
        if not staged:
            self._copy(raw(load.ref.table), load, plan, is_new=plan.create)
            return load.file.rows
        deleted, added = (self.db.execute(s).rowcount for s in self.merging(load, plan, staged))
        self.execute(f"drop table {staged}")
        return added - deleted

    def staged_rows(
        self, load: Load, plan: schema.Plan, staged: str, columns: Sequence[str]
    ) -> str:
        return f"select {', '.join(map(quote, columns))} from {staged}"

    def index_key(self, table: str, plan: schema.Plan) -> None:
        heap = self._heap(table)
        if keys.make(self, self.db, heap, plan):
            self.execute(f"analyze {raw(table)}")

    def merge_log(self, table: str, plan: schema.Plan) -> None:
        key = ", ".join(map(quote, plan.key))
        latest = f"select distinct on ({key}) * from {raw(table)} order by {key}, {DIALECT.partition_column} desc, ctid desc"
        is_live = f"{names.DELETED} is null" if names.DELETED in plan.types else "true"
        if self._heap(table):
            super().merge_log(table, plan)
        else:
            self._gather(table, f"select * from ({latest}) as latest where {is_live}")
        self.index_key(table, plan)

    def clear(self, table: str, shard: str = "") -> None:
        self.has_changed_rows = True
        super().clear(table, shard)

    def drop(self, table: str) -> None:
        views = relations.views_over(self.execute, [raw(table)])
        self._lock_out_readers(
            [raw(table)], [v for v in views.values() if v.owner == self.db.info.user]
        )
        super().drop(table)

    def remove(self, table: str, partition: str) -> None:
        self._remove(table, partition)

    def _remove(self, table: str, partition: str) -> bool:
        """Dropping its table is faster than deleting its rows, but only while nobody reads. Returns whether it did."""
        self.has_changed_rows = True
        if not self._heap(table):
            own = self._partitions(table, _suffix(partition))
            if not own or relations.lock_if_unused(self.execute, [raw(table), *own]):
                for each in own:
                    self.execute(f"drop table {each}")
                return True
        super().remove(table, partition)
        return False

    def _heap(self, table: str) -> str:
        """The one table that has all the rows, if there is one."""
        found = self.execute(
            "select coalesce(partdefid, oid)::regclass::text from pg_class left join pg_partitioned_table "
            f"on partrelid = oid where oid = {literal(raw(table))}::regclass and partdefid is distinct from 0"
        )
        return str(found[0][0]) if found else ""

    def _gather(self, table: str, rows: str) -> None:
        """Puts a heap with these rows in the place of all partitions. Readers wait only for the last step."""
        name, old = f"{table[:9]}_{os.urandom(6).hex()}_all", self._partitions(table)
        heap = f"{self.partitions_schema}.{quote(name)}"
        self.execute(f"create table {heap} (like {raw(table)}); insert into {heap} {rows}")
        self._lock_out_readers([raw(table), *old])
        for each in old:
            self.execute(f"drop table {each}")
        self.execute(f"alter table {raw(table)} attach partition {heap} default")

    def _partitions(self, table: str, suffix: str = "") -> list[str]:
        found = self.execute(
            "select inhrelid::regclass::text from pg_inherits join pg_class on oid = inhrelid "
            f"where inhparent = {literal(raw(table))}::regclass and relname like '%{suffix}'"
        )
        return [name for (name,) in found]

    def _lock(self, parts: tuple[str, ...], holder: str) -> None:
        key = int(names.digest(repr((f"{settings.schema_prefix()}elt", *parts)), 15), 16)
        if self.execute(f"select pg_try_advisory_xact_lock({key})") == [(True,)]:
            return
        seconds = self.lock_seconds if settings.is_set("lock_wait_seconds") else QUEUE_SECONDS
        log.warning("Waiting up to %s s for %s.", seconds, holder)
        self._wait_at_most(seconds)
        self.execute(f"select pg_advisory_xact_lock({key})")
        self._wait_at_most(self.lock_seconds)

    def _lock_out_readers(
        self, tables: list[str], views: Sequence[relations.Relation] = ()
    ) -> None:
        relations.lock(self.execute, tables, views, self.lock_seconds, log.warning)

    def _wait_at_most(self, seconds: int) -> None:
        self.execute(f"set local lock_timeout = '{seconds}.001s'")  # 0 would mean for ever

    def columns(self, relation: str) -> list[tuple[str, str]]:
        return self.execute(
            "select attname, format_type(atttypid, atttypmod) from pg_attribute "
            f"where attrelid = to_regclass({literal(relation)}) "
            "and attnum > 0 and not attisdropped order by attnum"
        )

    def _match(self, staged: str, table: str) -> None:
        """Give the staged table what other loads have changed meanwhile."""
        have = dict(self.columns(staged))
        for column, kind in self.columns(table):
            name = quote(column)
            if column not in have:
                self.execute(f"alter table {staged} add {name} {kind}")
            elif have[column] != kind:
                # Through text, because a direct cast from double keeps only 15 digits.
                using = f"{name}::text::{kind}"
                self.execute(f"alter table {staged} alter {name} type {kind} using {using}")

    def _copy(self, target: str, load: Load, plan: schema.Plan, *, is_new: bool) -> None:
        """A staged table has the load's own values as its defaults."""
        from elt.warehouse.postgres import binary_copy

        if not (plan.copy and load.file.rows):
            self.execute(f"insert into {target} select from generate_series(1, {load.file.rows})")
            return
        own = dict(zip(DIALECT.own_columns, (load.ref.partition, load.loaded_at), strict=True))
        own = own if target == raw(load.ref.table) else {}
        types = {
            column: (plan.types | DIALECT.own_columns)[column] for column in (*plan.copy, *own)
        }
        options = "format binary, freeze" if is_new else "format binary"
        statement = f"copy {target} ({', '.join(map(quote, types))}) from stdin ({options})"
        with (cursor := self.db.cursor()).copy(statement) as copy:
            for part in binary_copy.stream(load.file.batches(plan.copy), types, list(own.values())):
                copy.write(part)
        load.check_staged(cursor.rowcount)


def _suffix(partition: str) -> str:
    """The end of the name of a partition's table."""
    return names.digest(partition, 12)
