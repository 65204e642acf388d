"""What the tasks of `load_periods` and `load_files` do."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from math import ceil
from typing import Any, TypedDict

from airflow.sdk import conf
from airflow.sdk.exceptions import AirflowSkipException

from elt import notices, sources
from elt.airflow import schedules, tasks
from elt.errors import Ambiguous, Forbidden, Missing, Refused
from elt.lake import settled
from elt.ref import Ref
from elt.tables import names
from elt.tables.coverage import FIRST_RUN_PERIODS, Coverage
from elt.tables.timetables import Timetable

log = logging.getLogger(__name__)

PROBLEMS = "problems"  # the XCom key under which `load` tells `check` what is wrong
MOST_PERIODS = 5000
MOST_BATCHES = 8
SMALLEST_BATCH = 4  # a task's start costs more than most files
MOST_ERRORS_IN_A_ROW = 3
MOST_PROBLEMS = 20


class Extracted(TypedDict):
    refs: list[Ref]
    failures: list[list[str]]  # the period, the kind of failure, and its message


class Steps:
    def __init__(
        self,
        table: str,
        coverage: Coverage,
        extract: Callable[..., Ref],
        history: Callable[[], Iterable[str]] | None = None,
    ) -> None:
        self.table, self.coverage, self.period = table, coverage, coverage.period
        self._extract, self._history = extract, history

    def plan(self, context: Any) -> list[list[str]]:
        """The periods to extract, oldest first, in batches. There is always one batch."""
        dag, run = context["dag"], context["dag_run"]
        timetable = self._use_zone_of(dag)
        periods = self._asked_for(run, timetable)
        if periods is None:
            now = schedules.fired_at(run)
            newest = self.period.containing(now, timetable.zone)
            if self.coverage.include_open:
                now = datetime.now(UTC)
                newest = max(self.period.containing(now, zone) for zone in (timetable.zone, UTC))
            elif run.run_type == "scheduled":
                newest = timetable.newest(self.period, now)
            ledger = self._ledger()
            if notices.is_full_run():  # as if each had been read too long ago
                ledger = dict.fromkeys(ledger, datetime.min.replace(tzinfo=UTC))
            periods = self._due(ledger, newest, now, run.run_type == "scheduled")
            periods = self._within_dates_of(dag, periods)
        if len(periods) > MOST_PERIODS:
            notices.warn(
                f"One run loads at most {MOST_PERIODS:,} periods, so it leaves out "
                f"{self.period.as_ranges(periods[MOST_PERIODS:])}. Run the DAG again for those."
            )
            del periods[MOST_PERIODS:]
        most = min(MOST_BATCHES, conf.getint("core", "max_map_length"))
        size = max(SMALLEST_BATCH, ceil(len(periods) / most))
        return [periods[start : start + size] for start in range(0, len(periods), size)] or [[]]

    def extract(self, periods: list[str], *, is_last_try: bool) -> Extracted:
        found, errors_in_a_row = Extracted(refs=[], failures=[]), 0
        if context := notices.task_context():
            context[notices.READS_AGAIN] = True
        for name in periods:
            if errors_in_a_row >= MOST_ERRORS_IN_A_ROW:
                found["failures"].append([name, "error", "Not tried, after the errors before it."])
                continue
            errors_in_a_row += 1
            for call in self._calls(name):
                try:
                    result = call()
                    found["refs"] += tasks.refs_in(result)
                except (Refused, AirflowSkipException) as error:
                    found["failures"].append([name, _kind(error), str(error)[:1000]])
                except Exception as error:
                    if not is_last_try:
                        raise
                    log.exception("%s could not be extracted.", name)
                    cause = f"{type(error).__name__}: {error}"
                    found["failures"].append([name, "error", cause[:1000]])
                    continue
                errors_in_a_row = 0
        return found

    def load(self, batches: list[Extracted], context: Any) -> list[Any]:
        timetable = self._use_zone_of(context["dag"])
        refs = [ref for batch in batches for ref in batch["refs"]]
        failures = [failure for batch in batches for failure in batch["failures"]]
        # Another file of this run may have settled how to read these.
        if refs and (unclear := {name for name, kind, _ in failures if kind == "ambiguous"}):
            again = self.extract(sorted(unclear), is_last_try=True)
            refs = [ref for ref in refs if self.period.of(ref.partition) not in unclear]
            refs += again["refs"]
            failures = [each for each in failures if each[0] not in unclear] + again["failures"]

        # A database has no rows for many a day, and that is no gap.
        is_any = self.coverage.patience is None or self._history is not None
        settled.remember_expected_gaps(
            names.table_name(self.table), self.coverage.skip, is_any=is_any
        )
        held_before = self.coverage.read_times(self._ledger())
        refs.sort(key=lambda ref: self.period.of(ref.partition) or "")
        if refs and not held_before:
            # The first file sets the table's columns, and `elt new` has looked at the newest.
            newest = self.period.of(refs[-1].partition)
            refs.sort(key=lambda ref: self.period.of(ref.partition) != newest)
        results, problems = tasks.load_each(refs)
        problems += [f"{name}: {why}" for name, kind, why in failures if kind not in _ABSENT]

        held = self.coverage.read_times(self._ledger())
        tried = {self.period.of(ref.partition) or "9999" for ref in refs}
        tried |= {name for name, kind, _ in failures if kind not in _ABSENT}
        if held and tried and min(tried) < (self._first(held) or ""):
            settled.remember_failed_start(self.table, min(tried))
        first = self._first(held)
        absent = [failure for failure in failures if failure[1] in _ABSENT]
        is_asked_for = self._asked_for(context["dag_run"], timetable) is not None
        if lost := self._lost_access(absent, held_before, fetched=bool(refs)):
            problems.append(lost)
        elif not (held or problems or is_asked_for):
            problems.append(self._nothing_found(absent, context["dag"].dag_id))
        else:
            problems += self._judge_absent(absent, held, context, is_asked_for)
        if first and not (held_before or is_asked_for or self._can_list()):
            notices.warn(
                f"raw.{self.table} starts at {first}, because its source cannot be listed. For "
                f"earlier {self.period.name}s: elt run {context['dag'].dag_id} --from FIRST "
                f"--to {self.period.before(first)}"
            )

        if len(problems) > MOST_PROBLEMS:
            log.error("%s", "\n".join(problems))
            problems[MOST_PROBLEMS:] = ["The log of the task `load` has the other problems."]
        context["ti"].xcom_push(PROBLEMS, problems)
        if not held:
            raise AirflowSkipException(f"raw.{self.table} has no data yet.")
        return tasks.shortened(results)

    def _use_zone_of(self, dag: Any) -> Timetable:
        timetable = Timetable(dag.timetable)
        self.coverage = replace(self.coverage, zone=timetable.zone)
        return timetable

    def _ledger(self) -> dict[str, datetime]:
        from elt import warehouse

        return warehouse.read_times(self.table)

    def _first(self, held: Collection[str]) -> str | None:
        """The table's first period, or an earlier one that the source has and that failed to load."""
        return min([*held, *settled.failed_start(self.table)]) if held else None

    def _can_list(self) -> bool:
        return self._history is not None

    def _calls(self, name: str) -> list[Callable[[], Any]]:
        return [lambda: self._extract(name)]

    def _asked_for(self, run: Any, timetable: Timetable) -> list[str] | None:
        """The periods that a person or a backfill has named. None for any other run."""
        given = run.conf or {}
        if ends := [str(given[key]) for key in ("from", "to") if given.get(key)]:
            return self.period.between(ends[0], ends[-1])
        if run.run_type == "backfill" and not given.get("partition"):
            return timetable.since_previous_run(self.period, schedules.fired_at(run))
        if run.run_type == "scheduled":
            return None
        chosen = schedules.partition_of_run(run, timetable, self.period)
        return [chosen] if chosen else None

    def _due(
        self, ledger: Mapping[str, datetime], newest: str, now: datetime, is_scheduled: bool
    ) -> list[str]:
        read, recent = self.coverage.read_times(ledger), self.coverage.recent(newest, now)
        first = self._first(read) or self.period.up_to(newest, FIRST_RUN_PERIODS)[0]
        due = self.coverage.due(read, first, newest, now)
        has_old_gap = any(name not in read and name not in recent for name in due)
        if self._history and (has_old_gap or not (read and is_scheduled)):
            listed = {self.period.containing(self.period.start(name)) for name in self._history()}
            if not (read and is_scheduled):
                first = min([*listed, *read], default=newest)
            due = self.coverage.due(read, first, newest, now)
            due = [name for name in due if name in listed or name in read or name in recent]
            if not is_scheduled:
                due += sorted(name for name in listed if name > newest)
        return [name for name in due if not self.coverage.is_skipped(name)]

    def _within_dates_of(self, dag: Any, periods: list[str]) -> list[str]:
        zone = self.coverage.zone
        first = self.period.containing(dag.start_date, zone) if dag.start_date else ""
        last = self.period.containing(dag.end_date, zone) if dag.end_date else "9999"
        return [name for name in periods if first <= name <= last]

    def _lost_access(
        self, absent: list[list[str]], held: Mapping[str, datetime], *, fetched: bool
    ) -> str | None:
        for name, kind, why in absent:
            if kind == "forbidden" and name in held and not fetched:
                return f"Access to the source seems lost: {name} was loaded before. {why}"
        return None

    def _nothing_found(self, absent: list[list[str]], dag_id: str) -> str:
        tried = f" for {self.period.as_ranges(name for name, _, _ in absent)}" if absent else ""
        cause = f" {absent[-1][2]}" if absent else ""
        return (
            f"raw.{self.table} is empty, and the source has nothing{tried}.{cause} "
            f"To start at an earlier {self.period.name}: elt run {dag_id} --from FIRST --to LAST"
        )

    def _judge_absent(
        self,
        absent: list[list[str]],
        held: Mapping[str, datetime],
        context: Any,
        is_asked_for: bool,
    ) -> list[str]:
        """Warns of the periods that are late, and returns as a problem those that are overdue."""
        now, first = datetime.now(UTC), min(held, default="")
        current = self.period.containing(now, self.coverage.zone)
        causes = {
            name: why
            for name, _, why in absent
            if not self.coverage.is_skipped(name) and (is_asked_for or first < name < current)
        }
        if gone := [name for name in causes if name in held]:
            notices.warn(
                f"{self.period.as_ranges(gone)} could not be read again. "
                f"raw.{self.table} keeps what was loaded. {causes[gone[-1]]}"
            )
        missing = [name for name in causes if name not in held]
        overdue = [name for name in missing if self.coverage.is_overdue(name, now)]
        if late := sorted(set(missing) - set(overdue)):
            notices.warn(
                f"raw.{self.table} lacks {self.period.as_ranges(late)}, which later runs will "
                f"look for. {causes[late[-1]]}"
            )
        if not overdue:
            return []
        text = (
            f"raw.{self.table} lacks {self.period.as_ranges(overdue)}, past the DAG's patience. "
            f"{causes[overdue[-1]]} If the source will never have a {self.period.name}, add it to "
            "`skip` in the DAG. If it often has none, set `patience=None`."
        )
        if is_asked_for or context["dag_run"].run_type != "manual":
            return [text]
        notices.warn(f"{text} A scheduled run would fail on this.")
        return []


