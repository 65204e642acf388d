"""`elt erase` among many partitions."""

from functools import partial
from itertools import count
from typing import Any

from benchmarks.harness import Bench, Cost, cost_of, report

PARTITIONS, TOUCHED = 1000, 10
# A customer is in every hundredth partition.
FILL = f"""
import pyarrow as pa
from elt import lake, warehouse
for number in range({PARTITIONS}):
    first = number % {PARTITIONS // TOUCHED} * 100_000
    rows = pa.table({{"customer_id": range(first, first + 10_000), "amount": [number / 4] * 10_000}})
    warehouse.load(lake.write(rows, table="orders", partition=f"p{{number}}"))
"""


def _files(project: Any) -> dict[Any, int]:
    return {f: f.stat().st_mtime_ns for f in (project.path / ".elt/lake/raw").rglob("*.parquet")}


def erasing(bench: Bench) -> None:
    project, unused, rewritten = bench.project("erasing", example=False), count(), set()
    project.run("python", "-c", FILL)

    def erase(keys: int) -> Cost:
        project.write("keys", "".join(f"orders.customer_id={next(unused)}\n" for _ in range(keys)))
        before, cost = _files(project), cost_of(project, "elt", "erase", "--from", "keys", "--yes")
        rewritten.add(len(_files(project).items() - before.items()))
        return cost

    many, one = bench.medians(partial(erase, 1000), partial(erase, 1))
    measured = f"Erasing 1,000 keys, which rewrites {max(rewritten)} of {PARTITIONS:,} files"
    report(measured, many, "one key", one)
