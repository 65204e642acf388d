"""Whom `elt erase` has erased, as keyed digests in `erased/`."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from elt.lake import documents

if TYPE_CHECKING:
    from elt.readers.erasure import Rule

FOLDER = "erased"


class Entry(Struct, omit_defaults=True):
    table: str  # empty for every table
    columns: list[str]
    digests: set[str]
    is_history: bool = False  # of keys whose earlier rows go too. It ends with its erase.
    shard: str = ""


class Done(Struct):
    at: datetime
    rows: dict[str, int]  # by table


class Erasures(Struct, omit_defaults=True):
    entries: list[Entry] = []
    pending: dict[str, int] | None = None  # the rows of an erase that has begun and not ended
    done: list[Done] = []

    def add(self, entries: Iterable[Entry]) -> list[Entry]:
        """Returns what was new of them."""
        new = []
        for entry in entries:
            kind = structs.replace(entry, digests=set())
            same = next(
                (e for e in self.entries if structs.replace(e, digests=set()) == kind), None
            )
            if same is None:
                self.entries.append(same := kind)
            if digests := entry.digests - same.digests:
                same.digests |= digests
                new.append(structs.replace(entry, digests=digests))
        return new


def read() -> Erasures:
    return documents.read(FOLDER, Erasures)


def change(edit: Callable[[Erasures], object]) -> None:
    documents.change(FOLDER, Erasures, edit)


def rules_for(table: str) -> "list[Rule]":
    if not (
        own := [
            each for each in read().entries if each.table in ("", table) and not each.is_history
        ]
    ):
        return []
    from elt.readers.erasure import Rule

    return [Rule(each.columns, each.digests, shard=each.shard) for each in own]
