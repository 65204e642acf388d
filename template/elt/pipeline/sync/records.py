"""Reads what has changed from a generator or an API, which is told where to start."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from elt.errors import Option, Refused
from elt.lake import private_columns
from elt.pipeline.sync import OVERLAP
from elt.pipeline.sync.changelog import Changelog
from elt.readers.columns import FileColumns
from elt.ref import Synced
from elt.tables import names, schema
from elt.tables.checkpoint import Checkpoint, tagged, untagged
from elt.tables.losses import MOST_DELETED

TIMES = ("date", "timestamp", "timestamptz", "text")


def follow(
    records: Callable[[Any], Iterable[Any]], *, verify: timedelta | None = None, **how: Any
) -> Synced:
    return follow_files(lambda _, since: records(since), verify=verify, **how)


def follow_files(
    read: Callable[[Changelog, Any], Any],
    *,
    table: str,
    key: Sequence[str],
    cursor: str,
    overlap: timedelta = OVERLAP,
    verify: timedelta | None = timedelta(0),
    deletes: bool = True,
    most_deleted: float = MOST_DELETED,
    force: bool = False,
    review: Callable[[Changelog, Path], pa.Table] | None = None,
    began: datetime | None = None,
    **given: Any,
) -> Synced:
    """`read` gives the records since a cursor, or all for None, as one iterable or one JSON Lines file.

    `review` is shown a whole read, and returns digests of the keys that stay although the read lacks them.
    `began` is for a read that goes on after a pause.
    """
    options = private_columns.options_for(names.table_name(table), given)
    with Changelog.open(table, key, cursor, options, 1 if force else most_deleted) as log:
        is_first = not log.ledger or bool(log.checkpoint.position)
        is_whole = (
            is_first
            or log.is_full
            or not cursor
            or (verify is not None and log.is_proof_due(verify))
        )
        with log.proving() if is_whole else nullcontext():
            data = read(log, None if is_whole else untagged(log.checkpoint.since))
            file, old = converted(log, data), replace(log.checkpoint, position=[])
            if not (
                FileColumns(file).rows or (is_whole and (log.ledger or isinstance(data, Path)))
            ):
                return log.result()
            if not (force or log.is_full or is_first):
                _check_keys(log, file)
            new, changed = old, file
            if cursor and FileColumns(file).rows:
                new, changed = _by_cursor(log, file, old, overlap, began)
            kept = review(log, file) if review and deletes and is_whole and not is_first else None
            if is_whole and not (is_first or log.is_full):
                log.make_equal(file, deletes=deletes, kept=kept)
                log.settle(replace(new, seen=log.save_seen()) if new != old else old)
            elif cursor and FileColumns(file).rows:
                log.finish(
                    file if is_whole else _without_outdated(log, changed, _ordering(log, file)), new
                )
            else:
                log.fill([file])
                log.settle(new, is_compact=True)
        log.compact_if_due()
        return log.result()


def new_file(log: Changelog) -> Path:
    """An empty one, for JSON Lines."""
    (folder := log.sets.new_file().with_suffix("")).mkdir()
    (file := folder / "records.jsonl").touch()
    return file


def load_part(log: Changelog, data: Any) -> Path:
    """Stores what is new among some records. It deletes nothing, and leaves the cursor where it is."""
    if FileColumns(file := converted(log, data)).rows:
        if log.most_deleted < 1:
            _check_keys(log, file)
        log.make_equal(file, deletes=False)
    return file


def converted(log: Changelog, data: Any) -> Path:
    """Each key's latest record."""
    if isinstance(data, Path) and not data.stat().st_size:
        data = pa.table({column: pa.nulls(0) for column in log.key})
    file = log.sets.with_no_tombstones(log.convert(data))
    if not FileColumns(file).rows:
        return file
    return log.sets.last_of_each_key(file, _ordering(log, file) if log.cursor else "", log.cursor)


