"""A database's rows, for `lake.write`."""

from elt.sources.database import Rows, Table, periods

__all__ = ["Rows", "Table", "periods"]
