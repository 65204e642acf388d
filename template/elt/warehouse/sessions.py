"""What a warehouse's connections must provide. `loader.py` does the rest of a load."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from elt.errors import EltError
from elt.ref import Ref
from elt.tables import names, schema
from elt.tables.names import DELETED
from elt.tables.schema import Plan, Type
from elt.warehouse.dialect import Dialect

if TYPE_CHECKING:
    from elt.readers.columns import FileColumns


class StartAgain(Exception):
    """Nothing was written, and the load must look again: the table, the file or the way in has changed."""


@dataclass(frozen=True)
class Load:
    """One file on its way into one partition."""

    ref: Ref
    file: "FileColumns"
    loaded_at: datetime
    origin: str = ""  # where the file came from
    rows_before: int = 0  # in the partition that it replaces
    lake: str = ""  # the name of the lake that has the file
    replaces: datetime | None = None  # when the partition was last loaded, if it was
    grows_since: datetime | None = None  # see the ledger's `Entry`
    has_new_keys: bool = False  # the table that it is merged into has none of them
    is_first: bool = False  # of its table, or of its shard

    def check_staged(self, rows: int) -> None:
        """A bulk loader may skip rows, or a whole file, and still report success."""
        if rows != self.file.rows:
            raise EltError(
                f"The warehouse took {rows:,} of the {self.file.rows:,} rows of {self.ref.path}, so the "
                "table is unchanged. Try again, and look at the warehouse's own log of loads."
            )


class Reader(ABC):
    """A connection that takes no lock of ours, and changes nothing."""

    dialect: ClassVar[Dialect]
    as_of: datetime | None = None  # if it reads a copy, since the warehouse is busy

    @abstractmethod
    def execute(self, sql: str) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def describe(self, table: str) -> list[tuple[str, str]]:
        """Name and SQL type of each column of a raw table; none if there is no such table."""

    @cached_property
    def ledger_columns(self) -> set[str]:
        return {name for name, _ in self.describe(names.LEDGER)}


class Writer(Reader):
    """A connection on which tables are changed."""

    @abstractmethod
    def transaction(self, *, roll_back: bool = False) -> AbstractContextManager[object]:
        """Commits unless there is an error. With `roll_back`, it only gives up its locks."""

    @abstractmethod
    def lock_tables(self) -> None:
        """Until the transaction ends, no other load or dbt build changes a table."""

    @abstractmethod
    def stage(self, load: Load, plan: Plan) -> str:
        """Step 1: bring the file's rows into the warehouse, where no reader sees them yet.

        Returns SQL that names them, for `swap`. Other loads may go on meanwhile. Their number must
        pass `load.check_staged` before they are committed.
        """

    def evolve(self, table: str, plan: Plan) -> None:
        """Step 2: make or alter the table. It changes no row's value, so it may commit.

        Where DDL commits, it must be one statement, which also follows `plan.rows_from`.
        """
        dialect = self.dialect
        if plan.create:
            self.execute(f"create table {dialect.raw(table)} ({self.definitions(plan.types)})")
            return
        for column in plan.add + plan.widen + plan.retype:
            name, kind = dialect.quote(column), dialect.sql_type(plan.types[column])
            source = "null" if column in plan.retype else name
            change = f"alter column {name} type {kind} using cast({source} as {kind})"
            action = f"add column {name} {kind}" if column in plan.add else change
            self.execute(f"alter table {dialect.raw(table)} {action}")

    @abstractmethod
    def swap(self, load: Load, plan: Plan, staged: str) -> None:
        """Step 3: put the staged rows in the partition's place, in the ledger's transaction."""

    def prepare_merge(self, table: str, plan: Plan, loads: list[Load]) -> None:
        """In the ledger's transaction, before these are merged. With no key, the table stops being merged into."""

    def merge(self, load: Load, plan: Plan, staged: str) -> int | None:
        """Step 3 for a table with a key: each staged row takes its key's place, and a tombstone leaves that empty.

        Returns how many rows the table has gained, where counting them all would be slow.
        """
        for statement in self.merging(load, plan, staged):
            self.execute(statement)
        return None

    def merging(self, load: Load, plan: Plan, staged: str) -> list[str]:
        dialect, table = self.dialect, load.ref.table
        columns = ", ".join(map(dialect.quote, [*plan.copy, *dialect.own_columns]))
        rows = self.staged_rows(load, plan, staged, [*plan.copy, *dialect.own_columns])
        is_live = f"{dialect.quote(DELETED)} is null" if DELETED in plan.copy else "true"
        order = self.clustering(load, plan)
        adding = f"insert into {dialect.raw(table)} ({columns}) select {columns} from ({rows}) as _elt_new where {is_live}{order}"
        if load.has_new_keys:
            return [adding]
        keys = self.staged_rows(load, plan, staged, plan.key)
        return [self._deleting(table, keys, {c: plan.types[c] for c in plan.key}), adding]

    @abstractmethod
    def staged_rows(self, load: Load, plan: Plan, staged: str, columns: Sequence[str]) -> str:
        """A query for these columns of the staged rows, with the names and types that the table has."""

    def clustering(self, load: Load, plan: Plan) -> str:
        """An `order by`, where the order of the rows is all that finds a key."""
        return ""

    def index_key(self, table: str, plan: Plan) -> None:
        """After rows have been merged."""

    def merge_log(self, table: str, plan: Plan) -> None:
        """Of a table that holds a whole log, it leaves each key's last row, unless that is a tombstone."""
        dialect = self.dialect
        place = {dialect.partition_column: "part", dialect.row_order: "place"}
        key = (part for c in plan.key for part in self._compared(dialect.quote(c), plan.types[c]))
        latest = ", ".join(f"{column} desc" for column in place)
        gone = dialect.quote(DELETED) if DELETED in plan.types else "null"
        ranked = (
            f"select {', '.join(f'{column} as {name}' for column, name in place.items())}, {gone} as gone, "
            f"row_number() over (partition by {', '.join(key)} order by {latest}) as recency "
            f"from {dialect.raw(table)} as _elt_log"
        )
        target, own = self.aliased(table)
        same = " and ".join(f"_elt_old.{name} = {own}.{column}" for column, name in place.items())
        self.execute(
            f"delete from {target} where exists (select 1 from ({ranked}) as _elt_old "
            f"where {same} and (_elt_old.recency > 1 or _elt_old.gone is not null))"
        )

    def clear(self, table: str, shard: str = "") -> None:
        dialect = self.dialect
        where = f"{dialect.quote(names.SHARD)} = {dialect.literal(shard)}" if shard else "true"
        self.execute(f"delete from {dialect.raw(table)} where {where}")

    def _deleting(self, table: str, keys: str, types: Mapping[str, Type]) -> str:
        target, own = self.aliased(table)
        sides = (
            [
                part
                for c, kind in types.items()
                for part in self._compared(f"{side}.{self.dialect.quote(c)}", kind)
            ]
            for side in ("_elt_new", own)
        )
        same = " and ".join(f"{new} = {old}" for new, old in zip(*sides, strict=True))
        return (
            f"delete from {target} where exists (select 1 from ({keys}) as _elt_new where {same})"
        )

    def aliased(self, table: str) -> tuple[str, str]:
        """For a `delete` or an `update`: what it changes, and how its conditions name that."""
        if self.dialect.aliases_in_delete:
            return self.dialect.rows_of(table), "_elt_rows"
        return self.dialect.raw(table), self.dialect.quote(table)

    def _compared(self, value: str, kind: Type) -> list[str]:
        """What must be equal for two values to be one key."""
        if kind == schema.JSON:
            return [self.dialect.as_text(value, kind)]
        has_lost_spaces = kind == schema.TEXT and self.dialect.ignores_trailing_spaces
        return [value, f"octet_length({value})"] if has_lost_spaces else [value]

    def remove(self, table: str, partition: str) -> None:
        """Remove a partition's rows, in the ledger's transaction."""
        dialect = self.dialect
        where = f"{dialect.partition_column} = {dialect.literal(partition)}"
        self.execute(f"delete from {dialect.raw(table)} where {where}")

    def add_missing(
        self, table: str, columns: Mapping[str, Type], present: Collection[str]
    ) -> bool:
        """Makes one of our own tables, or adds the columns that it lacks. Returns whether it had to."""
        name, sql_type = self.dialect.raw(table), self.dialect.sql_type
        missing = [f"{n} {sql_type(kind)}" for n, kind in columns.items() if n not in present]
        if not present:
            self.execute(f"create table if not exists {name} ({', '.join(missing)})")
        for column in missing if present else ():
            self.execute(f"alter table {name} add column {column}")
        return bool(missing)

    def drop(self, table: str) -> None:
        self.execute(f"drop table {self.dialect.raw(table)} cascade")

    def definitions(self, types: Mapping[str, Type]) -> str:
        """The column list of a raw table."""
        dialect = self.dialect
        columns = {**types, **dialect.own_columns}.items()
        return ", ".join(
            f"{dialect.quote(name)} {dialect.sql_type(kind)}" for name, kind in columns
        )

    def moment(self, value: datetime) -> str:
        text, kind = self.dialect.literal(value.isoformat()), schema.TIMESTAMPTZ
        return f"cast({text} as {self.dialect.sql_type(kind)})"
