"""Ends a read of ours when a statement of the source's application waits for it.

A migration waits for every reader of its table, and all later queries wait behind the migration.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from elt.errors import EltError, Interrupted

# Two looks take under a second, after which Postgres may end the application's side of a deadlock.
LOOK_SECONDS = 0.2


class Watch:
    """A thread with a connection of its own, which it opens only if the read lasts."""

    def __init__(
        self,
        conn_id: str,
        connect: Callable[[], Any],
        is_in_the_way: Callable[[Any], bool],
        end_read: Callable[[Any], object],
    ) -> None:
        self.conn_id, self._connect = conn_id, connect
        self._is_in_the_way, self._end_read = is_in_the_way, end_read
        self._is_over, self._deciding = threading.Event(), threading.Lock()
        self._has_given_way, self._failure = False, ""

    def __enter__(self) -> "Watch":
        threading.Thread(target=self._run, daemon=True).start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._deciding:
            self._is_over.set()
        if self._has_given_way and (kind is None or issubclass(kind, Exception)):
            self.check()

    def check(self) -> None:
        if self._has_given_way:
            raise Interrupted(
                f"A statement on {self.conn_id}, such as a migration, needed a table that was being read."
            ) from None
        if self._failure:
            raise EltError(
                f"A long read of {self.conn_id} needs one more connection, to see whether it holds "
                f"anyone up. Allow its user five at once. {self._failure}"
            )

    def _run(self) -> None:
        connection = None
        while not self._is_over.wait(LOOK_SECONDS):
            try:
                connection = connection or self._connect()
                self._failure = ""
                if self._is_in_the_way(connection):
                    with self._deciding:
                        self._has_given_way |= not self._is_over.is_set()
                    if self._has_given_way:
                        self._end_read(connection)
            except Exception as error:  # each driver has its own classes
                self._failure = "" if connection else str(error)
                _close(connection)
                connection = None
        _close(connection)


def _close(connection: Any) -> None:
    with suppress(Exception):
        connection.close()
