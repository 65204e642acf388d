"""Postgres: models are built as drafts, and one transaction publishes them all.

An incremental model is not copied. dbt changes its rows in place, in that transaction, where the
models after it and their tests run too. It gets a draft only if dbt sets out to alter its table,
which would keep readers waiting.
"""

import re
from collections.abc import Callable
from tempfile import TemporaryFile
from typing import Any

from dbt_common.exceptions import DbtRuntimeError
from drafts import Drafts, cannot_keep
from postgres_swap import Swap, relations
from publisher import PASSED, NotPublished
from transaction import Transaction


class OnPostgres(Drafts):
    def prepare(self) -> None:
        self.in_place = {n.unique_id for n in self.models if self.goes_on_from_its_rows(n)}
        super().prepare()
        for node in self.models:
            if node.unique_id not in self.in_place:
                self.hide(node)
        # Two hooks that write to one table would wait for each other, from two connections.
        hooked = {n.unique_id for n in self.models if n.config.pre_hook or n.config.post_hook}
        self.held = self._with_descendants(self.in_place | hooked) if self.in_place else set()
        self.watched: re.Pattern[str] | None = None
        self.needs_draft = False
        self.transaction = Transaction(self.adapter, self._check)
        self.transaction.handle.autocommit = False
        self.execute("set transaction isolation level read committed")
        self.execute("set local idle_in_transaction_session_timeout = 0")

    def execute(self, sql: str) -> list[tuple[Any, ...]]:
        return self.transaction.execute(sql)

    def run(self, runner: Any, attempt: Callable[[], Any]) -> Any:
        node = runner.node
        if node.unique_id not in self.held:
            return super().run(runner, attempt)
        with self.transaction.joined():
            self.execute("savepoint model")
            if node.unique_id in self.in_place:
                name = rf"(?<![\w]){re.escape(node.alias)}(?![\w])"
                self.watched = re.compile(rf"(?is)(alter|drop|truncate)\s[^(]*?{name}")
            result = super().run(runner, attempt)
            self.watched = None
            if self.needs_draft:
                self.needs_draft = False
                self.execute("rollback to model")
                self._copy(node)
                result = attempt()
            stores_rows = getattr(node, "should_store_failures", False)
            if result.status != "success" and not (stores_rows and result.status in PASSED):
                self.execute("rollback to model")  # which also frees a test's locks
            self.execute("release model; discard temp")
            return result

    def publish(self) -> None:
        with self.transaction.joined():
            try:
                Swap(self.execute, list(self.drafts.values()), self.request["lock_seconds"]).run()
            except relations.CannotKeep as error:
                raise cannot_keep(*error.args) from None
            except relations.Blocked as error:
                raise NotPublished(str(error), is_final=False) from None
            self.remember()
        # While the commit waited for the disk, a reader could start whose snapshot is older than it.
        self.execute("set local synchronous_commit = off")
        self.transaction.handle.commit()
        self.transaction.handle.autocommit = True
        self.execute(f"update {self.record} set form = form")  # this waits for the disk, for both
        self.adapter.cache.clear()
        for statement in self.transaction.postponed:
            self.execute(self.with_live_names(statement))

    def discard(self) -> None:
        self.transaction.handle.close()
        super().discard()

    def remove_drafts(self) -> None:
        found = self.leftovers()
        for kind in {relation.type for relation in found}:
            names = ", ".join(str(relation) for relation in found if relation.type == kind)
            self.commit(f"drop {kind.replace('_', ' ')} if exists {names} cascade")

    def rescue(self, query: str, table: Any) -> Callable[[], object]:
        cursor, rows = self._cursor(), TemporaryFile()  # noqa: SIM115 (it ends with the process)
        cursor.copy_expert(f"copy ({query}) to stdout", rows)
        cursor.execute(f"select * from ({query}) as failed limit 0")
        names, types = zip(*(column[:2] for column in cursor.description), strict=True)
        cursor.execute(
            "select string_agg(format('%%I %%s', name, format_type(kind, -1)), ', ') "
            "from unnest(%s, %s::oid[]) as columns(name, kind)",
            [list(names), list(types)],
        )
        (columns,) = cursor.fetchone()
        if len(set(names)) < len(names):
            raise DbtRuntimeError("Two columns have one name.")

        def store() -> None:
            rows.seek(0)
            self._cursor().execute(
                f"drop table if exists {table}; create table {table} ({columns})"
            )
            self._cursor().copy_expert(f"copy {table} from stdin", rows)
            self.commit("select 1")

        return store

    def _cursor(self) -> Any:
        return self.adapter.connections.get_thread_connection().handle.cursor()

    def _check(self, statement: str) -> None:
        if self.watched and self.watched.match(statement):
            self.needs_draft = True
            raise DbtRuntimeError("This model needs a draft.")

    def _copy(self, node: Any) -> None:
        draft = self.hide(node)
        draft.is_copy = True
        Swap(self.execute, [draft], 0).copy_live()
        self.adapter.cache_added(draft.hidden.incorporate(type="table"))

    def _with_descendants(self, keys: set[str]) -> set[str]:
        found, children = set(), self.manifest.child_map
        while keys:
            found |= keys
            keys = {child for key in keys for child in children.get(key, ())} - found
        return found
