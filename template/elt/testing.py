"""For a project's own tests. Call `isolate()` at the top of `conftest.py`."""

import atexit
import os
import subprocess
import sys
import warnings
from tempfile import TemporaryDirectory
from typing import Any

from elt import warehouse
from elt.airflow import internals, pools
from elt.deploy import embedded
from elt.project import current_project

__all__ = ["ROOT", "build_models", "dags", "declared_pools", "isolate", "run", "sql"]

ROOT = current_project().root


def isolate() -> None:
    """Give this process an empty embedded set-up of its own, which is deleted when it ends.

    Airflow reads its settings when it is first imported, so this cannot wait for a fixture.
    """
    home = TemporaryDirectory(prefix="elt-tests-")
    atexit.register(home.cleanup)
    os.environ["ELT_HOME"] = home.name
    for name in ("AIRFLOW_CONN_LAKE", "AIRFLOW_CONN_WAREHOUSE"):
        os.environ.pop(name, None)
    embedded.activate()
    os.environ.update(AIRFLOW__ELT__SCHEMA_PREFIX="", ELT_SCHEMA_PREFIX="", ELT_ALERT_URL="")


def dags() -> dict[str, Any]:
    """The project's DAGs by id. Fails if a file does not import."""
    bag = internals.parse_dags(ROOT / "dags")
    if bag.import_errors:
        raise AssertionError("\n".join(map(": ".join, bag.import_errors.items())))
    return dict(bag.dags)


def build_models() -> None:
    """Build every model on empty raw tables, with the columns that the dbt sources declare."""
    with TemporaryDirectory(prefix="elt-models-") as home:
        ours = {n: value for n, value in os.environ.items() if not n.startswith("AIRFLOW_CONN_")}
        done = _python("elt.transform.dry_run", env=ours | {"ELT_HOME": home})
    advice = (
        "A raw table here has only the `columns`, with a `data_type`, that its dbt source lists."
    )
    if done.returncode:
        raise AssertionError(f"{done.stderr}{advice}")
    if "dbt left out" in done.stdout:
        warnings.warn(f"{done.stdout}{advice}", stacklevel=2)


def declared_pools() -> set[str]:
    return {*pools.declared(), pools.DEFAULT_POOL}


def run(*arguments: object) -> str:
    """Run `elt` with these arguments. Returns what it printed, and fails if it does."""
    if (done := _python("elt", *map(str, arguments))).returncode:
        raise AssertionError(done.stdout + done.stderr)
    return done.stdout


def sql(query: str) -> list[tuple[Any, ...]]:
    with warehouse.connect().query(query) as (_, rows):
        return [tuple(row) for row in rows]


def _python(*arguments: str, env: Any = None) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-P", "-m", *arguments]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
