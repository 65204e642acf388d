"""Loads lake files into the warehouse. Each kind is the module named as its connection's type."""

from importlib import import_module
from importlib.util import find_spec

from elt import connections
from elt.errors import Refused
from elt.ref import Loaded, Ref
from elt.warehouse.base import Warehouse


def kind(conn_type: str) -> type[Warehouse]:
    module = f"{__name__}.{conn_type}"
    if conn_type == "base" or not conn_type.isidentifier() or not find_spec(module):
        raise Refused(
            f"The warehouse is of type {conn_type!r}, which this project has no module for. "
            "Correct the connection `warehouse`, or change that answer with `copier update`."
        )
    found: type[Warehouse] = import_module(module).WAREHOUSE
    return found


def connect() -> Warehouse:
    connection = connections.get("warehouse")
    return kind(connection.conn_type)(connection)


def load(ref: Ref) -> Loaded:
    """Replace a partition with its file in the lake, unless the warehouse holds that file."""
    from elt import lake

    with lake.local_copy(ref) as (current, file):
        return connect().load(current, file)
