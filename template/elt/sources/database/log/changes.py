"""Reads from a slot which keys have changed, up to a snapshot. It moves nothing."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from elt.errors import EltError, Interrupted
from elt.sources.database.log import decoders, slots
from elt.sources.database.log.tables import Logged
from elt.sources.database.postgres import Postgres
from elt.sources.database.written import ChangedKeys

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Changes(ChangedKeys):
    end: int  # the snapshot has every change up to this place in the log
    reached: int  # and none after this place
    snapshot: str
    is_exact: bool = True  # False if that is not known, so that the next run compares too


def read(server: Postgres, slot: slots.Slot, tables: Mapping[str, Logged], folder: Path) -> Changes:
    """Call it within the server's snapshot."""
    (row,) = server.rows("select pg_current_snapshot()::text as snapshot")
    is_visible = visibility(row["snapshot"])
    # Its commit brings all before it to disk, from where alone the log is read.
    with slots.administering(server, "set local synchronous_commit = local") as db:
        db.execute("select pg_logical_emit_message(true, 'elt', '')")
    (end,) = server.one("select (pg_current_wal_flush_lsn() - '0/0')::int8")
    changes = Changes(folder, end=end, reached=end, snapshot=row["snapshot"])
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
