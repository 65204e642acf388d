"""The steps of `load_periods` and `load_files`, on real sources and a real warehouse."""

import os
import sqlite3
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace
from unittest import mock

import pytest
from airflow.sdk import DAG
from airflow.sdk.execution_time.context import set_current_context
from servers import http_server
from tiers import quick_first

from elt import Refused, daily, lake, load, recent_partitions, warehouse
from elt.errors import EltError
from elt.pipeline import plan
from elt.pipeline.extract import Source, extract
from elt.pipeline.load import load_periods
from elt.pipeline.run import Run
from elt.sources import database
from elt.tables.coverage import Coverage
from elt.tables.partitions import DAY
from elt.tables.timetables import Timetable

COVERAGE = Coverage(DAY, look_back=2, patience=timedelta(days=3))


@pytest.fixture(params=quick_first(1, ["duckdb", "postgres"]))
def store(request, store_of):
    return store_of(request.param)


@pytest.fixture(autouse=True)
def embedded(monkeypatch):
    monkeypatch.setenv("ELT_SETUP", "embedded")  # or a task's context would mean another Airflow


def ago(days):
    return DAY.containing(datetime.now(UTC) - timedelta(days=days))


def context_of(run_type, **conf):
    fired = DAY.start(ago(0)) if run_type == "scheduled" else datetime.now(UTC)
    run = SimpleNamespace(run_type=run_type, run_after=fired, data_interval_end=fired, conf=conf)
    run.logical_date = run.partition_key = None
    pushed = {}
    instance = SimpleNamespace(xcom_push=pushed.__setitem__, pushed=pushed)
    dag = DAG("d", schedule=daily)
    return {"dag": dag, "dag_run": run, "ti": instance, "outlet_events": defaultdict(set)}


def run(source, kind="scheduled", **conf):
    """Returns the periods planned, the warnings and the problems. It needs no Airflow."""
    due_at = DAY.start(ago(0)) if kind == "scheduled" else datetime.now(UTC)
    this = Run("d", kind, due_at, conf, Timetable(["0 0 * * *"]))
    with mock.patch("elt.notices.warn") as warn:
        planned = plan.periods(source, this)
        extracted = [extract(source, [name], is_last_try=True) for name in reversed(planned)]
        problems = load_periods(source, this, extracted[::-1]).problems
    warnings = "\n".join(call.args[0] for call in warn.call_args_list)
    return SimpleNamespace(planned=planned, warnings=warnings, problems="\n".join(problems))


def held():
    return sorted(warehouse.entries("t"))


@pytest.fixture
def publish(tmp_path):
    def publish(*days, text="id\n1\n", ending=""):
        for day in days:
            (tmp_path / f"{ago(day)}{ending}.csv").write_text(text)

    return publish


@pytest.fixture
def site(tmp_path):
    with http_server(tmp_path) as server:
        yield server


@pytest.fixture
def web(site):
    def extract(day):
        return lake.fetch(f"{site.url}/{day}.csv", table="t", partition=day)

    return Source("t", COVERAGE, extract)


def files_in(folder, pattern="{date}.csv", **options):
    def extract(file, partition):
        return lake.fetch(file, table="t", partition=partition, **options)

    return Source("t", COVERAGE, extract, pattern=f"{folder}/{pattern}")


def test_a_scheduled_run_fills_every_gap_and_looks_back(store, web, publish):
    publish(*range(21))
    run(web, "manual", partition=ago(20))
    run(web, "manual", partition=ago(7))
    done = run(web)
    assert held() == DAY.between(ago(20), ago(1))
    assert (ago(7) in done.planned, done.warnings, done.problems) == (False, "", "")
    publish(2, 3, text="id\n2\n")
    assert run(web).planned == [ago(2), ago(1)]
    assert store.column("id")[-3:] == [1, 2, 1]


def test_a_late_file_is_waited_for_and_fails_past_the_patience(web, publish):
    publish(7, 6, 4, 3, 1)
    run(web, "manual", partition=ago(7))
    done = run(web)
    assert f"lacks {ago(2)}, which later runs will look for" in done.warnings
    assert "403" in done.warnings and "access to it is lost" in done.warnings
    assert f"lacks {ago(5)}, past the DAG's patience" in done.problems
    assert len(held()) == 5
    publish(2)
    web = replace(web, coverage=Coverage(DAY, 2, timedelta(days=3), skip=[ago(5)]))
    done = run(web)
    assert (done.warnings, done.problems, len(held())) == ("", "", 6)


def test_lost_access_fails_at_once(web, publish, tmp_path):
    publish(3, 2)
    run(web)
    for file in tmp_path.glob("*.csv"):
        file.unlink()
    assert f"Access to the source seems lost: {ago(2)} was loaded before" in run(web).problems


def test_a_first_run_on_a_url_says_where_it_started(web, publish):
    assert "is empty, and the source has nothing" in run(web, "manual").problems
    publish(*range(30))
    done = run(web, "manual")
    assert held() == DAY.between(ago(13), ago(0))
    assert f"elt run d --from FIRST --to {ago(14)}" in done.warnings


