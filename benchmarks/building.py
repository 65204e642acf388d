"""dbt as `elt` runs it, against plain dbt."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

from benchmarks.harness import Bench, Cost, cost_of, report
from elt.tables.partitions import MONTH

SOURCES = "sources: [{name: trips, schema: raw, tables: [{name: trips}]}]"
TRIPS = "select * from {{ source('trips', 'trips') }}"
SUMMARY = "select pulocationid, sum(total_amount) + {n} as revenue from {{{{ ref('stg_trips') }}}} where vendorid = 1 group by 1"
EVERY_ROW = "select * from {{ ref('stg_trips') }}"
BY_LOAD = "{{ config(materialized='incremental', pre_hook='{{ delete_replaced_loads() }}') }}"
BY_LOAD += EVERY_ROW + " where {{ new_loads(['trips']) }}"


@contextmanager
def _project(bench: Bench, name: str, warehouse: str, marts: dict[str, str]) -> Iterator[Any]:
    from servers import postgres_server

    project = bench.project(f"{name}-{warehouse}", example=False, warehouse=warehouse)
    project.write("dbt/models/sources.yml", SOURCES)
    project.write("dbt/models/stg_trips.sql", TRIPS)
    for mart, text in marts.items():
        project.write(f"dbt/models/marts/{mart}.sql", text)
    if warehouse == "duckdb":
        yield project
        return
    with postgres_server(durable=True) as server:
        project.use_postgres(server)
        project.connect = partial(
            server.connect, json.loads(project.env["AIRFLOW_CONN_WAREHOUSE"])["schema"]
        )
        yield project


def _load(bench: Bench, project: Any, month: str) -> None:
    project.elt("load", bench.yellow(), "--table", "trips", "--partition", month)


def _plain(project: Any, *arguments: str) -> Cost:
    """From a copy of the project that lacks the macro by which plain dbt tells `elt` of its work."""
    if not (copy := project.path / "plain").exists():
        shutil.copytree(project.path / "dbt", copy, ignore=shutil.ignore_patterns("published.sql"))
        printed = project.elt(
            "exec", "python", "-c", "import json, os; print(json.dumps({**os.environ}))"
        )
        project.for_dbt = json.loads(printed.stdout) | {"DBT_PROJECT_DIR": str(copy)}
    return cost_of(project, "dbt", "build", *arguments, **project.for_dbt)


def publishing(bench: Bench) -> None:
    shapes = {
        "30 small marts": {f"m{n}": SUMMARY.format(n=n) for n in range(30)},
        "a mart of every row": {"every_row": EVERY_ROW},
    }
    for warehouse in ("duckdb", "postgres"):
        for number, (shape, marts) in enumerate(shapes.items()):
            with _project(bench, f"publish{number}", warehouse, marts) as project:
                _load(bench, project, "2024-01")
                ours = partial(cost_of, project, "elt", "build", "--full-refresh")
                ours(), _plain(project)
                built, plain = bench.medians(ours, partial(_plain, project))
                report(f"`elt build` on {warehouse}, {shape}", built, "`dbt build`", plain)


def month_25(bench: Bench) -> None:
    months = MONTH.up_to("2025-12", 24 + bench.repeat)
    for warehouse in ("duckdb", "postgres"):
        with (
            _project(bench, "full", warehouse, {"by_load": BY_LOAD}) as full,
            _project(bench, "empty", warehouse, {"by_load": BY_LOAD}) as empty,
        ):
            for month in months[:24]:
                _load(bench, full, month)
            _load(bench, empty, months[0])
            full.elt("build"), empty.elt("build")
            later = iter(months[24:])

            def one_more(full: Any = full, later: Any = later) -> Cost:
                _load(bench, full, next(later))
                return cost_of(full, "elt", "build")

            more, first = bench.medians(
                one_more, partial(cost_of, empty, "elt", "build", "--full-refresh")
            )
            report(
                f"Month 25 into an incremental mart on {warehouse}", more, "the first month", first
            )


def many_models(bench: Bench) -> None:
    marts = {f"m{n}": SUMMARY.format(n=n) for n in range(499)}
    for name in list(marts)[1:]:  # the others read the first, or setting up would take an hour
        marts[name] = f"select * from {{{{ ref('m0') }}}} where pulocationid > {name[1:]}"
    marts["revenue"] = marts.pop("m1")
    with _project(bench, "models", "postgres", marts) as project:
        file = bench.yellow(times=-(-10_000_000 // bench.rows))
        project.elt("load", file, "--table", "trips")
        project.elt("build")
        edits = count()

        def edit(*folders: str) -> None:
            text = SUMMARY.format(n=next(edits))
            for folder in folders:
                project.write(f"{folder}/models/marts/revenue.sql", text)

        def in_environment() -> Cost:
            edit("dbt")
            return cost_of(project, "elt", "build", "--env", "tax")

        def plain() -> Cost:
            edit("plain")
            return _plain(project, "--select", "revenue")

        in_environment(), _plain(project, "--select", "revenue")
        ours, theirs = bench.medians(in_environment, plain)
        with project.connect() as db:
            (tables,) = db.execute(
                "select count(*) from pg_tables where schemaname ~ '^tax_' and tablename !~ '^_elt'"
            ).fetchone()
        measured = f"`elt build --env` of one mart among 500, which makes {tables} table"
        report(measured, ours, "a warm `dbt build` of it", theirs)

        def published(*, is_parsed: bool) -> Cost:
            for parse in [] if is_parsed else project.path.rglob("partial_parse.msgpack"):
                parse.unlink()
            for parse in [] if is_parsed else project.path.glob(".elt/lake/reports/parsed/*"):
                parse.unlink()
            return cost_of(project, "elt", "build", "--full-refresh", "m2")

        warm, cold = bench.medians(*(partial(published, is_parsed=each) for each in (True, False)))
        report("`elt build` of one small mart among 500", warm, "with dbt's parse deleted", cold)


def lineage(bench: Bench) -> None:
    shapes = {
        "that all read the column": lambda n: (
            f"select * from {{{{ ref('m0') }}}} where pulocationid > {n}"
        ),
        "in 25 chains": lambda n: (
            f"select * from {{{{ ref('m{max(n - 25, 0)}') }}}} where pulocationid > {n}"
        ),
    }
    for number, (shape, model) in enumerate(shapes.items()):
        marts = {"m0": SUMMARY.format(n=0)} | {f"m{n}": model(n) for n in range(1, 499)}
        with _project(bench, f"lineage-{number}", "duckdb", marts) as project:
            project.elt(
                "load",
                next(project.path.parent.glob("template/template/sample/*/yellow*2025*")),
                "--table",
                "trips",
            )
            parse = "exec", "dbt", "parse", "--no-partial-parse"
            traced = partial(cost_of, project, "elt", "lineage", "trips.pulocationid")
            first = traced()
            again, parsed = bench.medians(traced, partial(cost_of, project, "elt", *parse))
            report(
                f"`elt lineage` among 500 models {shape}, the first time, once",
                first,
                "`dbt parse`",
                parsed,
            )
            report("The same, again", again, "`dbt parse`", parsed)
