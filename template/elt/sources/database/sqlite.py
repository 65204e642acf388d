"""SQLite as a source. It runs in this process, and its values have no fixed types."""

import sqlite3
from datetime import date, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from elt.errors import Refused
from elt.project import current_project
from elt.sources.database.server import CursorKind, OwnServer, not_a_cursor


class SQLite(OwnServer):
    url = "sqlite://"

    def connect(self) -> Any:
        # A URI such as sqlite://data/crm.db has a part of the path in each field.
        given = "/".join(filter(None, [self.connection.host, self.connection.schema]))
        file = (
            current_project().root
            / Path(given.removeprefix("file:").partition("?")[0]).expanduser()
        )
        if not file.is_file():
            raise Refused(f"There is no file {file}. Correct the connection {self.conn_id}.")
        return sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True, timeout=60)

    def is_bad_query(self, error: Exception) -> bool:
        bad = ("SQLITE_ERROR", "SQLITE_READONLY", "SQLITE_NOTADB")
        return getattr(error, "sqlite_errorname", "") in bad or super().is_bad_query(error)

    def literal(self, value: Any) -> Any:
        if isinstance(value, bytes):
            return sa.literal_column(f"x'{value.hex()}'")
        if isinstance(value, datetime):
            return sa.literal(value.isoformat(" ", "milliseconds"))
        return sa.literal(value.isoformat() if isinstance(value, date) else value)

    def as_time(self, column: Any) -> Any:
        """Times are text here, in several spellings and maybe with an offset."""
        return sa.func.strftime("%Y-%m-%d %H:%M:%f", column)

    def cursor_kind(self, origin: Any, name: str) -> CursorKind | None:
        column = self.column(name)
        counts = [sa.func.max(column), sa.func.count(self.as_time(column))]
        greatest, times = self.one(self.select(origin, *counts))
        if isinstance(greatest, str | bytes) and not times:
            raise not_a_cursor(name)
        return None if greatest is None else "time" if isinstance(greatest, str) else "number"


SERVER = SQLite
