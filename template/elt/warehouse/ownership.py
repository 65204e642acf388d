"""A warehouse belongs to the lake that filled it. A second checkout must not write over it."""

from elt.errors import Refused
from elt.lake import identity, storage
from elt.migrations.ledger import is_of_this_lake
from elt.project import settings
from elt.warehouse.contract import Warehouse
from elt.warehouse.ledger import Ledger, LedgerWriter


def check(target: Warehouse, filled_by: str | None) -> str:
    """`filled_by` is what the ledger says. Returns the name under which this lake may write."""
    ours = identity.names()
    if filled_by is None or filled_by in ours:
        return filled_by or ours[0]
    if not filled_by:
        with target.read() as session:
            paths = Ledger(session).paths()
        if is_of_this_lake(paths):
            take_over(target)
            return ours[0]
    raise Refused(
        f"{settings.raw_schema()} in {target} was filled from another lake than {storage.location()}, "
        "so this checkout neither loads nor builds there. To try a model on its data, use "
        "`elt build --env NAME`. To load into schemas of your own, set ELT_SCHEMA_PREFIX, such as to dev_. "
        "To work on these, name their lake in AIRFLOW_CONN_LAKE. "
        "Only if that lake is gone for good, run: elt reload --take-over"
    )


def take_over(target: Warehouse) -> None:
    name = identity.names()[0]
    with target.read() as session:
        former = Ledger(session).lake()
    if former and former.isalnum() and former not in identity.names():
        identity.add_former_name(former)
    with target.write() as session, session.transaction():
        session.lock_tables()
        LedgerWriter(session).set_lake(name)
