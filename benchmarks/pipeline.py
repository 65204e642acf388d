"""The example's DAG, and the start of the command."""

import json
import shutil
from typing import Any

from benchmarks.harness import Bench, Cost, cost_of, report
from elt.tables.partitions import MONTH


def _params(bench: Bench, month: str) -> dict[str, Any]:
    return {"source": str(bench.yellow(month).parent.parent), "services": ["yellow"]}


def _run(bench: Bench, project: Any, month: str) -> Cost:
    flags = [f"--param={key}={json.dumps(value)}" for key, value in _params(bench, month).items()]
    return cost_of(project, "elt", "run", "nyc_taxi_elt", "--from", month, *flags)


def forget_data(project: Any) -> None:
    """Airflow's database and dbt's parse stay, as they would on any day but the first."""
    (project.path / ".elt/warehouse.duckdb").unlink(missing_ok=True)
    shutil.rmtree(project.path / ".elt/lake", ignore_errors=True)


def one_more_month(bench: Bench) -> None:
    empty, full = bench.project("empty"), bench.project("full")
    months = MONTH.up_to("2025-12", 24 + bench.repeat)
    _run(bench, empty, months[0])
    for month in months[:23]:
        full.elt("load", bench.yellow(month), "--table", "yellow_trips", "--partition", month)
    _run(bench, full, months[23])
    later = iter(months[24:])

    def first() -> Cost:
        forget_data(empty)
        return _run(bench, empty, months[0])

    one_more, alone = bench.medians(lambda: _run(bench, full, next(later)), first)
    report("One more month through dbt, with 24 loaded", one_more, "the first month", alone)
