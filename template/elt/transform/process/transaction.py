"""One transaction that outlasts dbt's models. It takes the place of their connections, and ignores their commits."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import sqlparse
from dbt.adapters.contracts.connection import Connection, ConnectionState

COMMENTS = re.compile(r"(?s)(\s|--[^\n]*|/\*.*?\*/)*+")
CONTROL = re.compile(r"(?i)(begin|start|commit|end|rollback)( (transaction|work))?\s*;?\s*$")
# No transaction can hold these, so they wait for the commit.
OUTSIDE = re.compile(
    r"(?is)(vacuum|(force )?checkpoint)\b|(create|drop|reindex)\s[\w\s]{0,20}\bconcurrently\b"
)
MAY_MATTER = re.compile(
    r"(?i)\b(begin|start|commit|rollback|vacuum|checkpoint|concurrently|alter|drop|truncate)\b|(^|;)\s*end\b"
)


class Transaction:
    def __init__(self, adapter: Any, check: Callable[[str], None] = lambda statement: None) -> None:
        """`check` is shown each statement that alters, drops or truncates, and may raise."""
        self.connections, self.check = adapter.connections, check
        self.postponed: list[str] = []
        self._turn, self._holder = threading.RLock(), 0
        open_another = self.connections.open
        own = Connection(
            type=self.connections.TYPE, name="publish", credentials=adapter.config.credentials
        )
        self.handle = open_another(own).handle

        def open_or_join(connection: Any) -> Any:
            if self._holder != threading.get_ident():
                return open_another(connection)
            connection.handle, connection.state = _Shared(self), ConnectionState.OPEN
            return connection

        self.connections.open = open_or_join

    @contextmanager
    def joined(self) -> Iterator[None]:
        """In this block, dbt's statements on this thread are part of the transaction."""
        with self._turn:
            self._reconnect(threading.get_ident())
            try:
                yield
            finally:
                self._reconnect(0)

    def execute(self, sql: str) -> list[tuple[Any, ...]]:
        (cursor := self.handle.cursor()).execute(sql)
        return list(cursor.fetchall()) if cursor.description else []

    def within(self, sql: str) -> str:
        """The statements that may run in the transaction."""
        if not MAY_MATTER.search(sql):
            return sql
        kept = []
        for statement in sqlparse.split(sql):
            bare = COMMENTS.sub("", statement, count=1)
            if OUTSIDE.match(bare):
                self.postponed.append(bare)
            elif bare and not CONTROL.match(bare):
                self.check(bare)
                kept.append(statement)
        return "\n".join(kept)

    def _reconnect(self, holder: int) -> None:
        self.connections.release()
        self._holder = holder
        self.connections.set_connection_name()


class _Shared:
    """As both a connection and its cursor."""

    def __init__(self, transaction: Transaction, real: Any = None) -> None:
        self._transaction, self._real = transaction, real or transaction.handle

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def cursor(self) -> "_Shared":
        return _Shared(self._transaction, self._transaction.handle.cursor())

    def execute(self, sql: str, bindings: Any = None) -> Any:
        sql = sql if bindings else self._transaction.within(sql)
        return self._real.execute(sql, bindings) if sql else None

    def close(self) -> None:
        """The transaction goes on."""

    begin = commit = rollback = close
