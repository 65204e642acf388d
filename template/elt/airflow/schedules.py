"""Schedules, and which partition a DAG run is for."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from airflow.sdk import CronDataIntervalTimetable, get_current_context
from airflow.sdk.exceptions import AirflowSkipException

from elt import notices
from elt.errors import Forbidden, Missing, Refused
from elt.pipeline import plan
from elt.pipeline.run import Run
from elt.tables.partitions import bounds
from elt.tables.timetables import Timetable

# A bare cron string would date a run by when it starts, not by the period that has just ended.
daily = CronDataIntervalTimetable("0 0 * * *", timezone="UTC")
monthly = CronDataIntervalTimetable("0 0 1 * *", timezone="UTC")

IS_RANGE = "elt_range"  # in the conf of a run that `elt run` starts for several periods


def timetable_of(dag: Any) -> Timetable:
    clock = getattr(dag.timetable, "timetable", dag.timetable)  # as in AssetOrTimeSchedule
    crons = [part for part in getattr(clock, "timetables", [clock]) if hasattr(part, "expression")]
    zone = crons[0].timezone if crons else UTC
    return Timetable(
        [cron.expression for cron in crons],
        getattr(clock, "delta", None),
        ZoneInfo(zone) if isinstance(zone, str) else zone,
    )


def current_run() -> Run:
    context: Any = get_current_context()
    dag, run = context["dag"], context["dag_run"]
    is_on_schedule = run.run_type in ("scheduled", "backfill")
    return Run(
        dag.dag_id,
        run.run_type,
        (is_on_schedule and run.data_interval_end) or run.run_after,
        {"partition": run.partition_key, **(run.conf or {})},
        timetable_of(dag),
        run.logical_date,
        dag.start_date,
        dag.end_date,
    )


def chosen_partition() -> str | None:
    """The partition that this run is for. None if it was started with no past date in mind."""
    run = _run_for_one_period()
    return run.partition(run.timetable.period)


def current_partition(default: str | None = None) -> str:
    """The day or month that the run is for; failing that, `default` or the last complete one."""
    return plan.recent(_run_for_one_period(), 1, newest=default)[0]


def recent_partitions(count: int, *, table: str | None = None) -> list[str]:
    """For a source that publishes late: the last `count` partitions, oldest first.

    With `table`, also every earlier one that it lacks since its first. A backfill, or a run for a
    chosen partition, gets that one alone.
    """
    return plan.recent(_run_for_one_period(), count, table)


def _run_for_one_period() -> Run:
    if (run := current_run()).conf.get(IS_RANGE):
        raise Refused(
            "This task takes one partition, and the run is for several. Run one period at a time, "
            "or use `load_periods` for this table too."
        )
    return run


@contextmanager
def skip_if_unpublished(partition: str, *, within: timedelta) -> Iterator[None]:
    """A missing file skips the task for so long after its partition ends, and fails it later."""
    try:
        yield
    except Missing as error:
        if datetime.now(UTC) > bounds(partition)[1] + within:
            raise
        if isinstance(error, Forbidden):
            notices.warn(f"{partition} is taken for not published yet. {error}")
        raise AirflowSkipException(f"{partition} is not published yet. {error}") from None
