"""Credentials for BigQuery and GCS, from the fields that Airflow's Google connection has."""

import json
from typing import Any

from elt.errors import Refused
from elt.project import current_project
from elt.project.connection_formats import Connection, check_extra

SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
FIELDS = (
    *("key_path", "keyfile_dict", "impersonation_chain", "project", "location", "path"),
    *("api_endpoint", "gcs.endpoint"),
    *("num_retries", "use_legacy_sql", "priority"),  # Airflow's form fills these in
)


def key(conn_id: str, connection: Connection) -> dict[str, Any] | None:
    """The service account's key. None means the machine's default credentials."""
    check_extra(conn_id, connection, FIELDS)
    path, given = connection.extra.get("key_path"), connection.extra.get("keyfile_dict")
    if path and not isinstance(path, str):
        raise Refused(
            f"key_path of the connection `{conn_id}` is no path. A key goes in keyfile_dict."
        )
    try:
        text: Any = (current_project().root / path).read_text(encoding="utf-8") if path else given
        found: dict[str, Any] | None = json.loads(text) if text and isinstance(text, str) else text
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not JSON"
        raise Refused(
            f"Cannot read the key of the connection `{conn_id}`: {cause}. Check it."
        ) from None
    return found or None


def impersonated(connection: Connection) -> list[str]:
    chain = connection.extra.get("impersonation_chain") or []
    return [name.strip() for name in chain.split(",")] if isinstance(chain, str) else list(chain)


def credentials(conn_id: str, connection: Connection) -> Any:
    import google.auth
    from google.auth import impersonated_credentials
    from google.oauth2.service_account import Credentials

    try:
        info = key(conn_id, connection)
        found = (
            Credentials.from_service_account_info(info, scopes=SCOPES)
            if info
            else google.auth.default(SCOPES)[0]
        )
    except (ValueError, google.auth.exceptions.GoogleAuthError) as error:
        raise Refused(
            f"The connection `{conn_id}` cannot sign in to Google ({type(error).__name__}). Give it "
            "a service account's key as key_path or keyfile_dict, or set up default credentials."
        ) from None
    if chain := impersonated(connection):
        return impersonated_credentials.Credentials(found, chain[-1], SCOPES, delegates=chain[:-1])
    return found
