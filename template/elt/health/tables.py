"""Each raw table's status, from the ledger."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from statistics import median
from typing import Any

from elt.lake import new_fields, private_columns, state, versions
from elt.tables.coverage import Coverage
from elt.tables.partitions import Period, period_in
from elt.warehouse.ledger import Entry, rows_of
from elt.wording import some_of

PERIODS_SHOWN = 30
GAP_SHOWN_FOR = timedelta(days=30)
BARS = "▁▂▃▄▅▆▇█"
GAP, DROP, SKIPPED = "·", "!", "_"


@dataclass
class TableStatus:
    table: str
    rows: int
    partitions: int
    loaded_at: datetime
    source: str | None  # of the last load
    proven_at: str | None = None  # when it last equalled its source
    missing: list[str] = field(default_factory=list)
    gaps: int = 0  # so many of those it should have
    periods: list[dict[str, Any]] = field(default_factory=list)  # the latest, for the picture
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def picture(self) -> str:
        most = max((each["rows"] or 0 for each in self.periods), default=0) or 1
        signs = {"missing": GAP, "low": DROP, "skipped": SKIPPED}
        bars = len(BARS) - 1
        return "".join(
            signs.get(p["state"]) or BARS[bars * p["rows"] // most] for p in self.periods
        )


def statuses(ledger: list[Entry]) -> list[TableStatus]:
    by_table: dict[str, list[Entry]] = {}
    for row in ledger:
        by_table.setdefault(row.table, []).append(row)
    known = state.read_all()
    return [
        _status(rows, known.get(name) or state.TableState())
        for name, rows in sorted(by_table.items())
    ]


def kept_versions(table: str) -> list[dict[str, Any]]:
    """The files that were replaced, dropped or taken back, oldest first."""
    found = []
    for ref, record in versions.records(table).items():
        dropped = {step.before for step in record.steps if step.kind == "drop"}
        for old in (each for each in record.replaced if each.was_accepted):
            fate = "dropped" if old.file in dropped else "replaced"
            found.append(
                {
                    "partition": ref.partition,
                    "rows": old.rows,
                    "fate": "taken back" if old.checksum in record.undone else fate,
                    "at": old.replaced_at.isoformat(),
                    "path": versions.path_of(ref, old.file),
                }
            )
    return sorted(found, key=lambda each: str(each["at"]))


def emptied_by_undo(loaded: set[str], only: str | None) -> list[str]:
    """A note on each table that has no load left."""
    return [
        f"{_waiting(table, known)} It has no rows now."
        for table, known in state.read_all().items()
        if known.undone and table not in loaded and only in (None, table)
    ]


def _waiting(table: str, known: state.TableState) -> str:
    return (
        f"raw.{table} waits for a corrected file of {some_of(sorted(known.undone), 200)}, since `elt undo`. "
        "To load the same file again, run its DAG with --full."
    )


def _status(loads: list[Entry], known: state.TableState) -> TableStatus:
    last = max(loads, key=lambda load: load.loaded_at)
    table, rows = last.table, rows_of(loads)
    status = TableStatus(table, rows, len(loads), last.loaded_at, last.source)
    status.proven_at = known.proven_at.isoformat() if known.proven_at else None
    problems, notes = status.problems, status.notes
    if kinds := Counter(filter(None, (period_in(load.partition) for load in loads))):
        _add_periods(status, known, loads, kinds.most_common(1)[0][0])
    if kinds and "all" in (load.partition for load in loads):
        problems.append(
            f"It has `all` beside dated partitions, so rows may count twice. Run: elt drop {table} --partition all"
        )
    if known.unfinished:
        problems.append(f"A command was cut short, or is still running. Run: {known.unfinished}")
    refused = versions.refused(table, known)
    problems += [
        f"{ref.partition} is held back. {why}. Mend the source and load it again, or if "
        f"that is right, run: elt status {table} --accept"
        for ref, _, why in refused
        if why
    ]
    if files := [path for _, path, why in refused if not why]:
        problems.append(
            f"A load refused {files[0]}{f' and {len(files) - 1} more' if files[1:] else ''}. Run its "
            "DAG to load it or to see why. If it is not wanted, delete it from the lake."
        )
    if known.undone:
        notes.append(_waiting(table, known))
    if known.paused_until and known.paused_until > datetime.now(UTC):
        notes.append(
            f"The API of raw.{table} has asked for a wait. Its read goes on at {known.paused_until:%H:%M} UTC."
        )
    if fields := new_fields.waiting(table, known):
        notes.append(
            f"raw.{table} has gained {some_of(fields, 300)}. To get such a field as a column, run "
            f"`elt new NAME --update` for its DAG, or add a line with json_field to stg_{table}."
        )
    if known.incomplete and not known.unfinished:
        notes.append(f"raw.{table} {known.incomplete}, so its models wait.")
    if (gap := known.last_gap) and datetime.now(UTC) - gap.end < GAP_SHOWN_FOR:
        notes.append(
            f"raw.{table} may lack versions from {gap.start:%Y-%m-%d %H:%M} to {gap.end:%Y-%m-%d %H:%M} UTC, because {gap.why}."
        )
    stored, left_out = private_columns.credentials(known)
    if stored:
        notes.append(f"raw.{table} holds what is named like a credential: {', '.join(stored)}.")
    if left_out:
        notes.append(private_columns.left_out(table, left_out))
    return status


def _add_periods(
    status: TableStatus, known: state.TableState, loads: list[Entry], period: Period
) -> None:
    rows: Counter[str] = Counter()
    for load in loads:
        if name := period.of(load.partition):
            rows[name] += load.rows
    every = period.between(min(rows), max(rows))
    status.missing = [name for name in every if name not in rows]
    skips = Coverage(period, 0, None, [*known.skip, *filter(None, map(period.of, known.undone))])
    gaps = [name for name in status.missing if not (known.may_lack_any or skips.is_skipped(name))]
    status.gaps = len(gaps)
    if gaps:
        status.problems.append(
            f"It lacks {period.as_ranges(gaps)}. Run its DAG with --from and --to, or add to "
            "`skip` there what the source will never have, and run it."
        )
    shown = every[-PERIODS_SHOWN:]
    usual = median(rows[name] for name in shown if name in rows)
    current = period.containing(datetime.now(UTC))
    for name in shown:
        kind = "low" if rows[name] * 2 < usual and name < current else "loaded"
        if name not in rows:
            kind = "missing" if name in gaps else "skipped"
        status.periods.append({"period": name, "rows": rows.get(name), "state": kind})
