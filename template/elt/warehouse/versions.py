"""Tells a new file from one that was renamed, copied or revised, where partitions are named after files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from itertools import permutations

from elt import sources
from elt.errors import HeldBack, Option, Refused
from elt.lake.candidate import THE_LAKE, Candidate
from elt.project import models
from elt.tables import file_names, partitions
from elt.warehouse.ledger import Entry


@dataclass
class Verdict:
    replaces: list[str] = field(default_factory=list)  # other partitions, which go with this load
    left_out: str = ""  # why the file is not loaded


class Versions:
    """Of one file. A date is part of a file's identity, so only those of the same date count."""

    def __init__(self, candidate: Candidate) -> None:
        self.ref, self.note = candidate.ref, candidate.note
        self.date, name = _parts(self.ref.partition)
        self.name = name or self.note.origin.rpartition("/")[2]
        is_named = self.note.modified and f"/{self.note.origin}".endswith(f"/{self.name}")
        # How the partitions start that may be versions of it.
        self.starts: set[str] = set()
        if is_named:
            self.starts = {self.date} if self.date else file_names.starts_of_versions(name)

    def judge(self, near: Mapping[str, Entry]) -> Verdict:
        """It looks at the source, so no lock on the warehouse may be held."""
        verdict = Verdict()
        for partition, entry in sorted(near.items()):
            if partition == self.ref.partition or _parts(partition)[0] != self.date:
                continue
            other = _parts(partition)[1] or self._name_of_date(entry)
            if entry.rows and entry.checksum == self.ref.checksum:
                wins = self._wins_as_copy(other, entry, is_loaded=self.ref.partition in near)
            elif file_names.are_versions(self.name, other):
                wins = self._wins_as_revision(other, partition, entry)
            else:
                continue
            if wins:
                verdict.replaces.append(partition)
            elif wins is False:
                return Verdict(left_out=f"left out, since {other} stands for it")
        return verdict

    def _wins_as_copy(self, other: str, entry: Entry, *, is_loaded: bool) -> bool | None:
        """None if both count."""
        modified, are_parts = self._modified(other), file_names.are_parts(self.name, other)
        is_nested = any(
            file_names.is_in_a_subfolder(*pair) for pair in permutations([self.name, other])
        )
        if is_nested or file_names.are_versions(self.name, other):
            return not modified or (len(self.name), self.name) < (len(other), other)
        if modified and (are_parts or is_loaded):
            return None
        # The next of a series may equal one that was taken away. A renamed file is no newer than it was.
        if not modified and not (are_parts and self._own_time > entry.read_at):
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
        order = models.latest_row_by(self.ref.table)
        if order is None:
            raise Refused(
                f"{self.name} may be a version of {other}, and raw.{self.ref.table} has no key. If the newer "
                "of such files replaces the other, give the option ", Option("revisions", "replace"),
                ". If the rows of both count, give ", Option("revisions", "add"), ".",
            )  # fmt: skip
        if order == "name" and self._is_newer_than(other, entry) != (
            self.ref.partition > partition
        ):
            raise Refused(
                f"Of {self.name} and {other}, the older comes last by name, so the staging model of "
                f"raw.{self.ref.table} would keep its rows. In that model, order by `_loaded_at desc` "
                "in place of the partition."
            )
        return None

    def _is_newer_than(self, other: str, entry: Entry) -> bool:
        if modified := self._modified(other):
            return file_names.by_age({self.name: self._own_time, other: modified})[-1] == self.name
        is_later_name = file_names.name_order(self.name) > file_names.name_order(other)
        return self._own_time > entry.read_at or is_later_name

    @property
    def _own_time(self) -> datetime:
        return datetime.fromisoformat(self.note.modified)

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
