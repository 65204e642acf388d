"""Loads lake files into the warehouse. Each kind is the module named as its connection's type."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from elt.errors import EltError, HeldBack, Missing, Refused
from elt.project import connections, settings
from elt.ref import Loaded, Ref
from elt.tables import file_names, names
from elt.warehouse.contract import StartAgain, Warehouse
from elt.warehouse.ledger import Entry, Ledger, LedgerRow

if TYPE_CHECKING:
    from elt.lake.candidate import Candidate
    from elt.warehouse.raw_table import RawTable

# Airflow's own names for a connection to BigQuery.
MODULES = dict.fromkeys(["gcpbigquery", "google_cloud_platform"], "bigquery")


def kind(conn_type: str) -> type[Warehouse]:
    conn_type = MODULES.get(conn_type, conn_type)
    module = f"{__name__}.{conn_type}"
    exists = conn_type.isidentifier() and find_spec(module)
    found: type[Warehouse] | None = (
        getattr(import_module(module), "WAREHOUSE", None) if exists else None
    )
    if found is None:
        raise Refused(
            f"The warehouse is of type {conn_type!r}, which this project has no module for. "
            "Correct the connection `warehouse`, or change that answer with `copier update`."
        )
    return found


def dbt_environment(target: Warehouse) -> dict[str, str]:
    return target.dbt_environment() | {"ELT_SCHEMA_PREFIX": settings.schema_prefix()}


def connect() -> Warehouse:
    connection = connections.get("warehouse")
    return kind(connection.conn_type)(connection)


def load(ref: Ref, *, accept: bool = False) -> Loaded:
    """Replace a partition with its file in the lake, unless the warehouse holds that file.

    With `accept`, it takes a file that was held back.
    """
    from elt.lake import candidate

    while True:
        with candidate.current(ref) as found:
            if accept and found.note.held_back:
                found.note = replace(found.note, force=True)
            loaded = _load(found, keep_refused=True)
            # A newer file may have come meanwhile, and even have been loaded before this one.
            if loaded.skipped or found.is_the_lakes_file():
                return loaded


def load_prepared(prepared: "Candidate") -> Loaded:
    """Load a file that is not in the lake yet. It stays there only if it is loaded or held back."""
    loaded = _load(prepared, keep_refused=False)
    is_last = loaded.skipped or prepared.note.is_repair or prepared.is_the_lakes_file()
    return loaded if is_last else load(prepared.ref)


def load_all(refs: list[Ref]) -> Iterator[tuple[Ref, Loaded | Refused]]:
    """Each with what was loaded, or why not. A file that is refused holds no other back."""
    from elt.project import models
    from elt.warehouse import history

    for table in dict.fromkeys(ref.table for ref in refs):
        own, newest_wins = (
            [r for r in refs if r.table == table],
            models.latest_row_by(table) == "load",
        )
        for ref in history.oldest_first(own) if newest_wins else own:
            try:
                yield ref, load(ref)
            except Missing as error:
                yield ref, _replaced_meanwhile(ref) or error
            except Refused as error:
                yield ref, error
        if newest_wins:
            history.put_in_order(table)


def restore(ref: Ref) -> Loaded | None:
    """Load the last file of a partition that a warehouse has taken. None if there is none."""
    from elt.lake import candidate, settled

    settled.check_no_retype(ref.table, Refused)
    with candidate.last_accepted(ref) as found:
        return _until_current(found) if found else None


def check_lake() -> None:
    """Refuses a warehouse that another lake has filled."""
    from elt.warehouse import ownership

    with (target := connect()).session_on(names.LEDGER) as session:
        filled_by = Ledger(session).lake()
    if filled_by is not None:
        ownership.check(target, filled_by)


@contextmanager
def opened(table: str) -> Iterator["RawTable | None"]:
    """To ask what a table holds. The warehouse may be locked meanwhile."""
    from elt.warehouse.raw_table import RawTable

    with connect().session_on(table) as session:
        yield RawTable.find(session, table)


def read_times(table: str) -> dict[str, datetime]:
    """The partitions that a raw table holds, each with when its source was last read."""
    return {partition: entry.read_at for partition, entry in entries(table).items()}


def entries(table: str) -> dict[str, Entry]:
    """The ledger's rows of a raw table, by partition."""
    name = names.table_name(table)
    with connect().session_on(name) as session:
        return Ledger(session).entries(name) if session.describe(name) else {}


def ledger_rows() -> list[LedgerRow]:
    """The whole ledger, of any format. It only reads."""
    target = connect()
    if not exists(names.LEDGER):
        return []
    dialect = target.dialect
    with target.query(f"select * from {dialect.raw(names.LEDGER)}") as (header, found):
        rows = [dict(zip(map(str.lower, header), row, strict=True)) for row in found]
    return [
        LedgerRow(
            row["table_name"],
            row[dialect.partition_column],
            row["row_count"],
            row[dialect.loaded_at_column].astimezone(UTC),
            row.get("source"),
            row.get("rows_before"),
        )
        for row in rows
    ]


def exists(table: str) -> bool:
    return (settings.raw_schema(), table) in connect().relations()


def empty(table: str) -> None:
    with connect().session_on(table) as session:
        is_there = session.describe(table)
        with session.transaction():
            session.lock_tables()
            if is_there:
                session.execute(f"delete from {session.dialect.raw(table)} where true")
            Ledger(session).forget(table)


def remove(ref: Ref) -> None:
    """Remove a partition's rows and its row in the ledger. Its file stays in the lake."""
    from elt.warehouse import loader

    loader.remove(connect(), ref)


def _load(found: "Candidate", *, keep_refused: bool) -> Loaded:
    from elt.lake import settled
    from elt.readers.columns import FileColumns
    from elt.warehouse import history

    table, note, hashed = found.ref.table, found.note, {}
    if not note.is_repair:
        settled.check_no_retype(table, EltError)
    try:
        if note.hashed is not None:
            columns = FileColumns(found.file).types
            replaced = entries(table) if note.replaces_table else [found.ref.partition]
            hashed = history.check_hashes(table, note.hashed, columns, replaced)
        if note.options.get("renamed"):
            check_lake()
            history.follow_renames(table, note.options["renamed"])
        loaded = _until_current(found)
    except Refused as error:
        kept_at = found.reject(error, keep=keep_refused or isinstance(error, HeldBack))
        if kept_at and not isinstance(error, HeldBack):
            raise Refused(*error.args, f" The refused file is in the lake, at {kept_at}.") from None
        raise
    found.accept()
    settled.remember_text(table, FileColumns(found.file).types)
    settled.remember_facts(table, "hashed", hashed)
    return loaded


def _replaced_meanwhile(ref: Ref) -> Loaded | None:
    """Another file of the same run may have taken its place, in the lake too."""
    held = entries(ref.table)
    for partition in held if ref.partition not in held else ():
        is_of_its_date = partition.startswith(f"{ref.partition}/")
        if is_of_its_date or file_names.are_versions(ref.partition, partition):
            return Loaded(
                ref.table, ref.partition, 0, True, [f"left out, since {partition} stands for it"]
            )
    return None


def _until_current(found: "Candidate") -> Loaded:
    from elt.warehouse import loader

    while True:
        with suppress(StartAgain):
            return loader.load(connect(), found)
