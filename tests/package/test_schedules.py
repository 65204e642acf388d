"""No period is lost, on any of Airflow's timetables. The runs are those that Airflow would make."""

import random
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pendulum
import pytest
import time_machine
from airflow.sdk import (
    DAG,
    CronDataIntervalTimetable,
    DeltaDataIntervalTimetable,
    MultipleCronTriggerTimetable,
)
from airflow.sdk.execution_time.context import set_current_context
from airflow.serialization.encoders import coerce_to_core_timetable
from airflow.timetables.base import TimeRestriction
from dateutil.relativedelta import relativedelta
from tiers import quick_first

from elt import chosen_partition, current_partition, daily, monthly, recent_partitions
from elt.airflow.schedules import current_run
from elt.pipeline import plan
from elt.pipeline.extract import Source
from elt.tables.coverage import Coverage
from elt.tables.partitions import DAY, MONTH

ZONES = ["UTC", "Europe/London", "Europe/Berlin", "America/Santiago", "Pacific/Auckland"]
ZONES += ["America/Los_Angeles", "Asia/Kolkata"]
CRONS = ["0 0 * * *", "0 6 * * *", "30 1 * * *", "59 23 * * *", "0 */6 * * *", "0 9,17 * * 1-5"]
CRONS += ["0 0 1 * *", "0 3 15 * *", "0 0 */3 * *", "@daily", "@weekly", "@monthly"]
DELTAS = [timedelta(hours=7), timedelta(days=1), timedelta(days=10), relativedelta(months=1)]


def dag_on(schedule, zone="UTC"):
    return DAG("d", schedule=schedule, start_date=pendulum.datetime(2020, 1, 1, tz=zone))


def scheduled_runs(dag, moments):
    """The runs of a scheduler that is up at these moments, each with the moment it starts at."""
    timetable, last, info = coerce_to_core_timetable(dag.timetable), None, None
    restriction = TimeRestriction(dag.start_date, None, catchup=False)
    for now in moments:
        if info and now < info.run_after:  # asking Airflow is what takes the time
            continue
        with time_machine.travel(now, tick=False):
            info = timetable.next_dagrun_info(
                last_automated_data_interval=last, restriction=restriction
            )
        if info.run_after <= now:
            last = info.data_interval
            yield run_of("scheduled", info.run_after, last.start, last.end), now


def run_of(run_type, run_after, logical_date=None, end=None, **conf):
    return SimpleNamespace(
        run_type=run_type,
        run_after=run_after,
        logical_date=logical_date,
        data_interval_end=end,
        conf=conf,
        partition_key=None,
    )


def planned_for(source, dag, run):
    with set_current_context({"dag": dag, "dag_run": run}):
        return plan.periods(source, current_run())


def uptime(start, days, chance=None):
    """Each half hour, and with `chance` less some outages."""
    now = start
    while now < start + timedelta(days=days):
        yield now
        is_down = chance and chance.random() < 0.002
        now += timedelta(hours=chance.randrange(1, 400) if is_down else 0.5)


def any_schedule(chance, zone):
    cron = chance.choice(CRONS)
    return chance.choice(
        [
            cron,
            cron,
            CronDataIntervalTimetable(cron, timezone=zone),
            MultipleCronTriggerTimetable(cron, "0 12 * * 3", timezone=zone),
            chance.choice(DELTAS),
            DeltaDataIntervalTimetable(chance.choice(DELTAS[:3])),
        ]
    )


@pytest.mark.parametrize("seed", quick_first(12, range(40)))
def test_after_any_scheduled_run_every_ended_period_has_been_read_whole(seed, monkeypatch):
    chance = random.Random(seed)
    zone, period = chance.choice(ZONES), chance.choice([DAY, DAY, MONTH])
    schedule = any_schedule(chance, zone)
    dag, ledger = dag_on(schedule, zone), {}
    if not isinstance(schedule, str) and not hasattr(schedule, "timezone"):
        zone = zone if hasattr(schedule, "timetables") else "UTC"  # an interval has no zone
    source = Source("t", Coverage(period, chance.choice([0, 1, 3]), None), read=None)
    monkeypatch.setenv("ELT_SETUP", "embedded")
    monkeypatch.setattr(plan, "_read_times", lambda *_: ledger)
    start = datetime(2024, chance.choice([3, 9]), 1, tzinfo=UTC)  # clocks change within 70 days
    ledger[period.before(period.containing(start))] = start + timedelta(days=1)

    runs = list(scheduled_runs(dag, uptime(start, 70, chance)))
    assert runs
    for run, now in runs:
        before = dict(ledger)
        planned = planned_for(source, dag, run)
        ledger.update(dict.fromkeys(planned, now))
        local = run.run_after.astimezone(ZoneInfo(zone))
        assert all(name <= local.strftime(period.pattern) for name in planned)
        for name in period.between(min(ledger), max(min(ledger), local.strftime(period.pattern))):
            ends = [period.end(name), period.end(name).replace(tzinfo=ZoneInfo(zone))]
            if ends[1] <= run.run_after:
                assert name in ledger, (schedule, zone, run)
            if max(ends) <= run.run_after:
                assert ledger[name] >= max(ends), (schedule, zone, run)
        looked_back = period.longest * source.coverage.look_back + timedelta(days=1)
        final = [n for n in planned if before.get(n, start) > period.end(n) + looked_back]
        assert len(final) <= source.coverage.look_back