def test_a_bad_day_holds_no_other_back_and_stays_a_problem(web, site, publish):
    publish(*range(1, 9))
    publish(6, text="error\nquota\n")
    site.trouble[f"/{ago(4)}.csv"] = [lambda handler: handler.send_error(503)] * 2
    with pytest.raises(EltError, match="503"):
        extract(web, [ago(4)], is_last_try=False)
    done = run(web)
    assert "none of the columns" in done.problems and "503" in done.problems
    assert len(held()) == 6
    assert "none of the columns" in run(web).problems
    assert len(held()) == 7


def test_a_first_day_that_failed_stays_due(web, publish):
    publish(*range(1, 9))
    publish(8, text="error\nquota\n")
    assert f"starts at {ago(8)}" in run(web).warnings
    assert "none of the columns" in run(web).problems
    publish(8)
    assert (run(web).problems, len(held())) == ("", 8)


def test_a_file_before_the_first_period_is_loaded_if_new_and_else_named(publish, tmp_path):
    publish(1, 2, 9)
    run(files_in(tmp_path), "manual", partition=ago(2))
    time.sleep(0.02)  # a file's time is coarser than the clock
    publish(3)
    assert f"the source also has {ago(9)}" in run(files_in(tmp_path)).warnings
    assert held() == [ago(3), ago(2), ago(1)]


def test_with_include_open_a_scheduled_run_loads_today(web, publish):
    publish(0, 1)
    web = replace(web, coverage=Coverage(DAY, 1, None, include_open=True))
    run(web)
    assert held() == [ago(1), ago(0)]


def test_files_load_their_whole_history_and_any_that_changes(store, publish, tmp_path):
    steps = files_in(tmp_path)
    publish(*range(1, 41))
    assert len(run(steps, "manual").planned) == 41
    assert len(held()) == 40
    assert run(steps).planned == [ago(2), ago(1)]
    publish(30, text="id\n2\n")
    os.utime(tmp_path / f"{ago(30)}.csv", (0, 0))  # as rsync would leave it
    assert run(steps).planned == [ago(30), ago(2), ago(1)]
    assert store.rows("select _partition from raw.t where id = 2") == [(ago(30),)]


def test_a_later_file_settles_how_to_read_an_earlier_one(store, publish, tmp_path):
    publish(2, text="day\n01/02/2024\n")
    publish(1, text="day\n13/02/2024\n")
    assert run(files_in(tmp_path)).problems == ""
    assert store.column("day") == [date(2024, 2, 1), date(2024, 2, 13)]


def test_a_days_files_are_loaded_oldest_first(store, publish, tmp_path):
    for age, ending in enumerate(["-b", "", "-z"]):
        publish(1, text=f"id\n{age}\n", ending=ending)
        os.utime(tmp_path / f"{ago(1)}{ending}.csv", (0, 1000 - age * 100))
    run(files_in(tmp_path, "{date}*.csv", revisions="add"))
    assert store.rows("select id from raw.t order by _loaded_at") == [(2,), (1,), (0,)]


def test_a_database_loads_its_history_and_its_late_rows(store, tmp_path, monkeypatch):
    def insert(*days):
        with closing(sqlite3.connect(tmp_path / "s.db")) as db, db:
            db.execute("create table if not exists s (at text)")
            db.executemany("insert into s values (?)", [(f"{ago(n)} 12:00:00",) for n in days])

    def extract(day):
        rows = database.Rows("s", "select * from s", date_column="at", partition=day)
        return lake.write(rows, table="t", partition=day)

    def history():
        return database.periods("s", "select * from s", date_column="at", every="day")

    monkeypatch.setenv("AIRFLOW_CONN_S", f'{{"conn_type": "sqlite", "host": "{tmp_path}/s.db"}}')
    steps = Source("t", COVERAGE, extract, history)
    insert(9000, 40, 2, 0)
    assert run(steps, "manual").planned == [ago(n) for n in (9000, 40, 2, 1, 0)]
    insert(20, 2)
    assert run(steps).planned == [ago(n) for n in (20, 2, 1)]
    assert len(store.column('"at"')) == 6


def test_skip_must_name_periods():
    with pytest.raises(Refused, match="`skip` has '24/12/2024'"):
        Coverage(DAY, 1, None, skip=["sunday", "24/12/2024"])


def test_load_takes_a_list_with_a_skipped_task_and_warns_of_a_gap():
    warehouse.load(lake.write([{"a": 1}], table="t", partition=ago(8)))
    ref = lake.write([{"a": 1}], table="t", partition=ago(1))
    with set_current_context(context_of("scheduled")) as context:
        assert [each.partition for each in load.function([None, ref])] == [ago(1)]
    assert f"elt run d --from {ago(7)} --to {ago(2)}" in context["ti"].pushed["elt_warnings"][0]


def test_recent_partitions_also_gives_what_an_outage_left_out(store):
    for day in (9, 7):
        store.load({"a": [1]}, ago(day))
    with set_current_context(context_of("scheduled")):
        assert recent_partitions(2, table="t") == [ago(day) for day in (8, 6, 5, 4, 3, 2, 1)]
        assert recent_partitions(2, table="other") == [ago(2), ago(1)]


def test_a_full_run_reads_old_periods_again(store, web, publish):
    publish(*range(9))
    run(web, "manual")
    publish(8, text="id\n2\n")
    assert ago(8) not in run(web, "manual").planned
    run(web, "manual", elt_full=True)
    assert store.column("id")[0] == 2
