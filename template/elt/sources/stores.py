"""Object stores: S3 through Airflow's provider, and GCS and Azure through gcsfs and adlfs."""

import errno
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from elt.errors import EltError, Refused
from elt.project import connections, google
from elt.project.connection_formats import Connection, as_json, check_extra
from elt.tables import names

# The types of connection for each store. Airflow's S3 client also takes a type that is not listed.
TYPES = {"s3": ("aws",), "gs": ("google_cloud_platform", "gcpbigquery"), "abfs": ("wasb", "adls")}
AZURE_SIGN_IN = ("connection_string", "sas_token", "tenant_id", "account_name")


def store_of(connection: Connection) -> str | None:
    return next((store for store, types in TYPES.items() if connection.conn_type in types), None)


@contextmanager
def explained(place: str) -> Iterator[None]:
    """Each store's client has errors of its own, and they may hold a signed URL."""
    try:
        yield
    except Exception as error:
        is_ours = isinstance(error, EltError | FileNotFoundError)
        if is_ours or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise
        cause = re.sub(r"""\?[^\s"]+""", "", str(error).partition("\n")[0])
        raise EltError(
            f"Cannot use {place} ({type(error).__name__}: {cause:.200}). "
            "Check that it exists, and its connection and the network."
        ) from None


def path_of(url: str, conn_id: str | None = None) -> Any:
    """With its `fs` and its `path` there. The URL may name its connection: `gs://CONN_ID@bucket/key`."""
    scheme, named, rest = re.split(r"://(?:([^/@]*)@)?", url, maxsplit=1)
    if scheme == "sftp":
        from elt.sources import sftp

        return sftp.path_of(named, rest)
    from airflow.sdk import ObjectStoragePath
    from airflow.sdk.io import attach, has_fs

    conn_id = conn_id or named
    # Asked for first: where it is missing, Airflow would go on with the machine's credentials.
    connection = connections.get(conn_id) if conn_id else Connection("")
    meant_for = store_of(connection) or ("s3" if scheme == "s3" else "")
    if conn_id and scheme in TYPES and meant_for != scheme:
        raise Refused(
            f"The connection `{conn_id}` is of type {connection.conn_type!r}, but {scheme}:// needs "
            f"{TYPES[scheme][0]!r}. Correct one of them."
        )
    if scheme not in OUR_OWN:
        if not has_fs(scheme):
            raise Refused(
                f"No object store is named {scheme}://. Use s3://, gs://, abfs:// or sftp://."
            )
        path = ObjectStoragePath(
            f"{scheme}://{rest}", conn_id=conn_id and connections.id_for_airflow(conn_id)
        )
        if scheme == "s3":
            # Two layers of five tries would wait seven minutes for a store that has stopped answering.
            path.fs.retries = 2
            path.fs.config_kwargs.setdefault(
                "retries", {"total_max_attempts": 2, "mode": "standard"}
            )
            if connection.extra.get("verify") is not None:  # Airflow's leaves it out
                path.fs.client_kwargs["verify"] = connection.extra["verify"]
        return path
    # Airflow keeps a file system for each id, so the id changes with the connection.
    key = f"elt_{names.digest(as_json(connection), 16)}"
    if (scheme, key) not in _attached:
        attach(scheme, key, fs=OUR_OWN[scheme](conn_id or "", connection))
        _attached.add((scheme, key))
    return ObjectStoragePath(f"{scheme}://{rest}", conn_id=key)


def _gcs(conn_id: str, connection: Connection) -> Any:
    # That feature opens gRPC channels, and wants a newer client than dbt-bigquery allows.
    os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
    from gcsfs import GCSFileSystem

    return GCSFileSystem(
        project=connection.extra.get("project", ""),
        token=google.credentials(conn_id, connection),
        endpoint_url=connection.extra.get("gcs.endpoint"),
        use_listings_cache=False,
    )


def _azure(conn_id: str, connection: Connection) -> Any:
    from adlfs import AzureBlobFileSystem

    logging.getLogger("azure").setLevel(logging.WARNING)  # it logs every request
    check_extra(conn_id, connection, (*AZURE_SIGN_IN, "path"))
    given = {name: connection.extra[name] for name in AZURE_SIGN_IN if connection.extra.get(name)}
    if "tenant_id" in given:
        given |= {"client_id": connection.login, "client_secret": connection.password}
    elif "connection_string" not in given:
        given = {"account_name": connection.login, "account_key": connection.password} | given
    try:
        if "tenant_id" in given and not all(given.values()):
            raise ValueError  # adlfs would go on with the machine's credentials
        return AzureBlobFileSystem(**given, anon=False, use_listings_cache=False)
    except ValueError:  # its message may repeat a secret
        raise Refused(
            f"The connection `{conn_id}` does not say how to reach Azure. Give it a "
            "connection_string, or the account as its login and a key as its password."
        ) from None


OUR_OWN = {"gs": _gcs, "abfs": _azure}
_attached: set[tuple[str, str]] = set()
