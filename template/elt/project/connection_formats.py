"""A connection's fields, and the forms in which Airflow takes them."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from elt.errors import Refused

_SECURITY = re.compile(
    r"(?i)ssl|tls|crypt|cert|verify|secur|trust|auth(?!or)|kerberos|krb|gss|ssh|binding|^iam$|^ca(_|$)"
)


@dataclass(frozen=True)
class Connection:
    conn_type: str
    host: str | None = None
    port: int | None = None
    schema: str | None = None
    login: str | None = None
    password: str | None = field(default=None, repr=False)
    extra: dict[str, Any] = field(default_factory=dict, repr=False)


def variable(conn_id: str) -> str:
    return f"AIRFLOW_CONN_{conn_id.upper()}"


def parse(conn_id: str, text: str) -> Connection:
    return _from_json(conn_id, text) if text.lstrip().startswith("{") else _from_uri(conn_id, text)


def _from_uri(conn_id: str, uri: str) -> Connection:
    from airflow.sdk import Connection as AirflowConnection
    from airflow.sdk.exceptions import AirflowException

    try:
        return from_airflow(AirflowConnection.from_uri(uri, conn_id))
    except (ValueError, AirflowException):  # their messages may repeat the password
        raise Refused(
            f"{variable(conn_id)} is not a URI like postgres://user:password@host/database. "
            "In a password, write / as %2F, @ as %40 and # as %23."
        ) from None


def from_airflow(found: Any) -> Connection:
    address = (found.conn_type or "", found.host, found.port, found.schema)
    return Connection(*address, found.login, found.password, found.extra_dejson)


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


def as_json(connection: Connection) -> str:
    return json.dumps({name: value for name, value in vars(connection).items() if value})


def check_extra(conn_id: str, connection: Connection, known: Sequence[str]) -> None:
    """A client that finds no credentials uses the machine's, so a misspelt field must not pass."""
    for name, value in connection.extra.items():
        if value and name not in known:
            meant = get_close_matches(name.lower(), known, n=1, cutoff=0.75)
            advice = f"Did you mean {meant[0]}?" if meant else f"It takes {', '.join(known)}."
            raise Refused(f"The connection `{conn_id}` has {name!r}, which is not read. {advice}")


def check_security(conn_id: str, connection: Connection, known: Collection[str]) -> None:
    """Any other field may be some other program's, but one that asks for security must not be ignored."""
    for name, value in connection.extra.items():
        if name not in known and value not in (None, "") and _SECURITY.search(name):
            meant = get_close_matches(name.lower(), known, n=1, cutoff=0.8)
            advice = f"Did you mean {meant[0]}?" if meant else "Remove it, or see the manual."
            raise Refused(
                f"The connection `{conn_id}` has {name!r}, which cannot be honoured. {advice}"
            )
