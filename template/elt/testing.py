"""For a project's own tests. Call `isolate()` at the top of `conftest.py`."""

import atexit
import os
import re
import secrets
import subprocess
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any, NoReturn

from elt import warehouse
from elt.airflow import internals, pools
from elt.deploy import embedded
from elt.project import current_project, settings
from elt.project.connection_formats import as_json, parse
from elt.transform import environments

__all__ = ["ROOT", "build_models", "dags", "declared_pools", "isolate", "run", "sql"]

ROOT = current_project().root
CONNECTION = "ELT_TEST_WAREHOUSE"

_until_exit = ExitStack()
atexit.register(_until_exit.close)


def isolate() -> None:
    """Give this process an empty embedded set-up of its own, which is deleted when it ends.

    Airflow reads its settings when it is first imported, so this cannot wait for a fixture.
    """
    os.environ["ELT_HOME"] = _until_exit.enter_context(TemporaryDirectory(prefix="elt-tests-"))
    for name in ("AIRFLOW_CONN_LAKE", "AIRFLOW_CONN_WAREHOUSE"):
        os.environ.pop(name, None)
    embedded.activate()
    os.environ.update(_prefix(""), ELT_ALERT_URL="")


def dags() -> dict[str, Any]:
    """The project's DAGs by id. Fails if a file does not import."""
    bag = internals.parse_dags(ROOT / "dags")
    if bag.import_errors:
        raise AssertionError("\n".join(map(": ".join, bag.import_errors.items())))
    return dict(bag.dags)


def build_models() -> None:
    """Build every model on empty raw tables, with the columns that the dbt sources declare.

    On a cloud warehouse, build those that differ from the published ones, in an environment.
    """
    if settings.setting("warehouse") not in ("duckdb", "postgres"):
        own = os.environ | {"AIRFLOW_CONN_WAREHOUSE": _connection()} | _prefix(_own_prefix())
        done = _python("elt", "diff", "--markdown", env=own)
        if environments.NOTHING_LOADED in done.stderr:
            _skip(f"the warehouse in {CONNECTION} {environments.NOTHING_LOADED}. Run a DAG first.")
        if done.returncode:
            raise AssertionError(done.stderr)
        return
    with TemporaryDirectory(prefix="elt-models-") as home, _empty_warehouse() as variables:
        ours = {n: value for n, value in os.environ.items() if not n.startswith("AIRFLOW_CONN_")}
        done = _python("elt.transform.dry_run", env=ours | variables | {"ELT_HOME": home})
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
    _use_own_warehouse()
    if (done := _python("elt", *map(str, arguments))).returncode:
        raise AssertionError(done.stdout + done.stderr)
    return done.stdout


def sql(query: str) -> list[tuple[Any, ...]]:
    _use_own_warehouse()
    query = re.sub(r"(?<![\w.'])(?=(raw|staging|marts)\.\w)", settings.schema_prefix(), query)
    with warehouse.connect().query(query) as (_, rows):
        return [tuple(row) for row in rows]


@cache
def _use_own_warehouse() -> None:
    os.environ.update(_until_exit.enter_context(_empty_warehouse()))


@contextmanager
def _empty_warehouse() -> Iterator[dict[str, str]]:
    """The variables that lead to a new database on Postgres, and to new schemas in a cloud."""
    if (kind := settings.setting("warehouse")) == "duckdb":
        yield {}
        return
    given, name = parse("test_warehouse", _connection()), f"elt_test_{secrets.token_hex(4)}"
    server: Any = warehouse.kind(given.conn_type)(given)
    if kind == "postgres":
        with server.temporary_database(name):
            yield {"AIRFLOW_CONN_WAREHOUSE": as_json(replace(given, schema=name))}
        return
    try:
        yield {"AIRFLOW_CONN_WAREHOUSE": as_json(given)} | _prefix(f"{name}_")
    finally:
        schemas = {schema for schema, _ in server.relations() if schema.startswith(name)}
        server.empty_schemas(sorted(schemas | {f"{name}_elt_drafts"}), keep=False)


def _connection() -> str:
    """With none, the test is skipped: another engine would pass wrong SQL, and fail right SQL."""
    if not (given := os.environ.get(CONNECTION)):
        kind = settings.setting("warehouse")
        like = ", such as postgres://user:password@localhost/postgres" if kind == "postgres" else ""
        _skip(f"that needs {kind}. Put a connection in .env as {CONNECTION}{like}")
    return given


def _skip(why: str) -> NoReturn:
    import pytest

    pytest.skip(f"The models were not checked, since {why}")


def _own_prefix() -> str:
    return settings.config().get("elt", "schema_prefix", fallback="")


def _prefix(prefix: str) -> dict[str, str]:
    return dict.fromkeys(settings.PREFIX_VARIABLES, prefix)


def _python(*arguments: str, env: Any = None) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-P", "-m", *arguments]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
