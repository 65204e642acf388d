"""A read that waits for its API's quota while its task is off the worker.

The records so far are loaded. The lake keeps the position, and a digest of each of their keys, so that
the rest of the read can still tell which records are gone.
"""

from dataclasses import dataclass, field
from datetime import datetime

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from elt.lake import layout, state, storage
from elt.project import paths
from elt.ref import Synced
from elt.sources.api.listing import Blank, Position

NOTE = b"pause"  # in the file's metadata


@dataclass
class Pause:
    run_id: str
    began: datetime
    since: str  # the cursor that the read was given
    position: Position
    blanks: dict[str, Blank] = field(default_factory=dict)
    synced: list[Synced] = field(default_factory=list)  # what the run has done, also to this table


def save(table: str, pause: Pause, keys: pa.Table, until: datetime) -> None:
    with paths.private_scratch() as folder:
        noted = keys.replace_schema_metadata({NOTE: msgspec.json.encode(pause)})
        pq.write_table(noted, file := folder / "paused.parquet")
        storage.put(layout.paused_read(table), file)
    state.update(table, paused_until=until)


def take(table: str, run_id: str) -> tuple[Pause, pa.Table] | None:
    """It serves once, and only its own run. Any other try reads from the start."""
    if not state.read(table).paused_until:
        return None
    with paths.private_scratch() as folder:
        is_there = storage.get(layout.paused_read(table), file := folder / "paused.parquet")
        keys = pq.read_table(file) if is_there else None
    storage.remove(layout.paused_read(table))
    state.update(table, paused_until=None)
    if keys is None:
        return None
    pause = msgspec.json.decode(keys.schema.metadata[NOTE], type=Pause)
    return (pause, keys.replace_schema_metadata()) if pause.run_id == run_id else None
