"""Which days or months a run must read. It follows from the ledger, and never from earlier runs."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import UTC, datetime

from elt import notices, sources, warehouse
from elt.lake import state, versions
from elt.pipeline.extract import Source
from elt.pipeline.run import Run
from elt.sources.database import NO_ROWS, Periods
from elt.tables.coverage import FIRST_RUN_PERIODS, Coverage
from elt.tables.partitions import period_in

MOST_PERIODS = 5000


def periods(source: Source, run: Run) -> list[str]:
    """Oldest first."""
    period, zone = source.coverage.period, run.timetable.zone
    if (chosen := run.asked_for(period)) is None:
        first = period.containing(run.start_date, zone) if run.start_date else ""
        last = period.containing(run.end_date, zone) if run.end_date else "9999"
        undone = filter(None, map(period.of, state.read(source.table).undone))
        due = sorted({*_Planner(source, run).due(), *undone})
        chosen = [name for name in due if first <= name <= last]
    if chosen[MOST_PERIODS:]:
        notices.warn(
            f"One run loads at most {MOST_PERIODS:,} periods, so it leaves out "
            f"{period.as_ranges(chosen[MOST_PERIODS:])}. Run the DAG again for those."
        )
    return chosen[:MOST_PERIODS]


def recent(run: Run, count: int, table: str | None = None, newest: str | None = None) -> list[str]:
    """For a DAG that extracts by itself: the last `count` periods, and those that `table` lacks."""
    period = run.timetable.period
    if (chosen := run.partition(period)) and not run.is_scheduled:
        return [chosen]
    newest = chosen or newest or period.before(period.containing(run.due_at, run.timetable.zone))
    last = period.up_to(newest, count)
    coverage = Coverage(period, 0, None, zone=run.timetable.zone)
    held = coverage.read_times(_read_times(table, run)) if table else {}
    if not (chosen or held):
        notices.warn(
            f"This run has no date, so it is for {' to '.join(sorted({last[0], newest}))} alone. To load other periods: "
            f"elt run {run.pipeline} --from FIRST --to LAST"
        )
    lacking = coverage.due(held, min(held), newest, run.due_at) if held else []
    return sorted({*lacking, *last})


def changed_periods(table: str, periods: Periods) -> list[str]:
    """Of those that are loaded, the ones whose rows in the database are no longer the same."""
    from elt.readers.private import disguised

    changed, records = [], {ref.partition: each for ref, each in versions.records(table).items()}
    for name in warehouse.entries(table):
        held = records[name].current if name in records else None
        now = periods.digests.get(name, NO_ROWS)
        if period_in(name) and not (
            held and held.digest == disguised(now, is_private=bool(held.private))
        ):
            changed.append(name)
    return changed


def first_period(table: str, held: Collection[str]) -> str | None:
    """The table's first period, or an earlier one that the source has and that failed to load."""
    return min(filter(None, [*held, state.read(table).failed_start])) if held else None


def _read_times(table: str, run: Run) -> Mapping[str, datetime]:
    """When each partition's source was last read. For a full run, that is too long ago."""
    long_ago = datetime.min.replace(tzinfo=UTC)
    entries = warehouse.entries(table).items()
    return {name: long_ago if run.is_full else entry.read_at for name, entry in entries}


class _Planner:
    def __init__(self, source: Source, run: Run) -> None:
        self.source, self.is_scheduled, self.is_full = source, run.is_scheduled, run.is_full
        self.coverage = replace(source.coverage, zone=run.timetable.zone)
        period, zone = self.coverage.period, self.coverage.zone
        self.now = datetime.now(UTC) if self.coverage.include_open else run.due_at
        self.newest = period.containing(self.now, zone)
        if self.coverage.include_open:
            self.newest = max(self.newest, period.containing(self.now))
        elif run.is_scheduled:
            self.newest = run.timetable.newest(period, self.now)
        self.ledger = _read_times(source.table, run)
        self.read = self.coverage.read_times(self.ledger)
        self.first = first_period(source.table, self.read)

    def due(self) -> list[str]:
        if self.source.pattern:
            return self._of_files(self.source.pattern)
        period, recent = self.coverage.period, self.coverage.recent(self.newest, self.now)
        due = self._from(self.first or period.up_to(self.newest, FIRST_RUN_PERIODS)[0])
        if self.source.history:
            history, table = self.source.history(), self.source.table
            listed = {period.containing(period.start(name)) for name in history}
            if isinstance(history, Periods) and state.read(table).has_first_period and listed:
                self.first = self.first and min(self.first, *listed)  # a row was backdated
            expected = {*listed, *self.read, *recent}
            due = [name for name in self._from(self._start(listed)) if name in expected]
            due += sorted(name for name in listed if name > self.newest and not self.is_scheduled)
            if isinstance(history, Periods):
                due = sorted({*due, *changed_periods(table, history)})
                if min(listed, default="") >= min([*self.read, *due], default=""):
                    state.update(table, has_first_period=True)
        return [name for name in due if not self.coverage.is_skipped(name)]

    def _of_files(self, pattern: str) -> list[str]:
        files, ledger = self.source.files(), self.ledger
        is_sftp = sources.is_sftp(pattern) and not self.is_full
        records = versions.records(self.source.table) if is_sftp else {}
        stamps = {
            r.partition: each.current.digest.split(" ")[0]
            for r, each in records.items()
            if each.current
        }

        def has_changed(file: sources.File) -> bool:
            if is_sftp:
                return stamps.get(file.partition) != sources.stamp(file.modified, file.size)
            return file.changed >= ledger[file.partition]

        first = self._start(listed := {file.date for file in files})
        # Earlier files that were there when the table began have been left out on purpose.
        began = min(ledger.values(), default=self.now)
        if left_out := {file.date for file in files if file.date < first and file.changed < began}:
            notices.warn(
                f"raw.{self.source.table} starts at {first}, but the source also has "
                f"{self.coverage.period.as_ranges(left_out)}. A run with no date loads those."
            )
        # A file may be moved away once it is loaded.
        due = {
            name
            for name in self._from(first)
            if (name in listed and not is_sftp)
            or not (name in self.read or self.coverage.is_skipped(name))
        }
        due |= {
            file.date
            for file in files
            if file.partition not in ledger or has_changed(file)
            if file.date not in left_out and (file.date <= self.newest or not self.is_scheduled)
        }
        self.source.listed.update({name: [] for name in due - listed})
        return sorted(due - set(self.coverage.skip))

    def _start(self, listed: Collection[str]) -> str:
        """A person's run takes all that the source has, and a scheduled one keeps the table's start."""
        if self.is_scheduled and self.first:
            return self.first
        return min([*listed, *self.read], default=self.newest)

    def _from(self, first: str) -> list[str]:
        return self.coverage.due(self.read, first, self.newest, self.now)
