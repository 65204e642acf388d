"""What the lake knows of a DAG's sync of several tables, as one value in `pipelines/<name>/`."""

from collections.abc import Callable
from datetime import datetime
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from elt.lake import documents, layout


class Held(Struct, frozen=True):
    """What we have made on a source, to follow its log."""

    conn_id: str
    slot: str
    has_publication: bool


class Shard(Struct, frozen=True, omit_defaults=True):
    conn_id: str
    synced_at: datetime | None = None  # when all its tables last were
    problem: str = ""  # of its last run


class Pipeline(Struct, omit_defaults=True):
    conn_id: str = ""
    slot: str = ""  # on the source, if it follows the log
    has_publication: bool = True  # with that slot. Version 0.3 always made one.
    retired: list[Held] = []  # earlier slots, until all of each is gone from its source
    tables: list[str] = []  # the raw tables that the slot is for
    left_out: list[str] | None = None  # the schema's other tables at the first run
    gained: list[str] = []  # those that it has had since, and the DAG does not name
    shards: dict[str, Shard] = {}
    sharded_tables: list[str] = []  # the raw tables that those fill

    @property
    def current(self) -> Held | None:
        return Held(self.conn_id, self.slot, self.has_publication) if self.slot else None

    def retire(self) -> None:
        if self.current:
            self.retired.append(self.current)
        self.slot = ""


def read(name: str) -> Pipeline:
    return documents.read(layout.pipeline_folder(name), Pipeline)


def read_all() -> dict[str, Pipeline]:
    found = documents.read_all(layout.PIPELINES, Pipeline)
    return {unquote(folder.partition("/")[2]): each for folder, each in found.items()}


def change(name: str, edit: Callable[[Pipeline], object]) -> Pipeline:
    return documents.change(layout.pipeline_folder(name), Pipeline, edit)


def update(name: str, **fields: Any) -> None:
    documents.update(layout.pipeline_folder(name), Pipeline, fields)


def note_others(name: str, tables: set[str]) -> None:
    """The tables of its schema that the DAG does not name."""

    def edit(known: Pipeline) -> None:
        known.left_out = sorted(tables) if known.left_out is None else known.left_out
        known.gained = sorted(tables - {*known.left_out})

    change(name, edit)
