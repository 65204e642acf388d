import argparse
import os
import platform
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks import (
    apis,
    building,
    changing,
    databases,
    erasing,
    loading,
    other_sources,
    pipeline,
    pools,
    reading,
    runs,
    sending,
    tpch,
)
from benchmarks.harness import Bench

PARTS: dict[str, Callable[[Bench], None]] = {
    "duckdb": loading.into_duckdb,
    "postgres": loading.into_postgres,
    "history": loading.long_history,
    "scale": loading.ten_times_the_rows,
    "csv": reading.csv,
    "json": reading.json_lines,
    "xlsx": reading.workbook,
    "dicts": reading.dicts,
    "slow": reading.slow_paths,
    "text-scale": reading.ten_times_the_text,
    "from-postgres": databases.from_postgres,
    "from-mysql": databases.from_mysql,
    "silent-changes": databases.silent_changes,
    "log": databases.the_log,
    "binary-log": other_sources.binary_log,
    "mongodb": other_sources.mongodb,
    "tap": other_sources.tap,
    "tpch-duckdb": tpch.into_duckdb,
    "tpch-postgres": tpch.into_postgres,
    "api": apis.nested_records,
    "api-memory": apis.memory,
    "erasing": erasing.erasing,
    "incremental": pipeline.one_more_month,
    "publishing": building.publishing,
    "month-25": building.month_25,
    "models": building.many_models,
    "runs": runs.small_runs,
    "large-table": runs.large_table,
    "many-tables": runs.many_tables,
    "shards": changing.shards,
    "row-history": changing.history,
    "lineage": building.lineage,
    "export": sending.export,
    "backup": sending.backup,
    "scrape": sending.scrape,
    "demo": runs.demo,
    "pools": pools.light_dag_under_a_flood,
}

parser = argparse.ArgumentParser(prog="benchmarks")
parser.add_argument("parts", nargs="*", help=f"default: all of {', '.join(PARTS)}")
parser.add_argument("--rows", type=int, default=3_000_000, help="rows in a month")
parser.add_argument("--repeat", type=int, default=3, help="runs of which the median counts")
parser.add_argument("--scale", type=float, default=1, help="of TPC-H's data")
args = parser.parse_args()

print(f"{os.cpu_count()} cores, Python {platform.python_version()}, {args.rows:,} rows a month\n")
print("| Measured | Against | Seconds | Ratio | Peak MiB |\n|---|---|---|---|---|", flush=True)
with tempfile.TemporaryDirectory() as folder:
    bench = Bench(Path(folder), args.rows, args.repeat, args.scale)
    for part in args.parts or PARTS:
        PARTS[part](bench)
