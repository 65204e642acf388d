"""The Airflow connections `lake` and `warehouse`."""

import os
import time
from functools import lru_cache
from typing import Any

from elt import notices
from elt.errors import Refused
from elt.project import paths, settings, setup
from elt.project.connection_formats import Connection, from_airflow, parse, variable
from elt.tables import names

OURS = ("lake", "warehouse")


def embedded() -> dict[str, Connection]:
    home = paths.home()
    return {
        "lake": Connection("fs", extra={"path": f"{home}/lake"}),
        "warehouse": Connection("duckdb", host=f"{home}/warehouse.duckdb"),
    }


def get(conn_id: str) -> Connection:
    """Under Airflow, ask Airflow. The embedded set-up heeds only the process's own environment,
    so that production's connections in a secrets backend cannot leak into a local run."""
    given = os.environ.get(variable(conn_id))
    if setup.is_embedded() and conn_id in OURS:
        return parse(conn_id, given) if given else embedded()[conn_id]
    if setup.is_embedded() and given and _would_only_read_the_variable():
        return parse(conn_id, given)
    # A load asks for the lake many times, and a secrets backend is slow to answer.
    return from_airflow(_look_up(_named(conn_id), given, time.monotonic() // 10))


def id_for_airflow(conn_id: str) -> str:
    """An id under which Airflow's own code, such as its S3 client, finds what `get` gives."""
    given = os.environ.get(variable(conn_id))
    if not (given and setup.is_embedded() and conn_id in OURS):
        return _named(conn_id)
    # A secrets backend outranks the environment, but has no connection of this name.
    private_id = f"elt_embedded_{conn_id}_{names.digest(given)}"
    os.environ[variable(private_id)] = given
    return private_id


def _would_only_read_the_variable() -> bool:
    """Then Airflow's import can be spared. In a task, it also masks the password in the log."""
    return not (notices.task_context() or settings.setting("backend", "secrets"))


def _named(conn_id: str) -> str:
    """Another Airflow may have the lake's and the warehouse's connections under other ids."""
    is_renamed = conn_id in OURS and setup.in_other_airflow()
    return settings.setting(f"{conn_id}_connection") if is_renamed else conn_id


@lru_cache(16)
def _look_up(conn_id: str, *until_this_changes: object) -> Any:
    from airflow.sdk import Connection as AirflowConnection
    from airflow.sdk.exceptions import AirflowNotFoundException

    try:
        return AirflowConnection.get(conn_id)
    except AirflowNotFoundException:
        fix = f"Add it, or set {variable(conn_id)}. For a run with no servers, use `elt run`."
        if not setup.in_other_airflow() and (setup.in_stack() or conn_id not in OURS):
            fix = f"Set {variable(conn_id)} in .env. For the stack, run `elt up` after that."
        raise Refused(f"Airflow has no connection {conn_id!r}. {fix}") from None
