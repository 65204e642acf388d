"""What every warehouse does, and the SQL that they share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from elt import names
from elt.connections import Connection
from elt.errors import Refused
from elt.ref import Loaded, Ref
from elt.schema import Plan, Type, parse_type

if TYPE_CHECKING:
    from elt.columns import FileColumns

Execute = Callable[[str], list[tuple[Any, ...]]]
Result = tuple[list[str], Iterator[Sequence[Any]]]

LEDGER = f"raw.{names.LEDGER}"
CREATE_LEDGER = f"""
    create table if not exists {LEDGER} (
        table_name text not null,
        _partition text not null,
        path text not null,
        checksum text not null,
        row_count bigint not null,
        _loaded_at timestamptz not null
    )"""


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(value: object) -> str:
    return "'" + str(value).replace("'", "''") + "'"


def raw(table: str) -> str:
    return f"raw.{quote(table)}"


class TableColumns:
    """A raw table's own columns, for `schema.plan_load`."""

    def __init__(self, execute: Execute, table: str, types: dict[str, Type]) -> None:
        self._execute, self._table, self.types = execute, raw(table), types

    def has_values(self, column: str) -> bool:
        return bool(
            self._execute(f"select 1 from {self._table} where {quote(column)} is not null limit 1")
        )

    def largest(self, column: str) -> int | Decimal:
        (ends,) = self._execute(
            f"select min({quote(column)}), max({quote(column)}) from {self._table}"
        )
        return max(Decimal(end).copy_abs() for end in ends)


class Warehouse(ABC):
    single_writer: ClassVar[bool]
    sql_types: ClassVar[dict[Type, str]]  # spelled as `describe` returns them

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    @abstractmethod
    def __str__(self) -> str:
        """Where it is, with no credentials."""

    @classmethod
    @abstractmethod
    def bundled(cls) -> Connection:
        """The connection to the stack's own instance."""

    @abstractmethod
    def query(self, sql: str) -> AbstractContextManager[Result]:
        """Column names and streamed rows. The query cannot write."""

    @abstractmethod
    def dbt_environment(self) -> dict[str, str]:
        """The variables that `dbt/profiles.yml` reads."""

    @abstractmethod
    def lent_to_dbt(self) -> AbstractContextManager[None]:
        """Inside this block dbt may run, and no other build or load changes a table."""

    @abstractmethod
    def session(self, ref: Ref) -> AbstractContextManager[Any]:
        """A connection on which the ledger exists, and no one else loads this partition."""

    @abstractmethod
    def execute(self, session: Any, sql: str) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def describe(self, session: Any, table: str) -> list[tuple[str, str]]:
        """Name and SQL type of each column of a raw table; none if there is no such table."""

    @abstractmethod
    def replace(self, session: Any, ref: Ref, file: "FileColumns", loaded_at: str) -> Plan:
        """In one transaction: change the table by `plan`, replace the partition, and `record`."""

    def load(self, ref: Ref, path: Path) -> Loaded:
        from elt.columns import FileColumns

        file = FileColumns(path)
        with self.session(ref) as session:
            held = self.execute(session, f"select checksum from {LEDGER} where {_entry(ref)}")
            if held == [(ref.checksum,)] and self.describe(session, ref.table):
                return Loaded(ref.table, ref.partition, ref.rows, skipped=True, changes=[])
            plan = self.replace(session, ref, file, datetime.now(UTC).isoformat())
        renamed = [
            f"column {given!r} is named {column}"
            for column, given in file.given_names.items()
            if column in plan.add and column != names.fold(given)
        ]
        return Loaded(ref.table, ref.partition, ref.rows, False, plan.changes + renamed)

    def plan(self, session: Any, table: str, file: "FileColumns") -> Plan:
        from elt.schema import plan_load

        known = {sql: kind for kind, sql in self.sql_types.items()}
        described = self.describe(session, table)
        types = {
            # A type that someone else gave a column matches no file's, so nothing is cast to it.
            column: known.get(sql) or (parse_type(sql) if "(" in sql else None) or Type(f"<{sql}>")
            for column, sql in described
            if column not in (names.PARTITION, names.LOADED_AT)
        }
        names.check_width(len(types | file.types))
        if not file.rows and types and file.types and not types.keys() & file.types.keys():
            raise Refused(
                f"The file has no rows, and its one line, {', '.join(file.types):.80}, is not the "
                f"header of raw.{table}. The table is unchanged. Check the source."
            )
        existing = TableColumns(lambda sql: self.execute(session, sql), table, types)
        return plan_load(table, existing if described else None, file)

    def sql_type(self, kind: Type) -> str:
        return self.sql_types.get(kind) or str(kind).strip("<>")

    def definitions(self, types: dict[str, Type]) -> str:
        """The column list of a raw table."""
        own = [f"{quote(column)} {self.sql_type(kind)}" for column, kind in types.items()]
        return ", ".join([*own, f"{names.PARTITION} text", f"{names.LOADED_AT} timestamptz"])

    def alter(self, session: Any, table: str, plan: Plan) -> None:
        for column in plan.add + plan.widen + plan.retype:
            name, kind = quote(column), self.sql_type(plan.types[column])
            source = "null" if column in plan.retype else name
            change = f"alter column {name} type {kind} using cast({source} as {kind})"
            action = f"add column {name} {kind}" if column in plan.add else change
            self.execute(session, f"alter table {raw(table)} {action}")

    def record(self, session: Any, ref: Ref, plan: Plan, loaded_at: str) -> None:
        # A table that someone dropped took all of its partitions with it.
        stale = f"table_name = {literal(ref.table)}" if plan.create else _entry(ref)
        self.execute(session, f"delete from {LEDGER} where {stale}")
        values = (ref.table, ref.partition, ref.path, ref.checksum, ref.rows, loaded_at)
        self.execute(session, f"insert into {LEDGER} values ({', '.join(map(literal, values))})")


def _entry(ref: Ref) -> str:
    return f"table_name = {literal(ref.table)} and _partition = {literal(ref.partition)}"
