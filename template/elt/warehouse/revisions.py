"""Tells a new file from one that was renamed, copied or revised, where partitions are named after files."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import permutations

from elt import sources
from elt.errors import HeldBack, Option, Refused
from elt.lake import candidate as candidates
from elt.lake import layout, state
from elt.lake.candidate import THE_LAKE, Candidate
from elt.readers import likeness
from elt.readers.columns import FileColumns
from elt.tables import file_names, partitions
from elt.warehouse.ledger import Entry

_DATE = re.compile(r"(?:19|20)\d\d(?:[-_.]?\d\d)+")


@dataclass
class Verdict:
    replaces: list[str] = field(default_factory=list)  # other partitions, which go with this load
    left_out: str = ""  # why the file is not loaded


class Revisions:
    """Of one file. Files of two dates are apart, unless one was only renamed."""

    def __init__(self, candidate: Candidate) -> None:
        self.ref, self.note, self.file = candidate.ref, candidate.note, candidate.file
        self.date, name = _parts(self.ref.partition)
        self.name = name or self.note.origin.rpartition("/")[2]
        is_named = self.note.modified and f"/{self.note.origin}".endswith(f"/{self.name}")
        # How the partitions start that may be versions of it.
        self.starts: set[str] = set()
        if is_named:
            self.starts = {self.date} if self.date else file_names.starts_of_versions(name)

    def judge(self, near: Mapping[str, Entry]) -> Verdict:
        """It looks at the source, so no lock on the warehouse may be held."""
        verdict, is_loaded = Verdict(), self.ref.partition in near
        if self.date and not (is_loaded or self.note.force):
            self._check_date_is_no_new_name(near)
        for partition, entry in sorted(near.items()):
            if partition == self.ref.partition or _parts(partition)[0] != self.date:
                continue
            other = _parts(partition)[1] or self._name_of_date(entry)
            if entry.rows and entry.checksum == self.ref.checksum:
                wins = self._wins_as_copy(other, entry, is_loaded=is_loaded)
            elif file_names.are_versions(self.name, other):
                wins = self._wins_as_revision(other, partition, entry)
            else:
                if file_names.may_be_versions(self.name, other):
                    self._check_is_apart(other, partition, entry, is_loaded=is_loaded)
                continue
            if wins:
                verdict.replaces.append(partition)
            elif wins is False:
                return Verdict(left_out=f"left out, since {other} stands for it")
        return verdict

    def _check_date_is_no_new_name(self, near: Mapping[str, Entry]) -> None:
        """A source may have the same rows day after day, but then each day's file is a new one."""
        equal = {name: e for name, e in near.items() if e.rows and e.checksum == self.ref.checksum}
        for partition, entry in equal.items() if len(equal) == 1 else ():
            was_there = _parts(partition)[0] != self.date and self._own_time <= entry.read_at
            source = entry.source if entry.source != THE_LAKE else None
            if was_there and source and not (sources.is_http(source) or sources.version_of(source)):
                raise HeldBack(
                    f"It seems to be the file of {partition} under a new name, so its rows would count twice. "
                    f"It is held back. If so, run: elt drop {self.ref.table} --partition {shlex.quote(partition)}, "
                    f"and load it again. If both count, run: elt status {self.ref.table} --accept"
                )

    def _check_is_apart(self, other: str, partition: str, entry: Entry, *, is_loaded: bool) -> None:
        """No file is removed on such a hint as `a.csv` beside `a_web.csv`."""
        if self.note.force or self.note.revisions == "add":
            return
        if order := state.ranking(self.ref.table).latest_file:
            if order == "name":
                self._check_name_order(other, partition, entry)
            return
        if is_loaded:
            return
        with candidates.last_accepted(layout.place(self.ref.table, partition)) as held:
            if held and likeness.are_about_the_same_things(
                FileColumns(self.file), FileColumns(held.file)
            ):
                raise HeldBack(
                    f"{self.name} is named like {other} and has like rows, so it may be a revision. It is held "
                    f"back. If both count, run: elt status {self.ref.table} --accept, or give the option ",
                    Option("revisions", "add"), ". If it replaces the other, give it that one's name.",
                )  # fmt: skip

    def _wins_as_copy(self, other: str, entry: Entry, *, is_loaded: bool) -> bool | None:
        """None if both count."""
        modified, are_parts = self._modified(other), file_names.are_parts(self.name, other)
        is_nested = any(
            file_names.is_in_a_subfolder(*pair) for pair in permutations([self.name, other])
        )
        if is_nested or file_names.may_be_versions(self.name, other):
            return not modified or (len(self.name), self.name) < (len(other), other)
        if modified and (are_parts or is_loaded):
            return None
        is_next = are_parts and self._own_time > entry.read_at
        if is_next and _DATE.findall(self.name) != _DATE.findall(other):
            return None
        # The next of a series may equal one that was taken away. A renamed file is no newer than it was.
        if not modified and not is_next:
            return None if is_loaded and are_parts else True
        if self.note.force or self.note.revisions == "add" or is_loaded:
            return None
        raise HeldBack(
            f"{self.name} has the same rows as {other}, so they would count twice. It is held back. If it "
            f"is a copy, remove it from the source. If both count, run: elt status {self.ref.table} --accept"
        )

    def _wins_as_revision(self, other: str, partition: str, entry: Entry) -> bool | None:
        if self.note.revisions == "replace":
            return self._is_newer_than(other, entry)
        if self.note.revisions or self.note.force:
            return None
        order = state.ranking(self.ref.table).latest_file
        if order is None:
            raise Refused(
                f"{self.name} may be a version of {other}, and raw.{self.ref.table} has no key. If the newer "
                "of such files replaces the other, give the option ", Option("revisions", "replace"),
                ". If the rows of both count, give ", Option("revisions", "add"), ".",
            )  # fmt: skip
        if order == "name":
            self._check_name_order(other, partition, entry)
        return None

    def _check_name_order(self, other: str, partition: str, entry: Entry) -> None:
        if self._is_newer_than(other, entry) != (self.ref.partition > partition):
            raise Refused(
                f"Of {self.name} and {other}, the older comes last by name, so the staging model of "
                f"raw.{self.ref.table} would keep its rows. In that model, order by `_loaded_at desc` "
                "in place of the partition."
            )

    def _is_newer_than(self, other: str, entry: Entry) -> bool:
        if modified := self._modified(other):
            return file_names.by_age({self.name: self._own_time, other: modified})[-1] == self.name
        is_later_name = file_names.name_order(self.name) > file_names.name_order(other)
        return self._own_time > entry.read_at or is_later_name

    @property
    def _own_time(self) -> datetime:
        return self.note.modified or self.note.read_at

    def _modified(self, other: str) -> datetime | None:
        version = sources.version_of(self.note.origin.removesuffix(self.name) + other)
        return version[0] if version else None

    def _name_of_date(self, entry: Entry) -> str:
        """Of the file whose partition is only a date."""
        if entry.source not in (None, THE_LAKE):
            return str(entry.source).rpartition("/")[2]
        return list(file_names.originals(self.name))[-1]


def _parts(partition: str) -> tuple[str, str]:
    """Its date and its file's name, either of which may be empty."""
    date, _, name = partition.partition("/")
    return (date, name) if partitions.period_in(partition) else ("", partition)
