"""What a log says was written to a table, as numbered rows for its history. They wait on disk."""

import pickle
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from elt.pipeline.sync import versions
from elt.sources.database.written import UNCHANGED, Values, Written
from elt.tables import names

ROWS_IN_A_PART, BYTES_IN_A_PART = 50_000, 2**24
AS_NOW = 1  # in the place of a value that the row still has
Row = dict[str, Any]  # by stored name


class Spool:
    def __init__(self, folder: Path) -> None:
        self.folder, self._size = folder, 0
        self._waiting: dict[str, list[Written]] = defaultdict(list)

    def add(self, written: Iterable[Written]) -> None:
        for each in written:
            self._waiting[each.table].append(each)
            self._size += _size(each.new or each.old)
            while self._size > BYTES_IN_A_PART and self._waiting:
                table, some = self._waiting.popitem()
                with self._file(table).open("ab") as file:
                    pickle.dump(some, file)
            self._size *= bool(self._waiting)

    def of(self, table: str) -> Iterator[Written]:
        yield from _unpickled(self._file(table))
        yield from self._waiting.get(table, ())

    def _file(self, table: str) -> Path:
        return self.folder / f"{names.digest(table, 16)}.written"


class NumberedRows:
    """Turns what was written into numbered rows, and finds where each large value that they lack is."""

    def __init__(
        self,
        key: list[str],
        stored: dict[str, str],
        columns: Collection[str],
        needed: Collection[str],
        present: Collection[str],
    ) -> None:
        """A written row must have the `needed` columns, or one was under a name that we never saw.

        The source can still tell a row's values in the `present` ones.
        """
        self.key, self.stored, self.columns = key, stored, columns
        self.needed, self.present = {*needed}, present
        self.is_unclear, self.count = False, 0
        self.has_missed_one = False  # of the table's changes
        self.lacking: versions.Lacking = {}
        self._open: dict[tuple[Any, ...], list[tuple[int, int, str]]] = defaultdict(list)

    def follow(self, written: Iterator[Written], not_before: datetime | None, spill: Path) -> None:
        self.file = spill
        with spill.open("wb") as file:
            for each in written:
                at = max(each.at, not_before + timedelta(microseconds=1)) if not_before else each.at
                pickle.dump(list(self._rows(each, at.isoformat())), file)

    def parts(self) -> Iterator[list[list[Any]]]:
        """Each row is its number, its time, whether it is deleted, and then its values."""
        some, size = list[list[Any]](), 0
        for number, at, is_deleted, row in _unpickled(self.file):
            lacks = self.lacking.get(number, (0, ()))[1]
            values = (
                None if c in lacks else AS_NOW if row.get(c) is UNCHANGED else row.get(c)
                for c in self.columns
            )
            some.append([number, at, is_deleted, *values])
            if (size := size + _size(row)) > BYTES_IN_A_PART or len(some) >= ROWS_IN_A_PART:
                yield some
                some, size = [], 0
        if some:
            yield some

    def _rows(self, written: Written, at: str) -> Iterator[tuple[int, str, bool | None, Row]]:
        old, new = self._named(written.old), self._named(written.new or {})
        new |= {c: old[c] for c, value in new.items() if value is UNCHANGED and c in old}
        old_key, new_key = (tuple(row.get(column) for column in self.key) for row in (old, new))
        is_new_clear = written.new is None or (_is_whole(new_key) and self.needed <= new.keys())
        if not is_new_clear or ((old or written.new is None) and not _is_whole(old_key)):
            self.is_unclear = self.has_missed_one = True
            return
        if self.has_missed_one and any(each is UNCHANGED for each in new.values()):
            self.is_unclear = True  # with older values filled in, it might never have existed
            return
        follows = self.count  # the row whose key had the values that this one lacks
        if old and old_key != new_key:
            self._change(old_key, self.columns)
            yield self._next(), at, True, dict(zip(self.key, old_key, strict=True))
        if written.new is not None:
            unchanged = [c for c in self.columns if new.get(c) is UNCHANGED]
            self._change(new_key, [c for c in self.columns if c not in unchanged])
            for column in unchanged:
                self._open[new_key].append((self.count, follows, column))
            self._change(new_key, [c for c in unchanged if c not in self.present])
            yield self._next(), at, None, new

    def _change(self, key: tuple[Any, ...], columns: Collection[str]) -> None:
        """The row no longer has the values that it had in these, so they must come from an earlier version."""
        if waiting := self._open.get(key):
            for number, follows, column in (each for each in waiting if each[2] in columns):
                self.lacking.setdefault(number, (follows, []))[1].append(column)
            self._open[key] = [each for each in waiting if each[2] not in columns]

    def _named(self, values: Values) -> Row:
        return {self.stored[name]: value for name, value in values.items() if name in self.stored}

    def _next(self) -> int:
        self.count += 1
        return self.count - 1


def _is_whole(key: tuple[Any, ...]) -> bool:
    return all(isinstance(each, str) for each in key)


def _size(values: Mapping[str, Any]) -> int:
    return sum(len(each) + 60 if isinstance(each, str) else 8 for each in values.values())


def _unpickled(file: Path) -> Iterator[Any]:
    """Of a file of our own, which has one list after another."""
    if file.exists():
        with file.open("rb") as stream:
            while stream.peek(1):
                yield from pickle.load(stream)