class FileSteps(Steps):
    def __init__(
        self, table: str, coverage: Coverage, extract: Callable[..., Ref], pattern: str
    ) -> None:
        super().__init__(table, coverage, extract)
        self.pattern = pattern

    def _can_list(self) -> bool:
        return True

    def _due(
        self, ledger: Mapping[str, datetime], newest: str, now: datetime, is_scheduled: bool
    ) -> list[str]:
        read, files = self.coverage.read_times(ledger), sources.listing(self.pattern)
        listed = {file.date for file in files}
        first = self._first(read) if is_scheduled else None
        first = first or min([*listed, *read], default=newest)
        # Earlier files that were there when the table began have been left out on purpose.
        began = min(ledger.values(), default=now)
        left_out = {file.date for file in files if file.date < first and file.changed < began}
        if left_out:
            notices.warn(
                f"raw.{self.table} starts at {first}, but the source also has "
                f"{self.period.as_ranges(left_out)}. A run with no date loads those."
            )
        due = set(self.coverage.due(read, first, newest, now))
        # A file may be moved away once it is loaded.
        due = {name for name in due if name in listed or name not in read}
        due = {name for name in due if name in listed or not self.coverage.is_skipped(name)}
        due |= {
            file.date
            for file in files
            if file.partition not in ledger or file.changed >= ledger[file.partition]
            if file.date not in left_out and (file.date <= newest or not is_scheduled)
        }
        return sorted(due - set(self.coverage.skip))

    def _calls(self, name: str) -> list[Callable[[], Any]]:
        def absent() -> None:
            raise sources.no_match(self.pattern, name)

        files = sources.listing(self.pattern, name)
        return [partial(self._extract, file.path, file.partition) for file in files] or [absent]


_ABSENT = ("missing", "forbidden")


def _kind(error: BaseException) -> str:
    if isinstance(error, Forbidden):
        return "forbidden"
    if isinstance(error, Missing | AirflowSkipException):
        return "missing"
    return "ambiguous" if isinstance(error, Ambiguous) else "refused"
