"""Whole commands, typed as the README has them: `uv run elt …`."""

import json
import re
import shutil
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.harness import REPOSITORY, Bench, Cost, cost_of, report
from benchmarks.tables import changes, execute, fill
from elt.project.connection_formats import as_json

EMPTY_DAG = """
from airflow.sdk import dag, task

@dag(dag_id="empty")
def empty():
    task(lambda: None, task_id="nothing")()

empty()
"""
MART = "select status, sum(quantity) as quantity from {{ ref('stg_shop_orders') }} group by 1"
BY_KEY = """{{ config(materialized='incremental', pre_hook='{{ delete_replaced_loads() }}') }}
select id, quantity from {{ ref('stg_shop_orders') }} where {{ changed_keys('shop_orders', ['id']) }}"""
NEW = ("new", "shop", "--from", "connection:ops", "--schema", "public")


def typed(project: Any, *arguments: str) -> Cost:
    return cost_of(project, "uv", "run", "elt", *arguments)


def shop(bench: Bench, name: str, source: Any, **answers: Any) -> Any:
    project = bench.project(name, own_environment=True, example=False, **answers)
    project.env["AIRFLOW_CONN_OPS"] = as_json(source)
    return project


def after(server: Any, source: Any, statements: list[str], project: Any) -> Callable[[], Cost]:
    def run() -> Cost:
        execute(server, source, *statements)
        return typed(project, "run", "shop")

    return run


def small_runs(bench: Bench) -> None:
    from servers import postgres_server

    with postgres_server() as server:
        fill(server, source := server.new_database(), "orders", 100_000)
        project = shop(bench, "runs", source)
        typed(project, *NEW)
        project.write("dbt/models/marts/by_status.sql", MART)
        project.write("dags/empty.py", EMPTY_DAG)
        typed(project, "run", "shop")
        printed = "import json, os; print(json.dumps({**os.environ}))"
        variables = json.loads(project.elt("exec", "python", "-c", printed).stdout)
        ours: dict[str, Callable[[], Cost]] = {
            "`elt run` with 100 changed rows": after(
                server, source, [changes("orders", 100_000)], project
            ),
            "`elt run` with nothing new": partial(typed, project, "run", "shop"),
            "`elt status`": partial(typed, project, "status"),
            "`elt --help`": partial(typed, project, "--help"),
        }
        peer = partial(cost_of, project, "uv", "run", "airflow", "dags", "test", "empty")
        peer(**variables)
        *costs, empty = bench.medians(*ours.values(), partial(peer, **variables))
        for name, cost in zip(ours, costs, strict=True):
            report(name, cost, "`airflow dags test` of one empty task", empty)


def large_table(bench: Bench) -> None:
    from servers import postgres_server

    ways = {"`--log`": ["--log"], "`verify` of a day": ["--cursor", "updated_at"]}
    with postgres_server() as server:
        sources = {rows: server.new_database() for rows in (10_000_000, 100_000)}
        for rows, source in sources.items():
            fill(server, source, "orders", rows)
            execute(server, source, "create index on orders (updated_at)")
        for warehouse, way in (("duckdb", "`--log`"), *(("postgres", way) for way in ways)):
            runs = []
            for rows, source in sources.items():
                name = f"large-{warehouse}-{ways[way][0]}-{rows}"
                project = shop(bench, name, source, warehouse=warehouse)
                if warehouse == "postgres":
                    project.use_postgres(server)
                typed(project, *NEW, *ways[way])
                if "--cursor" in ways[way]:
                    project.edit("dags/shop.py", "timedelta(0)", "timedelta(days=1)")
                project.write("dbt/models/marts/by_key.sql", BY_KEY)
                typed(project, "run", "shop")
                change = changes("orders", rows, is_silent=False)
                runs.append(after(server, source, [change], project))
            large, small = bench.medians(*runs)
            measured = f"100 changes among 10,000,000 rows, into {warehouse}, with {way}"
            report(measured, large, "among 100,000", small)


def many_tables(bench: Bench) -> None:
    from servers import postgres_server

    with postgres_server() as server:
        firsts, runs = {}, {}
        for count in (200, 20, 3):
            source = server.new_database()
            for number in range(count):
                fill(server, source, f"t{number}", 100)
            project = shop(bench, f"tables-{count}", source)
            firsts[count] = Cost(
                typed(project, *NEW).seconds + typed(project, "run", "shop").seconds
            )
            runs[count] = after(server, source, [changes(f"t{n}", 100) for n in range(3)], project)
        report("`elt new` and the first run, 200 tables, once", firsts[200], "20", firsts[20])
        many, few = bench.medians(runs[200], runs[3])
        report("`elt run`, 3 of 200 tables changed", many, "3 tables", few)


def demo(bench: Bench) -> None:
    """Each starts with an empty cache."""
    from projects import commit, copy_template

    project = bench.project("demo-peer")
    shutil.copy(REPOSITORY / "Makefile", clone := copy_template(bench.folder / "clone"))
    commit(clone)
    pins = re.findall(
        r'"((?:apache-airflow|dbt-core|dbt-duckdb)==[^"]+)"', project.read("elt/pyproject.toml")
    )

    def fresh(*command: object) -> Cost:
        for folder in (clone / "build", bench.folder / "cache", bench.folder / "alone"):
            shutil.rmtree(folder, ignore_errors=True)
        project.run("uv", "venv", "--python", sys.executable, bench.folder / "alone")
        return cost_of(project, *command, UV_CACHE_DIR=str(bench.folder / "cache"), PYTHONPATH="")

    install = ["uv", "pip", "install", "--python", bench.folder / "alone", *pins]
    ours, bare, compiled = bench.medians(
        partial(fresh, "make", "-C", clone, "demo"),
        partial(fresh, *install),
        partial(fresh, *install, "--compile-bytecode"),
    )
    report("`make demo`", ours, "installing Airflow and dbt", bare)
    report("`make demo`", ours, "the same, with their bytecode compiled", compiled)
