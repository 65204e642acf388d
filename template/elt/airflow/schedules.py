"""Schedules, and which partition a DAG run is for."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, time, timedelta
from typing import Any

from airflow.sdk import CronDataIntervalTimetable, get_current_context
from airflow.sdk.exceptions import AirflowSkipException

from elt import notices
from elt.errors import Forbidden, Missing, Refused
from elt.tables.partitions import Period, bounds
from elt.tables.timetables import Timetable

# A bare cron string would date a run by when it starts, not by the period that has just ended.
daily = CronDataIntervalTimetable("0 0 * * *", timezone="UTC")
monthly = CronDataIntervalTimetable("0 0 1 * *", timezone="UTC")

IS_RANGE = "elt_range"  # in the conf of a run that `elt run` starts for several periods


def period_of_dag(dag: Any) -> Period:
    """Months for a schedule that fires on one day of the month, days for any other."""
    return Timetable(dag.timetable).period


def is_on_schedule(run: Any) -> bool:
    return run.run_type in ("scheduled", "backfill")


def fired_at(run: Any) -> datetime:
    """The moment that a run stands for, however late it starts."""
    moment: datetime = (is_on_schedule(run) and run.data_interval_end) or run.run_after
    return moment


def partition_of_run(run: Any, timetable: Timetable, period: Period) -> str | None:
    if named := (run.conf or {}).get("partition") or run.partition_key:
        return period.containing(period.start(str(named)))
    if is_on_schedule(run):
        return timetable.newest(period, fired_at(run))
    if run.logical_date is None:
        return None
    # A date that was typed with no time means that date, wherever the schedule is.
    is_plain_date = run.logical_date.astimezone(UTC).time() == time()
    zone = UTC if is_plain_date else timetable.zone
    partition = period.containing(run.logical_date, zone)
    # The UI's trigger form fills in the present moment.
    return partition if partition < period.containing(run.run_after, zone) else None


def chosen_partition() -> str | None:
    """The partition that this run is for. None if it was started with no past date in mind."""
    context = get_current_context()
    run, timetable = context["dag_run"], Timetable(context["dag"].timetable)
    if (run.conf or {}).get(IS_RANGE):
        raise Refused(
            "This task takes one partition, and the run is for several. Run one period at a time, "
            "or use `load_periods` for this table too."
        )
    return partition_of_run(run, timetable, timetable.period)


def current_partition(default: str | None = None) -> str:
    """The day or month that the run is for; failing that, `default` or the last complete one."""
    if chosen := chosen_partition():
        return chosen
    partition = default or _last_complete()
    _say_left_out([partition])
    return partition


def recent_partitions(count: int, *, table: str | None = None) -> list[str]:
    """For a source that publishes late: the last `count` partitions, oldest first.

    With `table`, also every earlier one that it lacks since its first. A backfill, or a run for a
    chosen partition, gets that one alone.
    """
    context, chosen = get_current_context(), chosen_partition()
    if chosen and context["dag_run"].run_type != "scheduled":
        return [chosen]
    period = period_of_dag(context["dag"])
    recent, held = period.up_to(chosen or _last_complete(), count), set()
    if table:
        from elt import warehouse

        held = set(filter(None, map(period.of, warehouse.entries(table))))
    if not (chosen or held):
        _say_left_out(recent)
    since_first = period.between(min([*held, recent[0]]), recent[-1])
    return [
        name for name in since_first if name in recent or name not in held or notices.is_full_run()
    ]


def _last_complete() -> str:
    context = get_current_context()
    timetable = Timetable(context["dag"].timetable)
    current = timetable.period.containing(context["dag_run"].run_after, timetable.zone)
    return timetable.period.before(current)


def _say_left_out(partitions: list[str]) -> None:
    span = " to ".join(dict.fromkeys([partitions[0], partitions[-1]]))
    notices.warn(
        f"This run has no date, so it is for {span} alone. To load other periods: "
        f"elt run {get_current_context()['dag'].dag_id} --from FIRST --to LAST"
    )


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