@pytest.mark.parametrize("zone", quick_first(4, ZONES))
@pytest.mark.parametrize("cron", ["0 0 * * *", "0 6 * * *", "30 1 * * *", "0 0 1 * *"])
@pytest.mark.parametrize("with_interval", [False, True])
def test_a_dag_that_takes_one_period_in_each_run_gets_the_one_just_ended(zone, cron, with_interval):
    dag = dag_on(CronDataIntervalTimetable(cron, timezone=zone) if with_interval else cron, zone)
    period, got = MONTH if cron == "0 0 1 * *" else DAY, []
    moments = [datetime(2024, 3, 1, tzinfo=UTC) + timedelta(hours=12 * n) for n in range(500)]
    for run, _ in scheduled_runs(dag, moments):
        with set_current_context({"dag": dag, "dag_run": run}):
            got.append(current_partition(default="1999-01"))
        today = run.run_after.astimezone(ZoneInfo(zone)).strftime(period.pattern)
        assert period.after(got[-1]) == today
    # With intervals, Airflow makes no run for a time of day that a clock change skips. `load` then
    # warns of the gap.
    no_run = {
        ("Europe/London", "30 1 * * *"): "2024-03-30",
        ("America/Santiago", "0 0 * * *"): "2024-09-07",
    }
    lost = set(period.between(got[0], got[-1])) - set(got)
    assert lost <= {no_run.get((zone, cron)) if with_interval else None}


def test_a_weekly_run_looks_back_on_the_days_that_were_recent_at_the_last_one():
    last_run, now = datetime(2024, 3, 4, 6, tzinfo=UTC), datetime(2024, 3, 11, 6, tzinfo=UTC)
    read = dict.fromkeys(DAY.up_to("2024-03-03", 7), last_run)
    due = Coverage(DAY, 3, None).due(read, min(read), "2024-03-10", now)
    assert due == DAY.between("2024-03-02", "2024-03-10")


def test_an_hourly_dag_gets_yesterday_first_and_then_today():
    dag, got = dag_on("@hourly"), []
    for run, _ in scheduled_runs(dag, uptime(datetime(2024, 3, 5, tzinfo=UTC), 0.1)):
        with set_current_context({"dag": dag, "dag_run": run}):
            got.append(chosen_partition())
    assert got == ["2024-03-04", "2024-03-05", "2024-03-05"]


MARCH_4 = datetime(2024, 3, 4, tzinfo=UTC)
LATER = datetime(2024, 6, 10, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("schedule", "run", "expected"),
    [
        (daily, run_of("backfill", LATER, MARCH_4, MARCH_4 + timedelta(1)), ["2024-03-04"]),
        ("0 0 * * 1", run_of("backfill", LATER, MARCH_4, MARCH_4), DAY.up_to("2024-03-03", 7)),
        (daily, run_of("manual", LATER, MARCH_4), ["2024-03-04"]),
        (daily, run_of("manual", LATER, partition="2024-3-4"), ["2024-03-04"]),
        (
            None,
            run_of("manual", LATER, **{"from": "2024-02-28", "to": "2024-03-01"}),
            ["2024-02-28", "2024-02-29", "2024-03-01"],
        ),
    ],
)
def test_a_backfill_or_a_dated_run_gets_its_own_periods(schedule, run, expected):
    source = Source("t", Coverage(DAY, 3, None), read=None)
    assert planned_for(source, dag_on(schedule), run) == expected


def test_a_run_with_no_date_says_what_it_left_out(caplog):
    instance = SimpleNamespace(xcom_push=lambda *_: None)
    context = {"dag": dag_on(monthly), "dag_run": run_of("manual", LATER, LATER), "ti": instance}
    with set_current_context(context):
        assert recent_partitions(2) == ["2024-04", "2024-05"]
    assert "2024-04 to 2024-05 alone. To load other periods: elt run d --from" in caplog.text
