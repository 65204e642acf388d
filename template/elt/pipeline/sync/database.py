"""Keeps a raw table equal to a database's table or query."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from elt import readers
from elt.errors import Refused
from elt.lake import private_columns
from elt.pipeline.sync import DELETED, OVERLAP, compare
from elt.pipeline.sync.changelog import Changelog
from elt.pipeline.sync.cursor import Cursor
from elt.pipeline.sync.options import options_for
from elt.pipeline.sync.partitions import Entries
from elt.pipeline.sync.reader import Reader
from elt.ref import Synced
from elt.sources.database import Rows
from elt.tables import names
from elt.tables.losses import MOST_DELETED

if TYPE_CHECKING:
    from elt.pipeline.sync.wal import Following


def follow(
    source: Rows,
    *,
    table: str,
    key: Sequence[str] | None,
    cursor: str = "",
    overlap: timedelta = OVERLAP,
    deletes: bool = True,
    verify: timedelta | None = timedelta(0),
    most_deleted: float = MOST_DELETED,
    force: bool = False,
    wal: "Following | None" = None,
    lately: Entries | None = None,
    **given: Any,
) -> Synced:
    """It compares the two, unless that was done within `verify`, and a cursor or the log can go on."""
    if not (verify is None or isinstance(verify, timedelta)):
        raise Refused(f"`verify` is {verify!r}. Write it like verify=timedelta(days=1).")
    named = options_for(source, table, given)
    options = sync_options(source, table, key, given)
    has = map(options.stored_name, source.names())
    is_usable = key and cursor and (options.stored_name(cursor) in has or source.query)
    cursor = cursor if is_usable and verify != timedelta(0) and not wal else ""
    most_deleted = 1 if force else most_deleted
    with Changelog.open(table, key or (), cursor, options, most_deleted, lately) as log:
        log.origin, reader = str(source), Reader(source, log)
        reader.check_columns(named, force=force)
        has_its_columns = log.checkpoint.columns == list(reader.spelled)
        may_go_on = has_its_columns and not log.is_proof_due(verify)
        if wal:
            if not (may_go_on and wal.go_on(reader, deletes=deletes)):
                _prove(reader, named, deletes=deletes or not key)
            log.settle(replace(log.checkpoint, wal=wal.position(reader)))
        elif cursor:
            found = Cursor(reader, overlap)
            new = found.moved()
            if may_go_on and found.can_go_on:
                log.finish(found.changes(log.checkpoint, new), replace(new, total=""))
            else:
                found.changes(new, new)  # only to know them again
                _prove(reader, named, deletes=deletes)
                moved = {"greatest": new.greatest, "since": new.since, "watermarks": new.watermarks}
                log.settle(replace(log.checkpoint, seen=log.save_seen(), **moved))  # type: ignore[arg-type]
        else:
            _prove(reader, named, deletes=deletes or not key)
        log.compact_if_due()
        return log.result()


def sync_options(
    source: Rows, table: str, key: Sequence[str] | None, given: Mapping[str, Any]
) -> readers.Options:
    options = private_columns.for_source(
        names.table_name(table), source, options_for(source, table, given)
    )
    return replace(
        options, types={**options.types, **dict.fromkeys([DELETED] * bool(key), "boolean")}
    )


def _prove(reader: Reader, options: readers.Options, *, deletes: bool) -> None:
    log, columns = reader.log, list(reader.spelled)
    is_new = log.is_full or not log.ledger
    with log.proving(), reader.server.snapshot(reader.source, row_security=options.row_security):
        if reader.maybe_digests:
            compare.make_equal(reader, log, deletes=deletes)
        else:
            log.make_equal(*reader.files([]), deletes=deletes)
        if not (is_new or log.changed) and {*columns} - {*log.checkpoint.columns}:
            log.append(next(reader.files(["1 = 0"])), for_its_columns=True)
    log.settle(replace(log.checkpoint, columns=columns))
