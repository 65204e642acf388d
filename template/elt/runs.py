"""Schedules, and which partition a DAG run is for."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.sdk import CronDataIntervalTimetable, get_current_context
from airflow.sdk.exceptions import AirflowSkipException

from elt.errors import Missing
from elt.partitions import DAY, MONTH, Period, bounds

# A bare cron string would date a run by when it starts, not by the period that has just ended.
daily = CronDataIntervalTimetable("0 0 * * *", timezone="UTC")
monthly = CronDataIntervalTimetable("0 0 1 * *", timezone="UTC")


def period_of_dag(dag: Any) -> Period:
    """Months for a schedule that fires on one day of the month, days for any other."""
    fields = str(getattr(dag.timetable, "expression", "")).split()
    once_a_month = fields == ["@monthly"] or (len(fields) == 5 and fields[2].isdecimal())
    return MONTH if once_a_month else DAY


def chosen_partition() -> str | None:
    """The partition that this run is for. None if it was started with no past date in mind."""
    context = get_current_context()
    run, period = context["dag_run"], period_of_dag(context["dag"])
    if named := (run.conf or {}).get("partition") or run.partition_key:
        return period.containing(period.start(str(named)))
    if run.logical_date is None:
        return None
    partition = period.containing(run.logical_date)
    # The UI's trigger form fills in the present moment.
    undated = run.run_type == "manual" and period.end(partition) > run.run_after
    return None if undated else partition


def current_partition(default: str | None = None) -> str:
    """The day or month that the run is for; failing that, `default` or the last complete one."""
    context = get_current_context()
    period = period_of_dag(context["dag"])
    last_complete = period.before(period.containing(context["dag_run"].run_after))
    return chosen_partition() or default or last_complete


def recent_partitions(count: int) -> list[str]:
    """For a source that publishes late: the last `count` partitions, oldest first.

    A backfill, or a run for a chosen partition, gets that one alone.
    """
    context = get_current_context()
    run = context["dag_run"]
    if run.run_type != "scheduled" and chosen_partition():
        return [current_partition()]
    return period_of_dag(context["dag"]).up_to(current_partition(), count)


@contextmanager
def skip_if_unpublished(partition: str, *, within: timedelta) -> Iterator[None]:
    """A missing file skips the task for so long after its partition ends, and fails it later."""
    try:
        yield
    except Missing as error:
        if datetime.now(UTC) > bounds(partition)[1] + within:
            raise
        raise AirflowSkipException(f"{partition} is not published yet. {error}") from None
