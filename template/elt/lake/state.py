"""All that the lake knows of a table beside its files, as one value in `state/<table>/`.

Each shard of a table has a value of its own, in `shards/<table>/<shard>/`, with how far its sync has come.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal
from urllib.parse import unquote

from msgspec import Struct, structs, to_builtins

from elt.errors import EltError
from elt.lake import documents, layout, storage
from elt.lake.records import new_name
from elt.project import models
from elt.ref import Ref
from elt.tables import names, schema
from elt.tables.checkpoint import Checkpoint, file_id
from elt.tables.partitions import shard_of
from elt.tables.ranking import Ranking
from elt.wording import some_of


class Origin(Struct, frozen=True, omit_defaults=True):
    """What a database's catalogue said of a table when it was last read. Columns have their stored names."""

    id: str = ""  # it stays when the table is renamed, as `numbers` do when a column is
    name: str = ""
    numbers: dict[str, str] = {}
    types: dict[str, str] = {}  # in the database's words
    primary_key: list[str] = []  # the last that was also the DAG's key
    read_again: str = ""  # the DAG's last reason for that


class Gap(Struct, frozen=True):
    """A time in which a history may lack versions."""

    start: datetime
    end: datetime
    why: str


class TableState(Struct, omit_defaults=True):
    # By column, what files have shown of its `date_order`, `decimal`, `delimiter` and `type`.
    # Where they disagree both values are kept, and neither decides for a later file.
    readings: dict[str, dict[str, list[str]]] = {}
    # By column, the `type` that `elt retype` gave it, with any `decimal` and `date_order`.
    retyped: dict[str, dict[str, str]] = {}
    source_columns: set[str] = set()  # that the source has had, if it has private ones
    private: set[str] = set()  # of which no replaced or refused file has plain values
    hashed: set[str] = set()
    emptied: set[str] = (
        set()
    )  # dropped after they were loaded. Models may name them, so a new table has them.
    absent: dict[
        str, str
    ] = {}  # with its type, each column that some file lacked. A new table has these too.
    # The columns that its source no longer has. Each with the shards that lack it, or the partition that first did.
    gone: dict[str, set[str]] = {}
    gone_from: set[str] = set()  # the shards whose database no longer has the table
    renamed: dict[str, str] = {}  # as the option, for renames that the catalogue has proven
    new_fields: dict[str, datetime] = {}  # nested ones that staging did not name when they came
    uncleaned: set[str] = set()  # private columns whose plain values its models may still have
    credentials: dict[str, Literal["stored", "left out"]] = {}  # columns that are named so

    ranking: Ranking = Ranking()  # its key, and which of a key's rows is the latest

    failed_start: str = ""  # a period before the first, which a run has failed to load
    skip: list[str] = []  # periods that the source will never have
    may_lack_any: bool = False
    has_first_period: bool = False  # whether it began where its source did
    modified: dict[str, datetime] = {}  # by partition, for a table whose newest file wins
    refused: set[str] = set()  # the partitions that may have a refused file
    undone: set[str] = set()  # the partitions that wait for a corrected file

    # These four are each shard's own.
    # By the file that each came with. The one that counts is that of the ledger's last file.
    checkpoints: dict[str, Checkpoint] = {}
    proven_at: datetime | None = None  # when it last equalled its source
    # `elt retype` has made text of values that the source may spell otherwise.
    is_respelled: bool = False
    origin: Origin = Origin()

    shards: dict[str, list[str]] = {}  # each with the key by which it was loaded
    unread: set[str] = set()  # shards whose rows have made way for a new key or type
    history_of: str = ""  # the raw table whose versions it keeps
    last_gap: Gap | None = None
    owner: str = ""  # the sync that alone may write it, as `dag.task`
    blank_pages: list[int] | None = None  # after how many pages its API has sent one with no list
    paused_until: datetime | None = None  # by its API. See `pipeline/sync/pauses.py`.
    options: dict[str, Any] = {}  # with which a database's periods were last read

    unfinished: str = ""  # a command that has begun and not ended. Loads wait for it.
    step: str = ""  # which that command makes or takes back
    lacks_rows: Literal["", "is being dropped", "has not been read to its end"] = ""

    @property
    def incomplete(self) -> str:
        """Why its models must wait, if they must."""
        if self.unfinished:
            return f"has a command to finish first: `{self.unfinished}`"
        if self.unread:
            return f"has a new key or type, and has yet to read {some_of(sorted(self.unread), 200)} again"
        return self.lacks_rows

    @property
    def is_synced(self) -> bool:
        return bool(self.checkpoints or self.shards)

    @property
    def keys_by_shard(self) -> dict[str, list[str]]:
        """Of a table with no shards, under the empty name."""
        own = next(iter(self.checkpoints.values()), None)
        return self.shards | ({"": own.key} if own else {})

    @property
    def synced_key(self) -> list[str]:
        return next(iter(self.keys_by_shard.values()), [])

    @property
    def is_gone(self) -> bool:
        """From its database, or from every shard."""
        return self.gone_from >= ({*self.shards} or {""})

    def note_gone(self, columns: Iterable[str], where: str) -> None:
        for column in columns:
            self.gone.setdefault(column, set()).add(where)

    def note_present(self, columns: Collection[str], where: str | None = None) -> None:
        """In that shard or partition, or everywhere."""
        for column in self.gone.keys() & columns:
            self.gone[column].discard(where or "")
            if where is None or not self.gone[column]:
                del self.gone[column]

    def add_readings(self, readings: Mapping[str, Mapping[str, str]]) -> None:
        for column, options in readings.items():
            for option, value in options.items():
                if value not in (
                    values := self.readings.setdefault(column, {}).setdefault(option, [])
                ):
                    values.append(value)

    def add_types(self, types: Mapping[str, schema.Type]) -> None:
        """Of a file that the warehouse has taken."""
        for column, kind in types.items():
            if kind == schema.TEXT:
                self.add_readings({column: {"type": "text"}})
            elif kind != schema.NULL:
                self.readings.get(column, {}).pop("type", None)

    def set_hashed(self, is_hashed: Mapping[str, bool]) -> None:
        self.hashed = {c for c in (*self.hashed, *is_hashed) if is_hashed.get(c, True)}

    def with_types(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The reader options, under the types that `elt retype` has given."""
        if not (retyped := {column: dict(how) for column, how in self.retyped.items()}):
            return dict(options)
        given = options.get("types", {}).items()
        types = {name: kind for name, kind in given if names.column_name(name) not in retyped}
        types |= {column: how.pop("type") for column, how in retyped.items()}
        return {**options, "types": types, "retyped": retyped}

    def check_finished(self, error: type[EltError]) -> None:
        if self.unfinished:
            raise error(
                f"A command is changing this table. If it was cut short, finish it: {self.unfinished}"
            )


def read(table: str, shard: str = "") -> TableState:
    return documents.read(layout.state_folder(table, shard), TableState)


def read_all() -> dict[str, TableState]:
    found = documents.read_all(layout.STATE, TableState)
    return {unquote(folder.partition("/")[2]): state for folder, state in found.items()}


def change(table: str, edit: Callable[[TableState], object], shard: str = "") -> None:
    documents.change(layout.state_folder(table, shard), TableState, edit)


def update(table: str, shard: str = "", **fields: Any) -> None:
    documents.update(layout.state_folder(table, shard), TableState, fields)


def note_gone(table: str, shard: str = "") -> bool:
    """Its source no longer has it. False, and nothing is noted, if it was never loaded from there."""
    if was_loaded := bool(read(table, shard).checkpoints):
        change(table, lambda known: known.gone_from.add(shard))
    return was_loaded


def update_each_shard(table: str, **fields: Any) -> None:
    """Or the table, if it has none."""
    for shard in read(table).shards or [""]:
        update(table, shard, **fields)


def carry_checkpoint(new: Ref, old_checksum: str) -> None:
    """For a file that is rewritten, and still has the changes up to the same place."""

    def edit(known: TableState) -> None:
        if found := known.checkpoints.get(file_id(new.partition, old_checksum)):
            known.checkpoints[file_id(new.partition, new.checksum)] = found

    change(new.table, edit, shard_of(new.partition))


def ranking(table: str) -> Ranking:
    """It is learnt from the staging model, and again after an edit of that. It outlasts the model."""
    known, texts = read(table).ranking, models.that_may_rank(table)
    if not texts:
        return Ranking() if known.key and models.has_staging(table) else known
    if known.learnt_from != (digest := names.digest(repr(texts), 16)):
        update(
            table, ranking=(known := replace(models.ranking_in(table, texts), learnt_from=digest))
        )
    return known


def begin(table: str, command: str) -> str:
    """Keeps loads out until `unfinished` is cleared, and saves the state. Returns the command's step."""
    known = read(table)
    if known.unfinished == command and known.step:
        return known.step
    step = new_name()
    storage.write_json(layout.state_before(table, step), to_builtins(known))
    if known.unfinished in ("", command):
        update(table, unfinished=command, step=step)
    return step


def go_back(table: str, step: str) -> None:
    """To the state before a drop or a retype."""
    if (saved := storage.read_json(layout.state_before(table, step))) is not None:
        fields = structs.asdict(documents.converted(saved, TableState))
        update(table, **{k: v for k, v in fields.items() if k not in ("unfinished", "step")})
