"""MySQL's log, MongoDB and a Singer tap, into DuckDB, with no Airflow and no dbt."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from benchmarks.databases import ROWS, SYNC, address_of
from benchmarks.harness import REPOSITORY, Bench, Cost, cost_of, report
from benchmarks.loading import DLT_SETTINGS, emptied
from benchmarks.tables import execute, fill
from elt.project.connection_formats import as_json
from elt.sources.singer import environment

CHANGE = {
    "orders": "quantity = quantity + 1",
    "documents": "details = json_set(details, '$.score', rand())",
}
MONGODB = SYNC.replace('["id"]', '["_id"]')
DLT = """
import dlt, pymongo, sys
from bson import Decimal128, ObjectId
from dlt.common.utils import map_nested_values_in_place
def plain(value):
    return str(value) if isinstance(value, ObjectId) else value.to_decimal() if isinstance(value, Decimal128) else value
def pages():
    cursor = pymongo.MongoClient("127.0.0.1", int(sys.argv[1]), tz_aware=True).shop[sys.argv[2]].find()
    while page := cursor.to_list(10_000):
        yield map_nested_values_in_place(plain, page)
destination = dlt.destinations.duckdb(".elt/w.duckdb")
dlt.pipeline("p", ".elt/dlt", destination=destination).run(pages(), table_name="t", loader_file_format="parquet")
"""
TAP = """
import sys
from elt.pipeline.sync import TapSync, engine
engine.sync(TapSync("tap-postgres", "tap", "pins.txt", {"t": ["id"]}, {}, {"t": sys.argv[1]})).check()
"""
TAP_ALONE = """
import json, pathlib, sys
from elt.pipeline.sync.tap import tap_for
tap = tap_for("tap-postgres", "tap", pathlib.Path("pins.txt").absolute())
chosen = [each.selected("", is_selected=name == sys.argv[1]) for name, each in tap.streams.items()]
pathlib.Path("catalog.json").write_text(json.dumps({"streams": chosen}))
pathlib.Path("config.json").write_text(json.dumps(tap.settings))
"""
TAP_ROWS = 300_000


def _project(bench: Bench, name: str, extra: str) -> Any:
    project = bench.project(name, own_environment=True, example=False)
    project.run("uv", "add", "--quiet", "--compile-bytecode", f"copier-elt[{extra}]")
    return project


def binary_log(bench: Bench) -> None:
    from servers import mysql_server

    with mysql_server() as server:
        for shape, change in CHANGE.items():
            runs = []
            for rows in (ROWS * 10, ROWS // 10):
                fill(server, source := server.new_database(), "t", rows, shape)
                project = _project(bench, f"binlog-{shape}-{rows}", "mysql-log")
                project.env["AIRFLOW_CONN_OPS"] = as_json(source)
                keys = ", ".join(str(n * rows // 100) for n in range(1, 101))

                def run(
                    project: Any = project,
                    source: Any = source,
                    sql: str = f"update t set {change} where id in ({keys})",
                ) -> Cost:
                    execute(server, source, sql)
                    return cost_of(project, "python", "-c", SYNC, "t", "log")

                runs.append(run)
            for each in runs:
                each()
            large, small = bench.medians(*runs)
            report(
                f"100 changes by MariaDB's log, among 10,000,000 {shape}",
                large,
                "among 100,000",
                small,
            )


def _document(number: int, *, is_nested: bool) -> dict[str, Any]:
    from bson import Decimal128

    flat = {
        "status": ("new", "paid", "shipped")[number % 3],
        "customer": number * 7919 % 100_003,
        "reference": f"{number * 2654435761:032x}",
        "total": Decimal128(f"{number * 31 % 1000}.{number % 100:02}"),
        "weight": number * 17 % 9973 / 7,
        "is_gift": number % 9 == 0,
        "at": datetime(2024, 1, 1, tzinfo=UTC) + timedelta(seconds=number),
    }
    items = [{"sku": f"S{(number + n) % 900}", "price": 1.25 * n} for n in range(1 + number % 3)]
    address = {"city": f"City {number % 500}", "zip": f"{number % 99991:05}"}
    return flat | {"address": address, "items": items} if is_nested else flat


def mongodb(bench: Bench) -> None:
    from servers import mongo_server

    python = bench.install("dlt", REPOSITORY, "--only-group", "dlt") / "python"
    project = _project(bench, "mongodb", "mongodb")
    with mongo_server(is_replica_set=True) as server:
        project.env["AIRFLOW_CONN_OPS"] = as_json(replace(server.connection, schema="shop"))
        for shape in ("flat", "nested"):
            for start in range(0, ROWS, 10_000):
                some = (
                    _document(n, is_nested=shape == "nested") for n in range(start, start + 10_000)
                )
                server.client.shop[shape].insert_many(some)
            peer = python, "-c", DLT, server.connection.port, shape
            ours, theirs = bench.medians(
                lambda shape=shape: cost_of(emptied(project), "python", "-c", MONGODB, shape),  # type: ignore[misc]
                lambda peer=peer: cost_of(emptied(project), *peer, **DLT_SETTINGS),  # type: ignore[misc]
            )
            report(f"A million {shape} documents from MongoDB", ours, "dlt", theirs)


def tap(bench: Bench) -> None:
    from servers import postgres_server

    project = _project(bench, "tap", "singer")
    project.write("pins.txt", environment.pin("meltanolabs-tap-postgres"))
    with postgres_server() as server:
        source = server.new_database()
        settings = {
            "sqlalchemy_url": address_of(source, "postgresql+psycopg2"),
            "filter_schemas": ["public"],
        }
        project.env["AIRFLOW_CONN_TAP"] = json.dumps({"conn_type": "singer", "extra": settings})

        def synced(stream: str) -> Cost:
            (project.path / ".elt/taps").rename(kept := bench.folder / "taps")
            (emptied(project).path / ".elt").mkdir(exist_ok=True)
            kept.rename(project.path / ".elt/taps")
            return cost_of(project, "python", "-c", TAP, stream)

        for shape in CHANGE:
            fill(server, source, shape, TAP_ROWS, shape)
            project.run("python", "-c", TAP_ALONE, stream := f"public-{shape}")
            (program,) = project.path.glob(".elt/taps/*/bin/tap-postgres")
            alone = partial(
                cost_of, project, program, "--config", "config.json", "--catalog", "catalog.json"
            )
            ours, theirs = bench.medians(partial(synced, stream), alone)
            report(f"{TAP_ROWS:,} {shape} by a tap, loaded", ours, "the tap into a file", theirs)