def _by_cursor(
    log: Changelog, file: Path, old: Checkpoint, overlap: timedelta, began: datetime | None
) -> tuple[Checkpoint, Path]:
    """Where the next read starts, and the records that the last one did not have."""
    known = (
        _greatest(log, file, _ordering(log, file), began or datetime.now(UTC)),
        untagged(old.greatest),
    )
    greatest = max((each for each in known if each is not None), key=_comparable, default=None)
    since = _minus(greatest, overlap)
    changed = log.changes_in(file, None if since is None else _comparable(since))
    return replace(old, greatest=tagged(greatest), since=tagged(since)), changed


def _check_keys(log: Changelog, file: Path) -> None:
    """A record may leave a key out, so only one that the last records all had counts as lost."""
    has = FileColumns(file).types
    for last in map(FileColumns, islice(log.newest_first(), 1)):
        gained = [column for column in has if column not in last.types]
        absent = [
            c for c in last.types if gained and c not in has and not log.options.is_dropped(c)
        ]
        lost = [c for c in absent if not any(values.null_count for (values,) in last.batches([c]))]
        log.check_no_rename(lost, gained)


def _without_outdated(log: Changelog, file: Path, order: str) -> Path:
    """A replica that lags may send a record of which the table has a later version."""
    for stored in log.newest_first() if FileColumns(file).rows else ():
        rows, held = log.sets.rows(file, log.cursor), log.sets.rows(stored, log.cursor)
        later = f"select key, {order} as mark from {held} where {order} > (select min({order}) from {rows})"
        if not log.sets.count(later):
            break
        outdated = f"from ({later}) as held where held.key = sent.key and held.mark > {order}"
        file = log.sets.only(
            file, f"select position from {rows} as sent where not exists ({outdated})"
        )
    return file


def _ordering(log: Changelog, file: Path) -> str:
    """SQL by which the file's cursors sort."""
    kind = FileColumns(file).types.get(log.cursor)
    if kind and (kind.kind in schema.NUMBERS or kind == schema.NULL):
        return "cursor"
    rows, order = log.sets.rows(file, log.cursor), "try_cast(cursor as timestamptz)"
    if (
        kind
        and kind.kind in TIMES
        and not log.sets.count(f"from {rows} where cursor is not null and {order} is null")
    ):
        return order
    raise Refused(
        f"The records for raw.{log.table} must have {log.cursor!r} as a number, a datetime or text "
        "such as 2024-03-01T10:00:00Z. Convert it in the generator, or name its type with ",
        Option("types"),
        ".",
    )


def _greatest(log: Changelog, file: Path, order: str, latest: datetime) -> Any:
    # One record with a date in the future must not hide all others.
    usable = "cursor is not null" if order == "cursor" else f"{order} <= '{latest}'"
    last = f"select position from {log.sets.rows(file, log.cursor)} where {usable} order by {order} desc limit 1"
    batches = FileColumns(log.sets.only(file, last)).batches([log.cursor])
    return next((value for (values,) in batches for value in values.to_pylist()), None)


def _comparable(cursor: Any) -> Any:
    if not isinstance(cursor, str | date):
        return cursor
    try:
        moment = datetime.fromisoformat(str(cursor))
    except ValueError:
        raise Refused(
            f"The cursor {cursor!r} is no time in ISO 8601. Convert it in the generator."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _minus(cursor: Any, overlap: timedelta) -> Any:
    """An earlier time, spelled as the source spells it. A number stays as it is."""
    if not isinstance(cursor, str | date):
        return cursor
    earlier = datetime.fromisoformat(str(cursor)) - overlap
    if isinstance(cursor, date):
        return earlier if isinstance(cursor, datetime) else earlier.date()
    if len(cursor) <= len("2024-03-01"):
        return earlier.date().isoformat()
    text = earlier.isoformat(cursor[10], "seconds")
    return text.replace("+00:00", "Z") if cursor.endswith("Z") else text
