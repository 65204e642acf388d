"""Rows from a table or a query behind an Airflow connection. Sources are only read, and streamed."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from elt import notices
from elt.errors import Refused
from elt.tables import partitions

if TYPE_CHECKING:  # they import SQLAlchemy, which a DAG's parse should not pay for
    from elt.readers import Options
    from elt.sources.database.catalogue import Described
    from elt.sources.database.server import Server


def periods(conn_id: str, query: str, *, date_column: str, every: str) -> list[str]:
    """The days or months in which the query has rows, for `load_periods(history=...)`."""
    return Rows(conn_id, query).periods(date_column, every)


class Rows:
    """For `lake.write`. With `date_column`, only the rows of one day or month, in UTC."""

    def __init__(
        self, conn_id: str, query: str, *, date_column: str | None = None, partition: str = ""
    ) -> None:
        self.conn_id, self.query = conn_id, query.strip().rstrip(";")
        self.column_names: list[str] = []  # known after reading, even if there are no rows
        self._cut = date_column and (date_column, *partitions.bounds(partition))
        if date_column:
            _warn_if_open(partition)

    def __str__(self) -> str:
        """Without the query, which may hold a secret."""
        return f"a query on {self.conn_id}"

    @cached_property
    def server(self) -> "Server":
        from elt.sources.database.server import server_for

        return server_for(self.conn_id)

    @property
    def origin(self) -> Any:
        """The table or the query, as SQLAlchemy's FROM clause. It is named `source`."""
        return self.server.subquery(self.query)

    def names(self) -> list[str]:
        return self.server.column_names(self.query)

    def declared_types(self) -> dict[str, str]:
        """What the catalogue says of the columns, where their values alone may not."""
        return {}

    def unreadable(self) -> list[str]:
        """The columns that `names` leaves out, because the user may not read them."""
        return []

    def find_copy(self, columns: list[str], of: list[str], shortest: int) -> tuple[str, str] | None:
        """Of the first rows: a column, and the one whose value it has in half of its filled rows."""
        import sqlalchemy as sa

        if not (columns and of):
            return None
        server = self.server
        some = server.subquery(
            server.select(self.origin, *map(server.column, (*columns, *of)), limit=1000)
        )
        text = {c: sa.func.lower(sa.cast(server.column(c), sa.CHAR(200))) for c in (*columns, *of)}
        for column in columns:
            is_long = sa.func.length(sa.func.rtrim(text[column])) >= shortest
            equal = (sa.func.count(sa.case((is_long & (text[column] == text[o]), 1))) for o in of)
            filled, *counts = server.one(server.select(some, sa.func.count(text[column]), *equal))
            if filled and max(counts) * 2 >= filled:
                return column, of[counts.index(max(counts))]
        return None

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self.server.records(self._sql(), self.column_names)

    def read(self, options: "Options") -> Any:
        """Arrow batches where the driver gives them, and else records."""
        sql = self._sql(options)
        return self.server.stream(sql, options) or _Records(self.server, sql, self.column_names)

    def periods(self, date_column: str, every: str) -> list[str]:
        found = self.server.periods(self.origin, date_column, every)
        if odd := [name for name in found if not partitions.period_in(name or "")]:
            raise Refused(
                f"Some rows have {odd[0]!r} for {date_column}, which is in no {every}, so no partition "
                "would hold them. Give them a date, or leave them out, in a query."
            )
        return sorted(set(found))

    def _sql(self, options: "Options | None" = None) -> str:
        return self.server.select(self.origin, where=self._within()) if self._cut else self.query

    def _within(self) -> list[Any]:
        return [self.server.within(*self._cut)] if self._cut else []


class Table(Rows):
    """As `Rows`, for a whole table or view, named `table` or `schema.table`."""

    def __init__(
        self,
        conn_id: str,
        name: str,
        *,
        schema: str | None = None,
        date_column: str | None = None,
        partition: str = "",
    ) -> None:
        super().__init__(conn_id, "", date_column=date_column, partition=partition)
        self.schema, self.name = schema, name
        if schema is None and "." in name:
            self.schema, _, self.name = name.rpartition(".")

    def __str__(self) -> str:
        return f"{'.'.join(filter(None, [self.schema, self.name]))} on {self.conn_id}"

    @cached_property
    def described(self) -> "Described":
        from elt.sources.database import catalogue

        return catalogue.describe(self.server, self.schema, self.name)

    @property
    def origin(self) -> Any:
        return self.server.table(self.schema, self.name)

    def names(self) -> list[str]:
        return list(self.described.columns)

    def unreadable(self) -> list[str]:
        return self.described.unreadable

    def declared_types(self) -> dict[str, str]:
        return {} if self.server.has_typed_results else self.described.types

    def _sql(self, options: "Options | None" = None) -> str:
        return Selection(self, self.names(), self._within())._sql(options)


class Selection(Rows):
    """Some columns and rows of other `Rows`, and `empty` columns after them."""

    def __init__(
        self,
        whole: Rows,
        columns: Sequence[str],
        conditions: Sequence[Any] = (),
        *,
        empty: Sequence[str] = (),
        limit: int | None = None,
    ) -> None:
        super().__init__(whole.conn_id, "")
        self.server, self.whole, self.columns = whole.server, whole, columns
        self.conditions, self.empty, self.limit = conditions, empty, limit

    def names(self) -> list[str]:
        return list(self.columns)

    def declared_types(self) -> dict[str, str]:
        return {c: kind for c, kind in self.whole.declared_types().items() if c in self.columns}

    def _sql(self, options: "Options | None" = None) -> str:
        # A dropped column is not read at all, so the source's user needs no right to it.
        unread = {*self.empty, *(filter(options.is_dropped, self.columns) if options else ())}
        listed = [self.server.column(c, as_null=c in unread) for c in (*self.columns, *self.empty)]
        return self.server.select(
            self.whole.origin, *listed, where=self.conditions, limit=self.limit
        )


class _Records:
    def __init__(self, server: "Server", sql: str, column_names: list[str]) -> None:
        self.server, self.sql, self.column_names = server, sql, column_names

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self.server.records(self.sql, self.column_names)


def _warn_if_open(partition: str) -> None:
    context = notices.task_context()
    is_open = partitions.bounds(partition)[1] > datetime.now(UTC)
    if is_open and context and not context.get(notices.READS_AGAIN):
        notices.warn(
            f"{partition} has not ended in UTC, by which rows are cut, so it may get more rows. "
            "Run it again later, or use `load_periods`, which does so by itself."
        )
