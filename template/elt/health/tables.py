"""Each raw table's state, from the ledger."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from statistics import median
from typing import Any

from elt import warehouse
from elt.lake import candidate, guards, layout, settled
from elt.tables.coverage import Coverage
from elt.tables.partitions import Period, period_in

PERIODS_SHOWN = 30
BARS = "▁▂▃▄▅▆▇█"
GAP, DROP, SKIPPED = "·", "!", "_"


@dataclass
class TableState:
    table: str
    rows: int
    partitions: int
    loaded_at: datetime
    source: str | None  # of the last load
    missing: list[str] = field(default_factory=list)
    periods: list[dict[str, Any]] = field(default_factory=list)  # the latest, for the picture
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def picture(self) -> str:
        most = max((each["rows"] or 0 for each in self.periods), default=0) or 1
        marks = {"missing": GAP, "low": DROP, "skipped": SKIPPED}
        bars = len(BARS) - 1
        return "".join(
            marks.get(p["state"]) or BARS[bars * p["rows"] // most] for p in self.periods
        )


def states(ledger: list[warehouse.LedgerRow]) -> list[TableState]:
    by_table: dict[str, list[warehouse.LedgerRow]] = {}
    for row in ledger:
        by_table.setdefault(row.table, []).append(row)
    found = [_state(table, rows) for table, rows in sorted(by_table.items())]
    refused, incomplete = candidate.refused_files(), settled.incomplete_tables()
    for state in found:
        own = [(ref, note) for ref, note in refused if ref.table == state.table]
        state.problems += [
            f"{ref.partition} is held back. {note.held_back}. Mend the source and load it again, or if "
            f"that is right, run: elt status {ref.table} --accept"
            for ref, note in own
            if note.held_back
        ]
        if files := [
            layout.pending_path(ref, "refused") for ref, note in own if not note.held_back
        ]:
            state.problems.append(
                f"A load refused {files[0]}{f' and {len(files) - 1} more' if files[1:] else ''}. Run its "
                "DAG to load it or to see why. If it is not wanted, delete it from the lake."
            )
        if incomplete.get(state.table) == settled.INCOMPLETE["filling"]:
            state.notes.append(
                f"raw.{state.table} has not been read to its end, so its models wait."
            )
        stored, left_out = guards.credentials(state.table)
        if stored:
            state.notes.append(
                f"raw.{state.table} holds what is named like a credential: {', '.join(stored)}."
            )
        if left_out:
            state.notes.append(guards.left_out(state.table, left_out))
    return found


def _state(table: str, loads: list[warehouse.LedgerRow]) -> TableState:
    last = max(loads, key=lambda load: load.loaded_at)
    state = TableState(
        table, sum(load.rows for load in loads), len(loads), last.loaded_at, last.source
    )
    kinds = Counter(filter(None, (period_in(load.partition) for load in loads)))
    if kinds:
        _add_periods(state, loads, kinds.most_common(1)[0][0])
    if kinds and "all" in (load.partition for load in loads):
        state.problems.append(
            f"It has `all` beside dated partitions, so rows may count twice. Run: elt drop {table} --partition all"
        )
    if unfinished := settled.unfinished_retype(table):
        state.problems.append(
            f"A change of type was cut short. Run: elt retype {table} {unfinished}"
        )
    return state


def _add_periods(state: TableState, loads: list[warehouse.LedgerRow], period: Period) -> None:
    rows: Counter[str] = Counter()
    for load in loads:
        if name := period.of(load.partition):
            rows[name] += load.rows
    every = period.between(min(rows), max(rows))
    state.missing = [name for name in every if name not in rows]
    expected = settled.expected_gaps(state.table)
    skips = Coverage(period, 0, None, expected["skip"])
    gaps = [name for name in state.missing if not (expected["any"] or skips.is_skipped(name))]
    if gaps:
        state.problems.append(
            f"It lacks {period.as_ranges(gaps)}. Run its DAG with --from and --to, or add to "
            "`skip` there what the source will never have, and run it."
        )
    shown = every[-PERIODS_SHOWN:]
    usual, current = (
        median(rows[name] for name in shown if name in rows),
        period.containing(datetime.now(UTC)),
    )
    for name in shown:
        kind = "low" if rows[name] * 2 < usual and name < current else "loaded"
        if name not in rows:
            kind = "missing" if name in gaps else "skipped"
        state.periods.append({"period": name, "rows": rows.get(name), "state": kind})
