"""Keeps raw tables equal to a source whose rows change, by reading only the changes.

engine.py         a run, the same for every kind of source
source.py         what a kind of source provides
changelog.py      a table's log of changes, to which a source adds
partitions.py     the log's numbered partitions, which commits.py loads
history.py        a table's earlier versions, with versions.py for their files
checking.py       `elt verify`
plans.py          a sync's options, and what a DAG says of each kind of source
options.py        which of a DAG's options are for which table

database.py       a database. It finds changes by compare.py, column_cursor.py or logs.py, and reads by reader.py
wal.py            Postgres's log, with wal_versions.py for a history. binlog.py is MySQL's, and numbered_rows.py serves both
drift.py          what a migration has done to a table, by the database's catalogue
shards.py         the same tables in several databases or schemas
shares.py         the first read of a large table, by several tasks
own_slots.py      the replication slots that we have made on a source

mongodb.py        MongoDB's collections
tap.py            a Singer tap's streams
records.py        a generator, and whatever else is told where to start. sparse.py has guards for all records
api.py            an API, with oauth.py for its tokens, pauses.py for its quota and unlisted.py for records that have left a list
cursors.py        where a cursor stands, for both kinds

This module has what a DAG declares. A DAG's parse imports it, so it imports no driver.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elt.errors import EltError, Refused
from elt.pipeline.sync.plans import (
    ApiPlan,
    DatabasePlan,
    How,
    Place,
    RecordsPlan,
    Shard,
    ShardsPlan,
    TapPlan,
)
from elt.sources.mongodb import is_mongodb
from elt.tables import names

__all__ = [
    "ApiSync",
    "DatabaseSync",
    "Declared",
    "How",
    "RecordsSync",
    "ShardedSync",
    "Sync",
    "TapSync",
]

if TYPE_CHECKING:
    from elt.pipeline.sync.source import Source


class Sync(ABC):
    """What one task keeps equal to one source."""

    options: dict[str, Any]
    keys: Mapping[str, Sequence[str] | None]  # by raw table

    @abstractmethod
    def open(self, how: How, folder: Path) -> AbstractContextManager["Source"]:
        """For one attempt to read it. The folder lasts as long, and may hold private values."""

    def how(self, **overrides: Any) -> How:
        return How.of(self.options | overrides)

    def name_in_options(self, table: str) -> str:
        """By which an option names a column of this table alone."""
        return table

    def place(self, name: str) -> Place:
        """Of one of `keys`."""
        return Place(names.table_name(name))

    def keeps_history(self, name: str) -> bool:
        chosen = self.options.get("history", False)
        is_chosen = chosen if isinstance(chosen, bool) else self.name_in_options(name) in chosen
        return bool(is_chosen and self.keys[name])

    def check(self) -> None:
        """Refuses a history that could not be kept."""
        known, chosen = (
            {self.name_in_options(n): key for n, key in self.keys.items()},
            self.how().history,
        )
        for name in () if isinstance(chosen, bool) else chosen:
            if not known.get(name):
                why = (
                    "has no key to tell its rows apart"
                    if name in known
                    else "is not among its tables"
                )
                raise Refused(f"The sync's `history` names {name}, which {why}. Take it out there.")

    def clear_away(self, how: How) -> list[EltError]:
        """After each run: what we have made in the source and no longer need. Returns what stays, and harms."""
        return []

    @property
    def declared(self) -> "Declared":
        tables = [self.place(name).table for name in self.keys]
        kept = (self.place(name).table for name in self.keys if self.keeps_history(name))
        return Declared(list(dict.fromkeys([*tables, *map(names.history_table, kept)])))


class DatabaseSync(DatabasePlan, Sync):
    def open(self, how: How, folder: Path) -> AbstractContextManager["Source"]:
        module = "mongodb" if is_mongodb(self.conn_id) else "database"  # each imports its drivers
        opened: AbstractContextManager[Source] = import_module(f"{__name__}.{module}").opened(
            self, how, folder
        )
        return opened

    def how(self, **overrides: Any) -> How:
        given = self.options | overrides
        return How.of({"verify": None} | given if given.get("log") else given)

    def name_in_options(self, table: str) -> str:
        return self.tables.get(table, "")

    def clear_away(self, how: How) -> list[EltError]:
        from elt.pipeline.sync import database

        return database.clear_away(self.slot_owner, follows_log=how.log)

    @property
    def declared(self) -> "Declared":
        logs = [(self.slot_owner, self.conn_id)] if self.options.get("log") else []
        return Declared(super().declared.tables, logs)


class ApiSync(ApiPlan, Sync):  # type: ignore[misc]  # its `keys` follow from its resources
    def open(self, how: How, folder: Path) -> AbstractContextManager["Source"]:
        from elt.pipeline.sync.api import ApiSource

        return nullcontext(ApiSource(self, how, folder))


class TapSync(TapPlan, Sync):
    def open(self, how: How, folder: Path) -> AbstractContextManager["Source"]:
        from elt.pipeline.sync.tap import Streams

        return nullcontext(Streams(self, how))

    def how(self, **overrides: Any) -> How:
        return How.of({"verify": timedelta(days=1)} | self.options | overrides)

    def name_in_options(self, table: str) -> str:
        return self.tables.get(table, "")


class RecordsSync(RecordsPlan, Sync):
    def open(self, how: How, folder: Path) -> AbstractContextManager["Source"]:
        from elt.pipeline.sync.records import Generator

        return nullcontext(Generator(self, how))

    def how(self, **overrides: Any) -> How:
        return How.of({"verify": None} | self.options | overrides)


class ShardedSync(ShardsPlan):
    """The same tables in several databases or schemas. Each of its parts is the sync of one task."""

    def part(
        self, conn_id: str, shards: Sequence[Shard], *, is_partial: bool = False
    ) -> DatabaseSync:
        places = {
            str(Place(table, shard.name)): (table, shard)
            for shard in shards
            for table in self.tables
        }
        keys = {name: self.keys[table] for name, (table, _) in places.items()}
        tables = {name: self.tables[table] for name, (table, _) in places.items()}
        return DatabaseSync(
            self.name, conn_id, keys, self.options, tables, self.schema, "", places, is_partial
        )

    @property
    def declared(self) -> "Declared":
        parts = [self.part(conn_id, [Shard(conn_id, None)]).declared for conn_id in self.conn_ids]
        return Declared(parts[0].tables, [log for each in parts for log in each.logs])


@dataclass(frozen=True)
class Declared:
    """What the status and other tasks need to know of a sync. It is kept, to spare parsing the DAGs."""

    tables: list[str]  # raw ones
    # For each log that it follows: the name of the slot's pipeline, and the connection.
    logs: list[tuple[str, str]] = field(default_factory=list)
