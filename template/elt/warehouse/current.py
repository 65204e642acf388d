"""The project's warehouse, and what it holds. Each kind is the module named as its connection's type."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import cast

from elt.errors import Refused
from elt.project import connections, settings
from elt.tables import names
from elt.warehouse import ownership
from elt.warehouse.contract import Warehouse
from elt.warehouse.ledger import Entry, Ledger, LedgerWriter, next_moment
from elt.warehouse.raw_table import RawTable

# Airflow's own names for a connection to BigQuery.
MODULES = dict.fromkeys(["gcpbigquery", "google_cloud_platform"], "bigquery")


def kind(conn_type: str) -> type[Warehouse]:
    conn_type = MODULES.get(conn_type, conn_type)
    module = f"{__package__}.{conn_type}"
    advice = "Correct the connection `warehouse`, or change that answer with `copier update`."
    try:
        exists = conn_type.isidentifier() and find_spec(module)
        found = exists and getattr(import_module(module), "WAREHOUSE", None)
    except ImportError as error:
        raise Refused(
            f"The warehouse is of type {conn_type!r}, whose driver is not installed ({error}). {advice}"
        ) from None
    if not found:
        raise Refused(
            f"The warehouse is of type {conn_type!r}, which this project has no module for. {advice}"
        )
    return cast(type[Warehouse], found)


def dbt_environment(target: Warehouse) -> dict[str, str]:
    # dbt would read `.env` for itself, which in the stack it may not. We have read it already.
    own = {"ELT_SCHEMA_PREFIX": settings.schema_prefix(), "PYTHON_DOTENV_DISABLED": "1"}
    return target.dbt_environment() | own


def connect() -> Warehouse:
    connection = connections.get("warehouse")
    return kind(connection.conn_type)(connection)


def check_lake() -> None:
    """Refuses a warehouse that another lake has filled."""
    with (target := connect()).read() as session:
        filled_by = Ledger(session).lake()
    if filled_by is not None:
        ownership.check(target, filled_by)


@contextmanager
def opened(table: str) -> Iterator[RawTable | None]:
    """To ask what a table holds."""
    with connect().read() as session:
        yield RawTable.find(session, table)


def entries(table: str) -> dict[str, Entry]:
    """The ledger's rows of a raw table, by partition."""
    name = names.table_name(table)
    with connect().read() as session:
        return Ledger(session).entries(name) if session.describe(name) else {}


def all_entries() -> dict[str, dict[str, Entry]]:
    """As `entries`, for each table that the ledger names."""
    found: dict[str, dict[str, Entry]] = {}
    with connect().read() as session:
        for entry in Ledger(session).select():
            found.setdefault(entry.table, {})[entry.partition] = entry
    tables = {name for place, name in connect().relations() if place == settings.raw_schema()}
    return {table: entries for table, entries in found.items() if table in tables}


def exists(table: str) -> bool:
    with opened(table) as found:
        return found is not None


def remove(table: str, partition: str | None = None) -> None:
    """Remove the rows of a partition, or of all, and their rows in the ledger. The lake stays as it is."""
    with connect().write(table, partition or "") as session:
        is_there = (found := RawTable.find(session, table)) and found.is_ours
        with session.transaction():
            session.lock_tables()
            held = Ledger(session).entries(table).get(partition) if is_there and partition else None
            if is_there and partition:
                session.remove(table, partition)
            elif is_there:
                session.clear(table)
            if not partition:
                LedgerWriter(session).forget_deleted_keys(table)
            LedgerWriter(session).forget(table, partition)
            left = Ledger(session).entries(table) if held and held.key and held.rows else {}
            if left and held and held.key:  # its keys are gone with no tombstones
                LedgerWriter(session).record_merged(table, held.key, None, next_moment(left))
