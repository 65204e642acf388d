"""The Airflow connections `lake` and `warehouse`."""

import json
import os
from dataclasses import dataclass, field
from typing import Any

from elt import settings
from elt.errors import Refused


@dataclass(frozen=True)
class Connection:
    conn_type: str
    host: str | None = None
    port: int | None = None
    schema: str | None = None
    login: str | None = None
    password: str | None = field(default=None, repr=False)
    extra: dict[str, Any] = field(default_factory=dict, repr=False)


def embedded() -> dict[str, Connection]:
    return {
        "lake": Connection("fs", extra={"path": str(settings.home() / "lake")}),
        "warehouse": Connection("duckdb", host=str(settings.home() / "warehouse.duckdb")),
    }


def get(conn_id: str) -> Connection:
    """In the stack, ask Airflow. The embedded set-up heeds only the process's own environment,
    so that production's connections in a secrets backend cannot leak into a local run."""
    given = os.environ.get(f"AIRFLOW_CONN_{conn_id.upper()}")
    if not settings.in_stack():
        if given is None:
            return embedded()[conn_id]
        if given.startswith("{"):
            return _from_json(conn_id, given)

    from airflow.sdk import Connection as AirflowConnection
    from airflow.sdk.exceptions import AirflowNotFoundException

    try:
        found = AirflowConnection.get(conn_id)
    except AirflowNotFoundException:
        raise Refused(
            f"Airflow has no connection {conn_id!r}. Run `elt up`, which makes it, "
            f"or set AIRFLOW_CONN_{conn_id.upper()} in .env."
        ) from None
    return Connection(
        found.conn_type or "",
        found.host,
        found.port,
        found.schema,
        found.login,
        found.password,
        found.extra_dejson,
    )


def _from_json(conn_id: str, text: str) -> Connection:
    """As Airflow reads it, without the seconds that its import takes."""
    try:
        given = {name: value for name, value in json.loads(text).items() if value}
        given.pop("description", None)
        if isinstance(given.get("extra"), str):
            given["extra"] = json.loads(given["extra"])
        if "port" in given:
            given["port"] = int(given["port"])
        if given.get("conn_type") == "postgresql":
            given["conn_type"] = "postgres"
        return Connection(**given)
    except (ValueError, TypeError) as error:
        raise Refused(
            f"AIRFLOW_CONN_{conn_id.upper()} is not a connection in JSON: {error}. Give it "
            "conn_type, and any of host, port, schema, login, password and extra."
        ) from None


def allow_database_lookup() -> None:
    """Outside a task, Airflow looks in its database for a connection only if told that it may."""
    os.environ["_AIRFLOW_PROCESS_CONTEXT"] = "server"


def as_json(connection: Connection) -> str:
    return json.dumps({name: value for name, value in vars(connection).items() if value})
