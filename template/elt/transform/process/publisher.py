"""What each warehouse does so that readers see a build only once all of it has passed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from changes import Changes, relation_of
from dbt.context.providers import generate_runtime_model_context

PASSED = ("success", "pass", "warn", "no-op", "reused")
FAILED_ROWS = "failed_"  # how the names start of the tables that hold a test's failing rows
MOST_FAILED_ROWS = 1000
RECORD = "_elt_models"


class NotPublished(Exception):
    """Its message has the cause and the fix."""

    def __init__(self, message: str, *, is_final: bool = True) -> None:
        super().__init__(message)
        self.is_final = is_final


class Publisher(ABC):
    backslash_escapes = False

    def __init__(self, task: Any, adapter: Any, selected: Iterable[str], changes: Changes) -> None:
        self.changes, request = changes, changes.request
        self.task, self.adapter, self.manifest, self.request = task, adapter, task.manifest, request
        self.nodes = [self.manifest.nodes[key] for key in selected if key in self.manifest.nodes]
        self.models = [n for n in self.nodes if n.is_refable and not n.is_ephemeral_model]
        self.existing = {(schema, name) for schema, name in request["relations"]}
        self.draft_schema = f"{request['prefix']}elt_drafts"
        self.record = self.relation(f"{request['prefix']}raw", RECORD)
        self.forms: dict[str, str] = {}  # by model, what a cloud warehouse last made it from
        self.failed_rows: dict[str, str] = {}  # by test, the table that has them
        self.differences: list[dict[str, Any]] = []  # from the published marts, if that was asked
        self._rescued: dict[str, tuple[Any, Callable[[], object]]] = {}

    @abstractmethod
    def prepare(self) -> None:
        """From here on, what dbt builds is out of sight."""

    @abstractmethod
    def publish(self) -> None:
        """Also calls `remember`."""

    @abstractmethod
    def discard(self) -> None:
        """Removes all that has not been published."""

    @abstractmethod
    def rescue(self, query: str, table: Any) -> Callable[[], object]:
        """Returns what, after `discard`, leaves the query's rows in the table."""

    def run(self, runner: Any, attempt: Callable[[], Any]) -> Any:
        """Each model and each test passes through here."""
        result = attempt()
        self.changes.note(runner.node)
        if result.status == "fail" and runner.node.resource_type == "test":
            self._rescue_rows(runner)
        return result

    def execute(self, sql: str) -> list[tuple[Any, ...]]:
        return [tuple(row) for row in self.adapter.execute(sql, fetch=True)[1].rows]

    def commit(self, sql: str) -> None:
        """A statement in a transaction of its own."""
        self.adapter.execute(sql, auto_begin=True)
        self.settle()

    def settle(self) -> None:
        """Even a macro that only reads may have begun a transaction, which dbt would roll back."""
        if self.adapter.connections.get_thread_connection().transaction_open:
            self.adapter.commit_if_has_connection()

    def relation(self, schema: str, name: str) -> Any:
        credentials, quoting = self.task.config.credentials, self.task.config.quoting
        return self.adapter.Relation.create(
            credentials.database, schema, name, type="table", quote_policy=quoting
        )

    def macros(self, node: Any) -> dict[str, Any]:
        return generate_runtime_model_context(node, self.task.config, self.manifest)

    def literal(self, text: str) -> str:
        if self.backslash_escapes:
            return "'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n") + "'"
        return "'" + text.replace("'", "''") + "'"

    def create_schemas(self, relations: Iterable[Any]) -> None:
        self.task.create_schemas(self.adapter, {each.without_identifier() for each in relations})

    def remember(self) -> None:
        """Notes what has been published, in `raw._elt_models`."""
        if (self.record.schema, RECORD) not in self.existing:
            text = self.adapter.Column.translate_type("string")
            text = "varchar(1024)" if text.lower() == "text" else text
            columns = ", ".join(
                f"{name} {text}" for name in ("node", "relation", "form", "logic", "inputs")
            )
            self.execute(f"create table if not exists {self.record} ({columns})")
        rows = [
            (
                node.unique_id,
                relation_of(node),
                self.forms.get(node.unique_id, ""),
                *self.changes.to_record(node.unique_id),
            )
            for node in self.models
        ]
        if rows:
            names = ", ".join(self.literal(row[1]) for row in rows)
            values = ", ".join(f"({', '.join(map(self.literal, row))})" for row in rows)
            self.execute(f"delete from {self.record} where relation in ({names})")
            self.execute(f"insert into {self.record} values {values}")

    def store_failed_rows(self, passed: set[str]) -> None:
        """Those of a test that has passed since are dropped."""
        for node in self.nodes:
            table = self._table_for_rows(node)
            if node.unique_id in passed and (table.schema, table.identifier) in self.existing:
                self.commit(f"drop table if exists {table}")
        for key, (table, store) in self._rescued.items():
            store()
            self.failed_rows[key] = f"{table.schema}.{table.identifier}"

    def _table_for_rows(self, test: Any) -> Any:
        plain = "".join(each if each.isascii() and each.isalnum() else "_" for each in test.alias)
        name = f"{FAILED_ROWS}{plain.lower()}"
        return self.relation(self.draft_schema, name if len(name) < 60 else name[:27] + name[-32:])

    def _rescue_rows(self, runner: Any) -> None:
        test = runner.node
        is_stored = test.should_store_failures and test.config.store_failures_as != "view"
        table = self.relation(test.schema, test.alias) if is_stored else self._table_for_rows(test)
        limit = "" if is_stored else f"limit {MOST_FAILED_ROWS}"
        test.config.store_failures = True  # so that `not_null` selects whole rows
        forget_compilation(test)
        # A query with two columns of one name makes no table. The test has failed all the same.
        with suppress(Exception), self.adapter.connection_named("failed rows"):
            query = runner.compile(self.manifest).compiled_code
            query = f"select * from ({query}\n) as failed {limit}"
            self._rescued[test.unique_id] = table, self.rescue(query, table)


def forget_compilation(node: Any) -> None:
    node.extra_ctes, node.extra_ctes_injected = [], False
