"""Exports, backups and metrics."""

import shutil
import time
from functools import partial
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

from benchmarks.databases import address_of
from benchmarks.harness import Bench, Cost, cost_of, report
from benchmarks.runs import EMPTY_DAG, typed
from elt.project.connection_formats import as_json

ROWS = 10_000_000
SHAPES = {
    "orders": "n as id, n * 7919 % 100003 as customer, md5(cast(n as text)) as reference, cast(n * 31 % 100000 / 100.0 as numeric(12, 2)) as amount, "
    "n % 9 = 0 as is_gift, timestamp '2024-01-01' + n * interval '1 second' as ordered_at",
    "numbers": "n as id, n % 263 as zone",
}
MART = "{{{{ config(materialized='table') }}}} select {} from generate_series(cast(1 as bigint), {}) as numbers (n)"
DUCKDB = "import duckdb, sys; duckdb.connect('.elt/warehouse.duckdb', read_only=True).execute(sys.argv[1])"


def export(bench: Bench) -> None:
    from servers import find_program, postgres_server

    with postgres_server() as server:
        for kind in ("duckdb", "postgres"):
            project = bench.project(
                f"export-{kind}", own_environment=True, example=False, warehouse=kind
            )
            if kind == "postgres":
                project.env["AIRFLOW_CONN_WAREHOUSE"] = as_json(database := server.new_database())
            for shape, columns in SHAPES.items():
                project.write(f"dbt/models/marts/{shape}.sql", MART.format(columns, ROWS))
            typed(project, "build")
            for shape in SHAPES:
                for ending in ("csv", "parquet", "jsonl"):
                    file = bench.folder / f"out.{ending}"
                    peer: tuple[Any, ...] = (
                        "python",
                        "-c",
                        DUCKDB,
                        f"copy marts.{shape} to '{file}'",
                    )
                    if kind == "postgres":  # which has no Parquet
                        rows, how = f"marts.{shape}", "csv"
                        if ending == "jsonl":
                            rows, how = f"(select row_to_json(t) from {rows} as t)", ""
                        peer = (
                            Path(find_program("initdb")).with_name("psql"),
                            address_of(database, "postgresql"),
                            "-c",
                            f"\\copy {rows} to '{file}' {how}",
                        )
                    ours, theirs = bench.medians(
                        partial(cost_of, project, "elt", "export", shape, "--to", file, "--force"),
                        partial(cost_of, project, *peer),
                    )
                    report(
                        f"10,000,000 {shape} from {kind}, as {ending}", ours, "its `COPY`", theirs
                    )
                    file.unlink()


def backup(bench: Bench) -> None:
    project, target = (
        bench.project("backup", own_environment=True, example=False),
        bench.folder / "backups",
    )
    project.write("dags/empty.py", EMPTY_DAG)
    typed(project, "run", "empty")
    months = (f"{2020 + n // 12}-{n % 12 + 1:02}" for n in range(999))

    def load() -> None:
        file: Path = bench.yellow(month := next(months))
        typed(project, "load", str(file), "--table", "trips", "--partition", month)
        file.unlink()

    def first() -> Cost:
        shutil.rmtree(target, ignore_errors=True)
        return typed(project, "backup", str(target))

    def later() -> Cost:
        load()
        return typed(project, "backup", str(target))

    for _ in range(23):
        load()
    whole, more = bench.medians(first, later)
    report("A backup after one more month among 24", more, "the first", whole)


def scrape(bench: Bench) -> None:
    project = bench.project("scrape", own_environment=True, example=False)
    project.write("dags/empty.py", EMPTY_DAG)
    project.write(".env", "ELT_METRICS_TOKEN=ours\n")
    typed(project, "load", str(bench.yellow()), "--table", "trips")
    typed(project, "run", "empty")
    command, empty = bench.medians(
        partial(typed, project, "status", "--prometheus"), partial(typed, project, "run", "empty")
    )
    report("`elt status --prometheus`", command, "`elt run` of one empty task", empty)
    with project.dev():

        def ask() -> Cost:
            start = time.perf_counter()
            urlopen(
                Request(f"{project.url}/elt/metrics", headers={"Authorization": "Bearer ours"})
            ).read()
            return Cost(time.perf_counter() - start)

        report("The first scrape after a start, once", ask(), "`elt run` of one empty task", empty)
        report("A later scrape", bench.medians(ask)[0], "`elt run` of one empty task", empty)
