"""The status in Prometheus's format."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

from prometheus_client import CollectorRegistry, Gauge, generate_latest

Samples = Iterable[tuple[tuple[str, ...], float]]


def text(report: Mapping[str, Any], pools: list[dict[str, Any]], xcom: Mapping[str, int]) -> str:
    """`xcom` has bytes by DAG."""
    registry = CollectorRegistry()
    for name, labels, about, samples in _metrics(report, pools, xcom):
        gauge = Gauge(f"elt_{name}", about, labels.split(), registry=registry)
        for values, number in samples:
            (gauge.labels(*values) if values else gauge).set(number)
    return generate_latest(registry).decode()


def _metrics(
    report: Mapping[str, Any], pools: list[dict[str, Any]], xcom: Mapping[str, int]
) -> Iterator[tuple[str, str, str, Samples]]:
    tables, dags = report["tables"], report["dags"]
    stale = {each["table"].partition("[")[0] for each in report["stale"]}
    unusual = Counter(each["table"] for each in report["unusual"])
    held = {mart for test in report["tests"] for mart in test.get("holds", ())}
    marts = {each["mart"] for each in report["marts"]} | held

    def by_table(value: Any) -> Samples:
        return [((each["table"],), value(each)) for each in tables]

    def times(rows: Iterable[Mapping[str, Any]], label: str, key: str) -> Samples:
        return [
            ((each[label],), datetime.fromisoformat(each[key]).timestamp())
            for each in rows
            if each[key]
        ]

    yield "status_timestamp_seconds", "", "When these numbers were gathered", [((), time.time())]
    yield "problems", "", "The problems that elt status lists", [((), len(report["problems"]))]
    yield "table_rows", "table", "Rows in the raw table", by_table(lambda t: t["rows"])
    yield (
        "table_loaded_timestamp_seconds",
        "table",
        "Its last load",
        times(tables, "table", "loaded_at"),
    )
    yield (
        "table_stale",
        "table",
        "1 if it is past its freshness rule",
        by_table(lambda t: t["table"] in stale),
    )
    yield (
        "table_gaps",
        "table",
        "Periods that it should have, and lacks",
        by_table(lambda t: t["gaps"]),
    )
    yield (
        "table_unusual_loads",
        "table",
        "Recent loads far outside its history",
        by_table(lambda t: unusual[t["table"]]),
    )
    yield (
        "mart_held_back",
        "table",
        "1 while a failure holds it back",
        [((m,), m in held) for m in sorted(marts)],
    )
    yield (
        "mart_published_timestamp_seconds",
        "table",
        "When it was last published",
        times(report["marts"], "mart", "published_at"),
    )
    yield (
        "dag_failed",
        "dag",
        "1 if its last run failed",
        [((d["dag"],), d["state"] == "failed") for d in dags],
    )
    yield (
        "dag_ended_timestamp_seconds",
        "dag",
        "When its last run ended",
        times(dags, "dag", "ended_at"),
    )
    yield (
        "dag_run_seconds",
        "dag",
        "How long its last run took",
        [((d["dag"],), d["runs"][-1]["seconds"]) for d in dags if d["runs"]],
    )
    logs = [
        ((each["dag"], each["slot"]), each["bytes"])
        for each in report["logs"]
        if each["bytes"] is not None
    ]
    yield "source_log_bytes", "dag slot", "The log that a source keeps for us", logs
    yield "pool_slots", "pool", "Its size", [((p["name"],), p["slots"]) for p in pools]
    states = [
        ((p["name"], state), p[state]) for p in pools for state in ("running", "queued", "waiting")
    ]
    yield "pool_slots_used", "pool state", "Slots of tasks in that state", states
    yield (
        "xcom_bytes",
        "dag",
        "XCom in Airflow's database",
        [((dag,), size) for dag, size in xcom.items()],
    )
    yield (
        "backup_timestamp_seconds",
        "target",
        "When the last backup began",
        times(report["backups"], "target", "at"),
    )
