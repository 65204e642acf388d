"""Rows from a table or a query behind an Airflow connection. Sources are only read, and streamed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

from elt import notices
from elt.errors import Refused
from elt.tables import partitions

if TYPE_CHECKING:  # they import SQLAlchemy, which a DAG's parse should not pay for
    from elt.readers import Options
    from elt.sources.database.catalogue import Described
    from elt.sources.database.server import Server

NO_ROWS = "0"  # as a period's digest


def periods(conn_id: str, query: str, *, date_column: str, every: str) -> list[str]:
    """The days or months in which the query has rows, for `load_periods(history=...)`."""
    return Rows(conn_id, query).periods(date_column, every)


class Periods(list[str]):
    """Days or months, each with a digest of its rows, by which a run sees which have changed."""

    digests: dict[str, str]
    rows: "Rows"
    date_column: str

    def between(self, first: str, last: str) -> "Rows":
        ends = partitions.bounds(first)[0], partitions.bounds(last)[1]
        within = self.rows.server.within(self.date_column, *ends)
        return Selection(self.rows, self.rows.names(), [within])


class Rows:
    """For `lake.write`. With `date_column`, only the rows of one day or month, in UTC."""

    def __init__(
        self, conn_id: str, query: str, *, date_column: str | None = None, partition: str = ""
    ) -> None:
        self.conn_id, self.query = conn_id, query.strip().rstrip(";")
        self.advance: Callable[[int], None] | None = None  # is told of each number of rows read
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
        if stream := self.server.stream(sql, options):
            return replace(stream, batches=self._counted(stream.batches, len))
        records = self.server.records(sql, self.column_names)
        return _Records(self._counted(records, lambda _: 1), self.column_names)

    def estimated_rows(self) -> int | None:
        """By the database's own statistics."""
        return None

    def _counted(self, items: Iterator[Any], size: Callable[[Any], int]) -> Iterator[Any]:
        with (
            nullcontext(self.advance)
            if self.advance
            else notices.progress(str(self), self.estimated_rows) as advance
        ):
            for item in items:
                advance(size(item))
                yield item

    def periods(self, date_column: str, every: str) -> list[str]:
        sums = self.sums_by_period(date_column, every)
        found = self.server.periods(self.origin, date_column, every) if sums is None else sums
        if odd := [name for name in found if not partitions.period_in(name or "")]:
            raise Refused(
                f"Some rows have {odd[0]!r} for {date_column}, which is in no {every}, so no partition "
                "would hold them. Give them a date, or leave them out, in a query."
            )
        if sums is None:
            return sorted(set(found))
        periods = Periods(sorted(sums))
        periods.digests, periods.rows, periods.date_column = sums, self, date_column
        return periods

    def sums_by_period(self, date_column: str, every: str) -> dict[str, str] | None:
        """A digest of each one's rows. None if the database cannot make it."""
        import sqlalchemy as sa

        server, columns = self.server, {name: name for name in self.names()}
        if not (digests := server.digests(self.origin, columns, (), "", is_plain=False)):
            return None
        total = server.computed(server.total(digests.row_digest), "row_digests")
        period = server.period_of(date_column, every).label("period")
        sql = server.select(
            self.origin, period, sa.func.count().label("number"), total, where=self._within()
        )
        return {
            row["period"]: f"{row['number']} {row['row_digests']}"
            for row in server.rows(f"{sql} group by 1")
        }

    def digest(self) -> str:
        """As `periods` has it for this one day or month. Empty for other rows."""
        if not self._cut:
            return ""
        every = "day" if (self._cut[2] - self._cut[1]).days == 1 else "month"
        sums = self.sums_by_period(self._cut[0], every)
        return "" if sums is None else next(iter(sums.values()), NO_ROWS)

    def in_parts(self, most: int, options: "Options") -> "Iterator[_Part]":
        """One read, cut after about so many rows. Each part must be read before the next is asked for."""
        data = self.read(options)
        is_arrow = hasattr(data, "batches")
        items, more = iter(data.batches if is_arrow else data), list[Any]()

        def some() -> Iterator[Any]:
            rows = 0
            for item in chain([more.pop()] if more else [], items):
                if rows >= most:
                    more.append(item)
                    return
                rows += len(item) if is_arrow else 1
                yield item

        while True:
            part = (
                replace(data, batches=some()) if is_arrow else _Records(some(), self.column_names)
            )
            yield _Part(self, part)
            if not more:
                return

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
        self.known_as = self.name  # in the DAG's options, also once the source has renamed it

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

    def estimated_rows(self) -> int | None:
        return None if self._cut else self.server.estimated_rows(self.schema, self.name)

    def unreadable(self) -> list[str]:
        return self.described.unreadable

    def declared_types(self) -> dict[str, str]:
        return {} if self.server.has_typed_results else self.described.types

    def _sql(self, options: "Options | None" = None) -> str:
        return Selection(self, self.names(), self._within())._sql(options)


class Selection(Rows):
    """Some columns and rows of other `Rows`, and after them `empty` columns, `constants` and `computed` ones."""

    def __init__(
        self,
        whole: Rows,
        columns: Sequence[str],
        conditions: Sequence[Any] = (),
        *,
        empty: Sequence[str] = (),
        computed: Mapping[str, str] = {},
        constants: Mapping[str, str] = {},
        limit: int | None = None,
    ) -> None:
        super().__init__(whole.conn_id, "")
        self.server, self.whole, self.columns = whole.server, whole, columns
        self.conditions, self.empty, self.computed, self.limit = conditions, empty, computed, limit
        self.constants = constants

    def names(self) -> list[str]:
        return list(self.columns)

    def declared_types(self) -> dict[str, str]:
        computed = [] if self.server.has_typed_results else self.computed
        declared = self.whole.declared_types().items()
        return {c: kind for c, kind in declared if c in self.columns} | dict.fromkeys(
            computed, "integer"
        )

    def _sql(self, options: "Options | None" = None) -> str:
        # A dropped column is not read at all, so the source's user needs no right to it.
        unread = {*self.empty, *(filter(options.is_unread, self.columns) if options else ())}
        listed = [self.server.column(c, as_null=c in unread) for c in (*self.columns, *self.empty)]
        listed += [self.server.constant(text, name) for name, text in self.constants.items()]
        listed += [self.server.computed(sql, name) for name, sql in self.computed.items()]
        return self.server.select(
            self.whole.origin, *listed, where=self.conditions, limit=self.limit
        )


@dataclass
class _Records:
    records: Iterator[dict[str, Any]]
    column_names: list[str]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self.records


@dataclass
class _Part:
    whole: Rows
    data: Any

    def declared_types(self) -> dict[str, str]:
        return self.whole.declared_types()

    def read(self, options: "Options") -> Any:
        return self.data


def _warn_if_open(partition: str) -> None:
    context = notices.task_context()
    is_open = partitions.bounds(partition)[1] > datetime.now(UTC)
    if is_open and context and not context.get(notices.READS_AGAIN):
        notices.warn(
            f"{partition} has not ended in UTC, by which rows are cut, so it may get more rows. "
            "Run it again later, or use `load_periods`, which does so by itself."
        )
