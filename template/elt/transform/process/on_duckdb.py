"""DuckDB: the whole build is one transaction. No other process can open the file meanwhile."""

import time
from collections.abc import Callable
from typing import Any

import duckdb
from drafts import cannot_keep
from publisher import Publisher
from transaction import Transaction

OURS = "database_name = current_database() and not internal"
# What dbt drops with a table: its name, its column, what tells it from others, and its statement.
ATTACHMENTS = f"""
select schema_name, table_name, null, 'the index ' || index_name, sql from duckdb_indexes()
where database_name = current_database() and not regexp_matches(index_name, '^[0-9a-f]{{32}}$')
union all select schema_name, name, column_name, 'the comment', comment from (
    select schema_name, table_name as name, null as column_name, comment from duckdb_tables() where {OURS}
    union all select schema_name, view_name, null, comment from duckdb_views() where {OURS}
    union all select schema_name, table_name, column_name, comment from duckdb_columns() where {OURS}
) where comment is not null
"""


class OnDuckDB(Publisher):
    def prepare(self) -> None:
        self.transaction = self._open()
        self.create_schemas([self.record])
        self.built = {(node.schema, node.alias) for node in self.models}
        self.attachments = [row for row in self.execute(ATTACHMENTS) if row[:2] in self.built]
        views = self.execute(f"select schema_name, view_name from duckdb_views() where {OURS}")
        known = {(node.schema, node.alias) for node in self.manifest.nodes.values()}
        self.others_views = [view for view in views if view not in known and not self._fault(view)]
        self.has_failed = self.is_open = False

    def run(self, runner: Any, attempt: Callable[[], Any]) -> Any:
        with self.transaction.joined():
            if self.has_failed:  # after an error, the transaction takes no statement
                return runner.on_skip()
            self._begin()
            result = super().run(runner, attempt)
            try:
                for (name,) in self.execute(
                    "select table_name from duckdb_tables() where temporary"
                ):
                    self.execute(f"drop table temp.{self.adapter.quote(name)}")
            except duckdb.Error:
                self.has_failed = True
            return result

    def execute(self, sql: str) -> list[tuple[Any, ...]]:
        return self.transaction.execute(sql)

    def publish(self) -> None:
        self._begin()
        for view in self.others_views:
            if fault := self._fault(view):
                raise cannot_keep(f"the view {'.'.join(view)}", fault)
        self._attach_again()
        self.remember()
        self.execute("commit")
        self.is_open = False
        for statement in self.transaction.postponed:
            self.execute(statement)

    def discard(self) -> None:
        if self.is_open:
            self.execute("rollback")

    def rescue(self, query: str, table: Any) -> Callable[[], object]:
        db = self.transaction.handle.cursor()
        rows = db.execute(query).to_arrow_table()

        def store() -> None:
            db.register("failed_rows", rows)
            db.execute(f"create schema if not exists {table.without_identifier()}")
            db.execute(f"create or replace table {table} as from failed_rows")

        return store

    def _begin(self) -> None:
        """Only now, so that it sees the schemas and all else that dbt has made at its start."""
        if not self.is_open:
            # dbt finds that a table is missing by asking for it.
            policy = "SYNTACTIC_ERRORS_DO_NOT_INVALIDATE"
            self.execute(f"set default_transaction_invalidation_policy = '{policy}'; begin")
            self.is_open = True

    def _open(self) -> Transaction:
        """Another program may have taken the file since `elt` found it free."""
        deadline = time.monotonic() + self.request["lock_seconds"]
        while True:
            try:
                return Transaction(self.adapter)
            except duckdb.IOException as error:
                if "Could not set lock" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.2)

    def _name(self, *parts: str | None) -> str:
        return ".".join('"' + part.replace('"', '""') + '"' for part in parts if part)

    def _fault(self, view: tuple[str, ...]) -> str:
        try:
            self.execute(f"describe select * from {self._name(*view)}")
        except duckdb.Error as error:
            return str(error).partition("\n")[0]
        return ""

    def _attach_again(self) -> None:
        if not self.attachments:
            return
        has = {row[:4] for row in self.execute(ATTACHMENTS)}
        columns = self.execute(
            f"select schema_name, table_name, column_name from duckdb_columns() where {OURS}"
        )
        views = self.execute(f"select schema_name, view_name from duckdb_views() where {OURS}")
        for schema, name, column, what, text in self.attachments:
            if (schema, name, column, what) in has or (
                column and (schema, name, column) not in columns
            ):
                continue
            kind = "column" if column else "view" if (schema, name) in views else "table"
            comment = (
                f"comment on {kind} {self._name(schema, name, column)} is {self.literal(text)}"
            )
            try:
                self.execute(comment if what == "the comment" else text)
            except duckdb.Error as error:
                raise cannot_keep(f"{what} on {schema}.{name}", str(error).split("\n")[0]) from None
