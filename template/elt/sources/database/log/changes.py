"""Reads from a slot which keys have changed, up to a snapshot. It moves nothing."""

import glob
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from elt.errors import EltError, Interrupted
from elt.sources.database.log import decoders, slots
from elt.sources.database.log.tables import Key, Logged
from elt.sources.database.postgres import Postgres

log = logging.getLogger(__name__)

KEYS_IN_MEMORY = 200_000


@dataclass
class Changes:
    """All by raw table."""

    folder: Path
    end: int  # the snapshot has every change up to this place in the log
    reached: int  # and none after this place
    snapshot: str
    is_exact: bool = True  # False if that is not known, so that the next run compares too
    unclear: set[str] = field(default_factory=set)  # those that must be compared
    deletes: Counter[str] = field(default_factory=Counter)
    _files: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    _found: dict[str, list[Key]] = field(default_factory=lambda: defaultdict(list))

    def add(self, changes: Iterable[decoders.Change]) -> None:
        for table, key, is_delete in changes:
            if key is None:
                self.unclear.add(table)
            else:
                self._found[table].append(key)
                self.deletes[table] += is_delete
        if sum(map(len, self._found.values())) > KEYS_IN_MEMORY:
            for table in list(self._found):
                self._spill(table)

    def keys(self, table: str) -> Iterator[Key]:
        """Each once."""
        if table not in self._files:
            yield from dict.fromkeys(self._found[table])
            return
        self._spill(table)
        config: Any = {"memory_limit": "150MB", "temp_directory": str(self.folder / "duckdb")}
        with duckdb.connect(config=config) as db:
            files = list(map(glob.escape, self._files[table]))
            db.execute("select distinct * from read_parquet($1)", [files])
            while rows := db.fetchmany(50_000):
                yield from rows

    def _spill(self, table: str) -> None:
        if keys := self._found.pop(table, None):
            columns = {f"c{n}": column for n, column in enumerate(zip(*keys, strict=True))}
            pq.write_table(pa.table(columns), file := self.folder / f"{os.urandom(8).hex()}.keys")
            self._files[table].append(str(file))


def read(server: Postgres, slot: slots.Slot, tables: Mapping[str, Logged], folder: Path) -> Changes:
    """Call it within the server's snapshot."""
    (row,) = server.rows("select pg_current_snapshot()::text as snapshot")
    is_visible = visibility(row["snapshot"])
    # Its commit brings all before it to disk, from where alone the log is read.
    with slots.administering(server, "set local synchronous_commit = local") as db:
        db.execute("select pg_logical_emit_message(true, 'elt', '')")
    (end,) = server.one("select (pg_current_wal_flush_lsn() - '0/0')::int8")
    changes = Changes(folder, end, end, row["snapshot"])
    kind = decoders.PgOutput if slot.plugin == slots.PGOUTPUT else decoders.TestDecoding
    decoder = kind(tables)
    query = (
        "select (lsn - '0/0')::int8 as place, xid::text::int8 as xid, data "
        f"from {decoder.source(server, slot.name, slots.as_lsn(changes.end))}"
    )
    try:
        for batch in server.batches(query, is_apart=True) if tables else ():
            changes.add(decoder.changes(batch["data"].to_pylist()))
            if late := [xid for xid in batch["xid"].unique().to_pylist() if not is_visible(xid)]:
                places = batch["place"].filter(pc.is_in(batch["xid"], pa.array(late)))
                # The next run reads those again.
                changes.end = max(slot.start, min(changes.end, pc.min(places).as_py()))
    except Interrupted:
        raise
    except EltError as error:  # such as for a row of over 1 GB, in anyone's table
        log.warning("The log cannot be read, so all tables are compared. %s", error)
        changes.unclear.update(tables)
        changes.is_exact = False
    return changes


def visibility(snapshot: str) -> Callable[[int], bool]:
    """Tells whether the snapshot has a transaction. The log has only the low 32 bits of its id."""
    _, end, running = snapshot.split(":")
    open_ones = {int(each) % 2**32 for each in running.split(",") if each}
    return lambda xid: xid not in open_ones and 0 < (int(end) - xid) % 2**32 < 2**31
