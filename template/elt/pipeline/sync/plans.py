"""A sync's options, and what a DAG says of each kind of source."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import timedelta
from typing import Any, NamedTuple

from elt.errors import Refused
from elt.sources.api import Resource, key_of
from elt.sources.database import Rows, Table
from elt.tables import names
from elt.tables.losses import MOST_DELETED
from elt.wording import in_shard

OVERLAP = timedelta(minutes=10)
ALLOW_MASS_DELETE = "allow_mass_delete"  # a DAG's param
ONLY_SHARDS = "shards"  # another


@dataclass(frozen=True)
class How:
    """A sync's options."""

    verify: timedelta | None = timedelta(0)  # how often all rows are compared
    cursor: str = ""
    overlap: timedelta = OVERLAP
    deletes: bool = True
    most_deleted: float = MOST_DELETED
    force: bool = False
    log: bool = False
    readers: int = 1
    history: bool | Sequence[str] = False  # for all tables that have a key, or for these
    renamed_tables: Mapping[str, str] = field(default_factory=dict)  # each new name, with the DAG's
    # A table is read again, once, whenever its text here changes.
    read_again: Mapping[str, str] = field(default_factory=dict)
    reading: dict[str, Any] = field(default_factory=dict)  # all others, which are the readers'

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "How":
        own = {each.name for each in fields(cls)} - {"reading"}
        reading = {name: value for name, value in options.items() if name not in own}
        how = cls(**{name: options[name] for name in own & options.keys()}, reading=reading)
        if not (how.verify is None or isinstance(how.verify, timedelta)):
            raise Refused(f"`verify` is {how.verify!r}. Write it like verify=timedelta(days=1).")
        if isinstance(how.history, str):
            raise Refused(f"`history` takes True or a list, as in history=[{how.history!r}].")
        return how


class Place(NamedTuple):
    """Where the rows of one of a source's tables go."""

    table: str  # the raw one
    shard: str = ""

    def __str__(self) -> str:
        return in_shard(self.table, self.shard)


class Shard(NamedTuple):
    name: str
    schema: str | None


@dataclass(frozen=True)
class DatabasePlan:
    """Its mappings go by raw table, and with shards by `str(Place)`."""

    name: str
    conn_id: str
    keys: Mapping[str, Sequence[str] | None]
    options: dict[str, Any]
    tables: Mapping[str, str] = field(default_factory=dict)  # the source's names for them
    schema: str | None = None
    query: str = ""
    shards: Mapping[str, tuple[str, Shard]] = field(default_factory=dict)  # each with its raw table
    is_partial: bool = False  # the connection has other shards, which this run leaves out

    @property
    def slot_owner(self) -> str:
        """All shards of one connection share a replication slot."""
        return slot_owner(self.name, self.conn_id) if self.shards else self.name

    def place(self, name: str) -> Place:
        if name in self.shards:
            return Place(self.shards[name][0], self.shards[name][1].name)
        return Place(names.table_name(name))

    def sources(self) -> dict[str, Rows]:
        if self.query:
            return {table: Rows(self.conn_id, self.query) for table in self.keys}
        schemas = {name: shard.schema for name, (_, shard) in self.shards.items()}
        return {
            name: Table(self.conn_id, table, schema=schemas.get(name, self.schema))
            for name, table in self.tables.items()
        }


@dataclass(frozen=True)
class ShardsPlan:
    name: str
    connections: str | Sequence[str]
    keys: Mapping[str, Sequence[str] | None]
    options: dict[str, Any]
    tables: Mapping[str, str]
    schema: str | None = None

    @property
    def conn_ids(self) -> list[str]:
        return [self.connections] if isinstance(self.connections, str) else list(self.connections)

    def shard(self, conn_id: str, schema: str | None) -> Shard:
        """It is named by what tells it from the others: its connection, its schema, or both."""
        parts = [] if isinstance(self.connections, str) else [conn_id]
        parts += [str(schema)] if is_pattern(self.schema) else []
        return Shard(".".join(parts), schema)


def slot_owner(pipeline: str, conn_id: str) -> str:
    return f"{pipeline}+@{conn_id}"


def is_pattern(schema: str | None) -> bool:
    return bool({"*", "?"} & {*(schema or "")})


@dataclass(frozen=True)
class ApiPlan:
    conn_id: str
    resources: Mapping[str, Resource]  # by raw table
    options: dict[str, Any]

    @property
    def keys(self) -> dict[str, list[str]]:
        return {table: key_of(self.resources, table) for table in self.resources}


@dataclass(frozen=True)
class TapPlan:
    command: str
    conn_id: str
    pins: str  # a file of requirements, from the project's root
    keys: Mapping[str, Sequence[str] | None]
    options: dict[str, Any]
    tables: Mapping[str, str]  # each raw table's stream


@dataclass(frozen=True)
class RecordsPlan:
    records: Callable[[Any], Iterable[Any]]  # since a cursor, or all for None
    keys: Mapping[str, Sequence[str] | None]  # of its one table
    options: dict[str, Any]
