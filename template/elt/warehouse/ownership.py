"""A warehouse belongs to the lake that filled it. A second checkout must not write over it."""

from elt.errors import Refused
from elt.lake import candidate, identity, layout, storage
from elt.project import settings
from elt.tables import names
from elt.warehouse.contract import Warehouse
from elt.warehouse.ledger import Ledger


def check(target: Warehouse, filled_by: str | None) -> str:
    """`filled_by` is what the ledger says. Returns the name under which this lake may write."""
    ours = identity.names()
    if filled_by is None or filled_by in ours:
        return filled_by or ours[0]
    if filled_by or not _has_most_files(target):
        raise Refused(
            f"{settings.raw_schema()} in {target} was filled from another lake than {storage.location()}, "
            "so this checkout neither loads nor builds there. For schemas of your own, set "
            "ELT_SCHEMA_PREFIX, such as to dev_. To work on these, name their lake in AIRFLOW_CONN_LAKE. "
            "Only if that lake is gone for good, run: elt reload --take-over"
        )
    take_over(target)
    return ours[0]


def take_over(target: Warehouse) -> None:
    name = identity.names()[0]
    with target.session_on(names.LEDGER) as session, session.transaction():
        session.lock_tables()
        Ledger(session).set_lake(name)


def _has_most_files(target: Warehouse) -> bool:
    """For a ledger of format 1 or 2, which names no lake. A file that no load has taken proves nothing."""
    with target.query(f"select path from {target.dialect.raw(names.LEDGER)}") as (_, rows):
        loaded = {path for (path,) in rows}
    pending = set(storage.files_under(layout.PENDING))
    here = filter(None, map(layout.place_at, loaded.intersection(storage.files_under(layout.RAW))))
    accepted = [
        ref
        for ref in here
        if layout.pending_path(ref, "note") not in pending
        or layout.pending_path(ref, "good") in pending
        or not candidate.is_pending(ref)
    ]
    return len(accepted) * 2 > len(loaded)
