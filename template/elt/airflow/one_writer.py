"""A middleware for the API server of `elt dev`."""

import asyncio
from typing import Any


class OneWriter:
    """Requests that may write take turns, or the API server deadlocks with itself on SQLite.

    Airflow writes its audit log on the event loop, so the loop stops while it waits for SQLite's
    write lock. A request that has that lock needs the loop to get to its commit.
    """

    def __init__(self, app: Any) -> None:
        self.app, self.turn = app, asyncio.Lock()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope.get("method") in ("POST", "PUT", "PATCH", "DELETE"):
            async with self.turn:
                await self.app(scope, receive, send)
        else:
            await self.app(scope, receive, send)
