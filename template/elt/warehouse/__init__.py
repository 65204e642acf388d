"""Loads lake files into the warehouse. Each kind is the module named as its connection's type."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, cast

from msgspec import structs

from elt.errors import EltError, HeldBack, Refused
from elt.lake import state, versions
from elt.project import connections, settings
from elt.ref import Loaded, Ref
from elt.tables import names
from elt.warehouse import ownership
from elt.warehouse.contract import Warehouse
from elt.warehouse.ledger import Entry, Ledger, LedgerWriter
from elt.warehouse.raw_table import RawTable

if TYPE_CHECKING:  # it imports Arrow, which a DAG's parse should not pay for
    from elt.lake.candidate import Candidate

# Airflow's own names for a connection to BigQuery.
MODULES = dict.fromkeys(["gcpbigquery", "google_cloud_platform"], "bigquery")


def kind(conn_type: str) -> type[Warehouse]:
    conn_type = MODULES.get(conn_type, conn_type)
    module = f"{__name__}.{conn_type}"
    exists = conn_type.isidentifier() and find_spec(module)
    if not (found := exists and getattr(import_module(module), "WAREHOUSE", None)):
        raise Refused(
            f"The warehouse is of type {conn_type!r}, which this project has no module for. "
            "Correct the connection `warehouse`, or change that answer with `copier update`."
        )
    return cast(type[Warehouse], found)


def dbt_environment(target: Warehouse) -> dict[str, str]:
    return target.dbt_environment() | {"ELT_SCHEMA_PREFIX": settings.schema_prefix()}


def connect() -> Warehouse:
    connection = connections.get("warehouse")
    return kind(connection.conn_type)(connection)


def load(ref: Ref, *, accept: bool = False, keep_refused: bool = True) -> Loaded:
    """Replace a partition with its file in the lake, unless the warehouse holds that file.

    With `accept`, it takes a file that was held back.
    """
    from elt.lake import candidate

    while True:
        with candidate.newest(ref, for_load=True) as found:
            if accept and found.ref.checksum == ref.checksum:
                found.note = structs.replace(found.note, force=True)
            loaded = load_candidate(found, keep_refused=keep_refused)
            # A newer file may have come meanwhile, and even have been loaded before this one.
            if loaded.skipped or found.is_newest():
                return loaded


def load_candidate(found: "Candidate", *, keep_refused: bool = True) -> Loaded:
    """Loads it, and tells the lake how that went."""
    from elt.readers.columns import FileColumns
    from elt.warehouse import history, loader

    table, note, hashed = found.ref.table, found.note, {}
    known = state.read(table)

    def held() -> str:
        entry = entries(table).get(found.ref.partition)
        return entry.checksum if entry else ""

    if not note.is_repair:
        known.check_finished(EltError)
    try:
        if note.hashed is not None:
            columns = FileColumns(found.file).types
            replaced = entries(table) if note.replaces_table else [found.ref.partition]
            hashed = history.check_hashes(table, note.hashed, columns, replaced)
        if note.options.get("renamed"):
            check_lake()
            history.follow_renames(table, note.options["renamed"])
        loaded = loader.load(connect(), found)
    except Refused as error:
        why = str(error).partition(". ")[0] if isinstance(error, HeldBack) else ""
        keep = keep_refused or bool(why)
        if versions.refuse(found.ref, found.version, held, why, keep=keep) and not why:
            kept_at = versions.path_of(found.ref, found.version.file)
            raise Refused(*error.args, f" The refused file is in the lake, at {kept_at}.") from None
        raise

    def remember(known: state.TableState) -> None:
        known.add_types(FileColumns(found.file).types)
        known.set_hashed(hashed)
        known.private = set(note.private)
        if found.version.note and not note.is_repair:
            known.refused.discard(found.ref.partition)
        if known.lacks_rows == "is being dropped":
            known.lacks_rows = ""

    versions.accept(found.ref, found.version)
    if note.private:
        concerns_all = note.replaces_table or loaded.changes or known.private != set(note.private)
        for ref in versions.recorded(table) if concerns_all else [found.ref]:
            versions.forget_plain(ref, note.private)
    state.change(table, remember)
    return loaded


def restore(ref: Ref) -> Loaded | None:
    """Load the last file of a partition that a warehouse has taken. None if there is none."""
    from elt.lake import candidate
    from elt.warehouse import loader

    state.read(ref.table).check_finished(Refused)
    with candidate.last_accepted(ref) as found:
        return loader.load(connect(), found) if found else None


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


def exists(table: str) -> bool:
    with opened(table) as found:
        return found is not None


def remove(table: str, partition: str | None = None) -> None:
    """Remove the rows of a partition, or of all, and their rows in the ledger. The lake stays as it is."""
    with connect().write(table, partition or "") as session:
        is_there = session.describe(table)
        with session.transaction():
            session.lock_tables()
            if is_there and partition:
                session.remove(table, partition)
            elif is_there:
                session.execute(f"delete from {session.dialect.raw(table)} where true")
            LedgerWriter(session).forget(table, partition)
