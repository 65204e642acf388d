"""What each table's last loads have changed, in `activity/`, and which of them were unusual."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from msgspec import Struct

from elt.lake import documents, layout, storage
from elt.tables import names, usual
from elt.tables.partitions import WHOLE_TABLE, period_in
from elt.tables.usual import Change

if TYPE_CHECKING:
    from elt.readers.columns import FileColumns

MOST_CHANGES = 1100  # over six weeks of hourly loads
MOST_SHARES = 15
SHOWN_FOR = timedelta(days=3)


class Finding(Struct, frozen=True):
    at: datetime
    what: str
    partition: str = ""


class Activity(Struct, omit_defaults=True):
    table: str = ""
    shard: str = ""
    is_synced: bool = False
    rows: int = 0
    changes: list[Change] = []  # in order
    nulls: dict[str, list[float]] = {}  # by column, its share in the last large loads
    findings: list[Finding] = []

    @property
    def open_findings(self) -> list[Finding]:
        return [each for each in self.findings if datetime.now(UTC) - each.at < SHOWN_FOR]


class Filled:
    """Counts the values of each column in the rows that a load brings."""

    def __init__(self) -> None:
        self.rows, self.values = 0, Counter[str]()

    def add(self, file: "FileColumns") -> "Filled":
        if not file.count(names.DELETED):  # a tombstone may have only its key
            self.rows += file.rows
            self.values.update({c: file.count(c) for c in file.types if not c.startswith("_elt_")})
        return self

    @property
    def nulls(self) -> dict[str, float]:
        values = self.values.items() if self.rows >= usual.FEWEST_ROWS else ()
        return {column: round(1 - count / self.rows, 2) for column, count in values}


def note_sync(
    table: str,
    shard: str,
    counts: tuple[int, int],
    rows: int | None,
    filled: Filled,
    *,
    is_whole: bool,
) -> list[str]:
    """`counts` are the new or changed rows, and the deleted ones. `rows` is what the table has now, if that is known."""
    (changed, deleted), now, found = counts, datetime.now(UTC), list[str]()

    def edit(known: Activity) -> None:
        if known.changes and known.changes[-1].at == now:
            return
        added = 0 if rows is None else min(max(rows - known.rows + deleted, 0), changed)
        is_first = is_whole or not known.table
        change = Change(now, added, changed - added, deleted, known.rows or (rows or 0) + deleted)
        found[:] = [] if is_whole else usual.unusual_counts(known.changes, change, is_file=False)
        known.changes += [] if is_first else [change]
        known.table, known.shard, known.is_synced = table, shard, True
        known.rows = (
            (changed if is_whole else max(known.rows - deleted, 0)) if rows is None else rows
        )
        _finish(known, filled, found, now, "")

    documents.change(layout.activity_folder(table, shard), Activity, edit)
    return found


def note_file(table: str, partition: str, file: "FileColumns") -> list[str]:
    """A period that is loaded again takes the place of its earlier load."""
    period, now, found = period_in(partition), datetime.now(UTC), list[str]()
    is_period = period and period.of(partition) == partition
    at = period.start(partition) if period and is_period else now

    def edit(known: Activity) -> None:
        change, known.table = Change(at, file.rows, 0, 0, 0), table
        known.findings = [each for each in known.findings if each.partition != partition]
        # Other files have any size, and a period that has not ended is still filling.
        is_judged = partition == WHOLE_TABLE or (
            period and is_period and period.end(partition) <= now
        )
        earlier = [each for each in known.changes if each.at < at]
        found[:] = usual.unusual_counts(earlier, change, is_file=True) if is_judged else ()
        if is_judged:
            known.changes = [*earlier, change, *(each for each in known.changes if each.at > at)]
        _finish(known, Filled().add(file), found, now, partition)

    documents.change(layout.activity_folder(table), Activity, edit)
    return found


def _finish(
    known: Activity, filled: Filled, found: list[str], now: datetime, partition: str
) -> None:
    found += usual.unusual_nulls(known.nulls, filled.nulls)
    for column, share in filled.nulls.items():
        known.nulls[column] = [*known.nulls.get(column, ()), share][-MOST_SHARES:]
    known.findings = [
        *known.open_findings,
        *([Finding(now, ", and ".join(found), partition)] if found else []),
    ]
    del known.changes[:-MOST_CHANGES]


def read_all() -> list[Activity]:
    return list(documents.read_all(layout.ACTIVITY, Activity).values())


def accept(table: str) -> int:
    """Returns how many findings it had."""
    own = [each for each in read_all() if each.table == table and each.open_findings]
    for each in own:
        documents.update(layout.activity_folder(table, each.shard), Activity, {"findings": []})
    return sum(len(each.open_findings) for each in own)


def forget(table: str) -> None:
    start = layout.activity_folder(table).rpartition("-")[0]
    storage.remove(
        *(path for path in storage.own_files_under(layout.ACTIVITY) if path.startswith(start))
    )
