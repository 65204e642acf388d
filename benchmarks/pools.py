"""A light DAG under a real scheduler, while heavy mapped tasks flood the executor."""

import time
from datetime import datetime
from functools import partial
from typing import Any

from benchmarks.harness import Bench, Cost, report

DAGS = """
import hashlib, time
from airflow.sdk import DAG, task
from elt import pool

with DAG("light", is_paused_upon_creation=False):
    @task
    def step():
        pass

    step() >> step() >> step()

with DAG("flood", max_active_tasks=64, is_paused_upon_creation=False):
    @task(pool=pool("heavy"))
    def heavy(n):
        # Half a minute, half of it computing and half waiting, as on a disk or a server.
        for _ in range(30):
            until = time.monotonic() + 0.5
            while time.monotonic() < until:
                hashlib.sha256(bytes(10_000))
            time.sleep(0.5)

    heavy.expand(n=list(range(48)))
"""


def _trigger(project: Any, dag_id: str) -> None:
    project.call(f"/api/v2/dags/{dag_id}/dagRuns", {"logical_date": None})


def _time_light_dag(project: Any) -> Cost:
    _trigger(project, "light")
    latest = (
        "select queued_at, end_date from dag_run where dag_id = 'light' order by id desc limit 1"
    )
    while not (times := project.metadata(latest)[0])[1]:
        time.sleep(0.5)
    start, end = map(datetime.fromisoformat, times)
    return Cost((end - start).total_seconds())


def light_dag_under_a_flood(bench: Bench) -> None:
    for layout, label in (("workload", "`workload`"), ("minimal", "no pools")):
        project = bench.project(layout, pool_layout=layout, example=False)
        project.write("dags/flood.py", DAGS)
        with project.dev():
            while len(project.metadata("select 1 from serialized_dag")) < 2:
                time.sleep(0.5)
            _time_light_dag(project)
            (idle,) = bench.medians(partial(_time_light_dag, project))
            _trigger(project, "flood")
            while not project.metadata("select 1 from task_instance where state = 'running'"):
                time.sleep(0.5)
            time.sleep(5)
            # With no pools, one run of the light DAG can outlast the whole flood.
            flooded = _time_light_dag(project)
            if layout == "workload":
                (flooded,) = bench.medians(partial(_time_light_dag, project))
        report(f"A light DAG in a flood, {label}", flooded, "an idle system", idle)
