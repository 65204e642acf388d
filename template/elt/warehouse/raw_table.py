"""A raw table's own columns, in the terms of `schema.plan_load`."""

from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property

from elt.tables import schema
from elt.warehouse.ledger import Entry, Ledger
from elt.warehouse.sessions import Reader


class RawTable:
    def __init__(self, session: Reader, name: str, described: list[tuple[str, str]]) -> None:
        self._session, self.dialect = session, session.dialect
        self._table, self._name = name, self.dialect.rows_of(name)
        ours = self.dialect.own_columns
        self.is_ours = self.dialect.loaded_at_column in dict(described)
        self.types = {
            column: self.dialect.our_type(kind) for column, kind in described if column not in ours
        }

    @classmethod
    def find(cls, session: Reader, name: str) -> "RawTable | None":
        described = session.describe(name)
        return cls(session, name, described) if described else None

    def has_values(self, column: str) -> bool:
        """The last partition usually decides it, which spares opening all the others."""
        dialect = self.dialect
        query = f"select 1 from {self._name} where {dialect.quote(column)} is not null"
        if self.last_partition is not None:
            last = f"{dialect.partition_column} = {dialect.literal(self.last_partition)}"
            if self._session.execute(f"{query} and {last} limit 1"):
                return True
        return bool(self._session.execute(f"{query} limit 1"))

    def text_among(self, columns: Iterable[str]) -> list[str]:
        """Of a file's columns, those whose values only happen to look like something other than text."""
        named = ((column, self.dialect.column(column)) for column in columns)
        return [
            c for c, name in named if self.types.get(name) == schema.TEXT and self.has_values(name)
        ]

    def partitions_where(self, condition: str) -> list[str]:
        query = (
            f"select distinct {self.dialect.partition_column} from {self._name} where {condition}"
        )
        return sorted(partition for (partition,) in self._session.execute(query))

    def filled_in(self, partition: str, columns: list[str], *, wholly: bool) -> list[str]:
        """Those of the columns that have a value in the partition: in any row, or in every row."""
        dialect = self.dialect
        counts = ", ".join(f"count({dialect.quote(column)})" for column in columns)
        ((rows, *filled),) = self._session.execute(
            f"select count(*), {counts} from {self._name} "
            f"where {dialect.partition_column} = {dialect.literal(partition)}"
        )
        return [c for c, n in zip(columns, filled, strict=True) if n and (n == rows or not wholly)]

    @cached_property
    def last_partition(self) -> str | None:
        return found.partition if (found := self.newest_load()) else None

    def newest_load(self, *, by_name: bool = False) -> Entry | None:
        return Ledger(self._session).last_filled(self._table, by_name=by_name)

    def largest(self, column: str) -> int | Decimal:
        name = self.dialect.quote(column)
        (ends,) = self._session.execute(f"select min({name}), max({name}) from {self._name}")
        return max(Decimal(end).copy_abs() for end in ends)
