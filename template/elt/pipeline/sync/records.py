"""Records of a source that is told where to start: a generator, or through `api.py` an API."""

from abc import abstractmethod
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
from msgspec import Struct, structs

from elt import readers
from elt.errors import Option, Refused
from elt.lake import private_columns
from elt.pipeline.sync import cursors, sparse
from elt.pipeline.sync.changelog import Changelog
from elt.pipeline.sync.cursors import Cursor, tagged, untagged
from elt.pipeline.sync.plans import How, RecordsPlan
from elt.pipeline.sync.source import Source, Table
from elt.readers.columns import FileColumns
from elt.tables import names, schema

TIMES = ("date", "timestamp", "timestamptz", "text")


class Position(Struct, frozen=True):
    cursor: Cursor = Cursor()
    page: list[Any] = []  # where a first read goes on, until it has ended


class Records(Table[Position]):
    position = Position
    began: datetime | None = None  # of a read that goes on after a pause

    def __init__(
        self, key: Sequence[str], options: readers.Options, origin: str, how: How, cursor: str
    ) -> None:
        super().__init__(key, options, origin, deletes=how.deletes)
        self.how, self.cursor = how, cursors.stored_column(cursor, self.key, options)

    @abstractmethod
    def read(self, log: Changelog, last: Position, since: Any) -> Any:
        """The records since a cursor's value, or all for None, in the form of `everything`."""

    def kept(self, log: Changelog, listed: Path) -> pa.Table | None:
        """Digests of the keys that stay, although this whole read lacks them."""
        return None

    def changes(self, log: Changelog, since: Position) -> Position | None:
        if since.page or not self.cursor:
            return None
        last = since.cursor.of(self.cursor)
        file = self.latest(log, self.read(log, since, untagged(last.since)))
        if FileColumns(file).rows:
            if not self.how.force:
                sparse.check_no_rename(log, file)
            sparse.note_gone_fields(log, file, share=1)
            new, changed = self._moved(log, file, last)
            changed = _without_outdated(log, changed, self.cursor, self._ordering(log, file))
            if FileColumns(changed).rows:
                last = structs.replace(new, seen=cursors.save_seen(log))
                log.append(changed, Position(last))
        return self._at(log, last)

    def make_equal(self, log: Changelog, since: Position) -> Position:
        is_first, last = bool(since.page) or not log.ledger, since.cursor.of(self.cursor)
        file = self.latest(log, data := self.read(log, since, None))
        if not (FileColumns(file).rows or log.ledger or isinstance(data, Path)):
            return since
        if not (self.how.force or log.is_full or is_first):
            sparse.check_no_rename(log, file)
        if FileColumns(file).rows and not self.began:
            sparse.note_gone_fields(log, file, share=0.5)
        new = self._moved(log, file, last)[0] if self.cursor and FileColumns(file).rows else last
        kept = self.kept(log, file) if self.deletes and not is_first else None
        if is_first or log.is_full:
            log.fill([file])
            log.note_compact()
        else:
            log.make_equal(file, deletes=self.deletes, kept=kept)
        return self._at(
            log, last if new == last else structs.replace(new, seen=cursors.save_seen(log))
        )

    def load_part(self, log: Changelog, data: Any) -> Path:
        """Stores what is new among some records. It deletes nothing, and leaves the cursor where it is."""
        if FileColumns(file := self.latest(log, data)).rows:
            if log.most_deleted < 1:
                sparse.check_no_rename(log, file)
            log.make_equal(file, deletes=False)
        return file

    def latest(self, log: Changelog, data: Any) -> Path:
        """Each key's latest record."""
        if not self.cursor:
            return log.latest(data)
        if not FileColumns(file := log.records(data)).rows:
            return file
        return log.sets.last_of_each_key(file, self._ordering(log, file), self.cursor)

    def _at(self, log: Changelog, cursor: Cursor) -> Position:
        log.reached = cursor.greatest[1] if cursor.greatest else ""
        return Position(cursor)

    def _moved(self, log: Changelog, file: Path, old: Cursor) -> tuple[Cursor, Path]:
        """Where the next read starts, and the records that the last one did not have."""
        order, latest = self._ordering(log, file), self.began or datetime.now(UTC)
        known = _greatest(log, file, self.cursor, order, latest), untagged(old.greatest)
        greatest = max((each for each in known if each is not None), key=_comparable, default=None)
        since = _minus(greatest, self.how.overlap)
        changed = cursors.unseen(log, file, old, None if since is None else _comparable(since))
        return structs.replace(old, greatest=tagged(greatest), since=tagged(since)), changed

    def _ordering(self, log: Changelog, file: Path) -> str:
        """SQL by which the file's cursors sort."""
        kind = FileColumns(file).types.get(self.cursor)
        if kind and (kind.kind in schema.NUMBERS or kind == schema.NULL):
            return "cursor"
        rows, order = log.sets.rows(file, self.cursor), "try_cast(cursor as timestamptz)"
        unlike_a_time = f"from {rows} where cursor is not null and {order} is null"
        if kind and kind.kind in TIMES and not log.sets.count(unlike_a_time):
            return order
        raise Refused(
            f"The records for raw.{log.table} must have {self.cursor!r} as a number, a datetime or text "
            "such as 2024-03-01T10:00:00Z. Convert it in the generator, or name its type with ",
            Option("types"),
            ".",
        )


class Generator(Source):
    def __init__(self, plan: RecordsPlan, how: How) -> None:
        self.plan, self.how = plan, how

    def table(self, name: str) -> Records:
        return _Generated(self.plan, name, self.how)


class _Generated(Records):
    def __init__(self, plan: RecordsPlan, name: str, how: How) -> None:
        options = private_columns.options_for(names.table_name(name), how.reading)
        super().__init__(plan.keys[name] or (), options, "Python", how, how.cursor)
        # With no `verify`, nobody has said that it gives all records when it is asked for them.
        self.deletes &= how.verify is not None or not how.cursor
        self.generator = plan.records

    def everything(self) -> Any:
        return self.generator(None)

    def read(self, log: Changelog, last: Position, since: Any) -> Any:
        return self.generator(since)


def new_file(log: Changelog) -> Path:
    """An empty one, for JSON Lines."""
    (folder := log.sets.new_file().with_suffix("")).mkdir()
    (file := folder / "records.jsonl").touch()
    return file


def _without_outdated(log: Changelog, file: Path, cursor: str, order: str) -> Path:
    """A replica that lags may send a record of which the table has a later version."""
    for stored in log.newest_first() if FileColumns(file).rows else ():
        rows, held = log.sets.rows(file, cursor), log.sets.rows(stored, cursor)
        later = f"select key, {order} as newest from {held} where {order} > (select min({order}) from {rows})"
        if not log.sets.count(later):
            break
        outdated = f"from ({later}) as held where held.key = sent.key and held.newest > {order}"
        file = log.sets.only(
            file, f"select position from {rows} as sent where not exists ({outdated})"
        )
    return file


def _greatest(log: Changelog, file: Path, cursor: str, order: str, latest: datetime) -> Any:
    # One record with a date in the future must not hide all others.
    usable = "cursor is not null" if order == "cursor" else f"{order} <= '{latest}'"
    last = f"select position from {log.sets.rows(file, cursor)} where {usable} order by {order} desc limit 1"
    batches = FileColumns(log.sets.only(file, last)).batches([cursor])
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
