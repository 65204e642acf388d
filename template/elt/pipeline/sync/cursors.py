"""A cursor is a column that grows with each change. Each read overlaps the one before, for late commits."""

from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from msgspec import Struct

from elt.errors import Refused
from elt.lake import layout, row_sets, storage
from elt.pipeline.sync.changelog import Changelog
from elt.readers import Options
from elt.readers.columns import FileColumns

Tagged = list[str]  # a value's type and its text

_PARSERS: dict[str, Any] = {
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "int": int,
    "float": float,
    "Decimal": Decimal,
    "bytes": bytes.fromhex,
}


class Cursor(Struct, frozen=True):
    column: str = ""
    greatest: Tagged | None = None  # that has been read
    since: Tagged | None = None  # where the next read starts
    # For a number: pairs of a time and the greatest cursor then, from which `since` is worked out.
    watermarks: list[tuple[float, Tagged | None]] = []
    seen: str = ""  # the checksum of the file that lists the rows which will be read again

    def of(self, column: str) -> "Cursor":
        """Another column says nothing of what has been read."""
        return self if column == self.column else Cursor(column)


def tagged(value: Any) -> Tagged | None:
    if value is None:
        return None
    return [type(value).__name__, value.hex() if isinstance(value, bytes) else str(value)]


def untagged(value: Tagged | None) -> Any:
    return value and _PARSERS.get(value[0], str)(value[1])


def stored_column(given: str, key: list[str], options: Options) -> str:
    if given and not key:
        raise Refused("A cursor needs a key.")
    if (column := given and options.stored_name(given)) in options.private:
        raise Refused(f"The cursor {column} is stored, so it cannot be dropped or hashed.")
    return column


def unseen(log: Changelog, file: Path, last: Cursor, since: Any) -> Path:
    """The rows that the last read did not have just so. It notes those from `since` on, for `save_seen`."""
    db, before = log.sets.db, log.sets.new_file()
    db.execute("create or replace table seen (fingerprint varchar)")
    if not FileColumns(file).rows:
        return file
    rows = log.sets.rows(file, last.column)
    kind = "timestamptz" if isinstance(since, datetime) else "double"
    is_older = (
        "false" if since is None else f"try_cast(cursor as {kind}) < {row_sets.literal(since)}"
    )
    db.execute(f"insert into seen select fingerprint from {rows} where ({is_older}) is not true")
    is_there = last.seen and storage.get(layout.seen_rows(log.table, log.shard), before)
    if not (is_there and layout.checksum(before) == last.seen):
        return file
    new = f"select position from {rows} anti join {row_sets.read(before)} using (fingerprint)"
    return log.sets.only(file, new)


def save_seen(log: Changelog) -> str:
    """Returns the file's checksum."""
    log.sets.db.execute(f"copy seen to {row_sets.literal(seen := log.sets.new_file())}")
    storage.put(layout.seen_rows(log.table, log.shard), seen)
    return layout.checksum(seen)
