"""Loads what a run has extracted, and judges what is still missing."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from elt import lake, notices, warehouse
from elt.errors import Missing, Refused
from elt.lake import state
from elt.lake.records import one_step
from elt.pipeline import plan
from elt.pipeline.extract import Extracted, Source, extract
from elt.pipeline.run import Run
from elt.ref import Loaded, Ref
from elt.tables import file_names
from elt.tables.partitions import period_in

log = logging.getLogger(__name__)

ABSENT = ("missing", "forbidden")


@dataclass
class Outcome:
    loaded: list[Loaded] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each of them fails the run
    is_empty: bool = False  # whether the table still has no period


@one_step("load")
def load_all(refs: list[Ref]) -> Outcome:
    """A file that is refused holds no other back."""
    from elt.warehouse import earlier_loads  # it imports Arrow, which a DAG's parse is spared

    outcome = Outcome()
    for table in dict.fromkeys(ref.table for ref in refs):
        own = [ref for ref in refs if ref.table == table]
        newest_wins = state.ranking(table).latest_file == "load"
        for ref in earlier_loads.oldest_first(own) if newest_wins else own:
            try:
                outcome.loaded.append(_load_unless_replaced(ref))
                log.info("%s", outcome.loaded[-1])
            except Refused as error:
                outcome.problems.append(f"raw.{table} {ref.partition}: {error}")
        if newest_wins:
            earlier_loads.put_in_order(table)
    return outcome


def load_periods(source: Source, run: Run, batches: list[Extracted]) -> Outcome:
    table, period = source.table, source.coverage.period
    refs = [ref for batch in batches for ref in batch["refs"]]
    failures = [failure for batch in batches for failure in batch["failures"]]
    # Another file of this run may have shown how to read these.
    if refs and (unclear := {name for name, kind, _ in failures if kind == "ambiguous"}):
        again = extract(source, sorted(unclear), is_last_try=True)
        refs = [ref for ref in refs if period.of(ref.partition) not in unclear] + again["refs"]
        failures = [each for each in failures if each[0] not in unclear] + again["failures"]
    absent = [failure for failure in failures if failure[1] in ABSENT]
    failed = [(name, why) for name, kind, why in failures if kind not in ABSENT]

    held_before = _periods_in(source)
    refs.sort(key=lambda ref: period.of(ref.partition) or "")
    if refs and not held_before:
        # The first file sets the table's columns, and `elt new` has looked at the newest.
        newest = period.of(refs[-1].partition)
        refs.sort(key=lambda ref: period.of(ref.partition) != newest)
    outcome, held = load_all(refs), _periods_in(source)
    outcome.problems += [f"{name}: {why}" for name, why in failed]
    outcome.is_empty = not held

    tried = [period.of(ref.partition) or "9999" for ref in refs] + [name for name, _ in failed]
    first = plan.first_period(table, held)
    if first and tried and min(tried) < first:
        state.update(table, failed_start=(first := min(tried)))
    # A database has no rows for many a day, and that is no gap.
    may_lack_any = source.coverage.patience is None or source.history is not None
    state.update(table, skip=sorted(source.coverage.skip), may_lack_any=may_lack_any)

    is_asked_for = run.asked_for(period) is not None
    lost = [each for each in absent if each[1] == "forbidden" and each[0] in held_before]
    if lost and not refs:
        name, _, why = lost[0]
        outcome.problems.append(f"Access to the source seems lost: {name} was loaded before. {why}")
    elif not (held or outcome.problems or is_asked_for or state.read(table).undone):
        looked = f" for {period.as_ranges(name for name, _, _ in absent)}" if absent else ""
        outcome.problems.append(
            f"raw.{table} is empty, and the source has nothing{looked}.{f' {absent[-1][2]}' if absent else ''} "
            f"To start at an earlier {period.name}: elt run {run.pipeline} --from FIRST --to LAST"
        )
    else:
        outcome.problems += _judge_absent(source, run, {n: why for n, _, why in absent}, held)
    if first and not (held_before or is_asked_for or source.history or source.pattern):
        notices.warn(
            f"raw.{table} starts at {first}, because its source cannot be listed. For "
            f"earlier {period.name}s: elt run {run.pipeline} --from FIRST --to {period.before(first)}"
        )
    return outcome


def warn_of_gaps(refs: list[Ref], pipeline: str) -> None:
    """A DAG that extracts one period in each run loses those between its runs."""
    for table, partition in {ref.table: ref.partition for ref in reversed(refs)}.items():
        if not (period := period_in(partition)):
            continue
        own = period.of(partition) or ""
        held = (period.of(ref.partition) for ref in lake.contents(table))
        last = max((name for name in held if name and name < own), default=None)
        if last and period.after(last) != own:
            first, last = period.after(last), period.before(own)
            notices.warn(
                f"raw.{table} lacks {period.as_ranges(period.between(first, last))}. Load that "
                f"with: elt run {pipeline} --from {first} --to {last}. "
                "A DAG on `load_periods` or `load_files` fills such gaps by itself."
            )


def _load_unless_replaced(ref: Ref) -> Loaded:
    """Another file of the same run may have taken its place, in the lake too."""
    try:
        return warehouse.load(ref)
    except Missing:
        held = warehouse.entries(ref.table)
        for other in held if ref.partition not in held else ():
            is_of_its_date = other.startswith(f"{ref.partition}/")
            if is_of_its_date or file_names.are_versions(ref.partition, other):
                why = f"left out, since {other} stands for it"
                return Loaded(ref.table, ref.partition, 0, skipped=True, changes=[why])
        raise


def _periods_in(source: Source) -> set[str]:
    return set(filter(None, map(source.coverage.period.of, warehouse.entries(source.table))))


def _judge_absent(
    source: Source, run: Run, absent: dict[str, str], held: Collection[str]
) -> list[str]:
    """Warns of the periods that are late, and returns as a problem those that are overdue."""
    coverage, now = replace(source.coverage, zone=run.timetable.zone), datetime.now(UTC)
    table, period = source.table, coverage.period
    is_asked_for = run.asked_for(period) is not None
    first, current = min(held, default=""), period.containing(now, coverage.zone)
    expected = [
        n for n in absent if not coverage.is_skipped(n) and (is_asked_for or first < n < current)
    ]
    if gone := [name for name in expected if name in held]:
        notices.warn(
            f"{period.as_ranges(gone)} could not be read again. "
            f"raw.{table} keeps what was loaded. {absent[gone[-1]]}"
        )
    overdue = [name for name in expected if name not in held and coverage.is_overdue(name, now)]
    if late := sorted(set(expected) - {*held, *overdue}):
        notices.warn(
            f"raw.{table} lacks {period.as_ranges(late)}, which later runs will "
            f"look for. {absent[late[-1]]}"
        )
    if not overdue:
        return []
    text = (
        f"raw.{table} lacks {period.as_ranges(overdue)}, past the DAG's patience. "
        f"{absent[overdue[-1]]} If the source will never have a {period.name}, add it to "
        "`skip` in the DAG. If it often has none, set `patience=None`."
    )
    if is_asked_for or run.kind != "manual":
        return [text]
    notices.warn(f"{text} A scheduled run would fail on this.")
    return []
