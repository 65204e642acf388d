"""Has psycopg leave as text what it would change or refuse: JSON with all its digits, and times such as `infinity`."""

from typing import Any

import psycopg
from psycopg.types.json import set_json_loads

from elt.tables.schema import JsonText


def use(db: psycopg.Connection[Any]) -> None:
    set_json_loads(lambda text: JsonText(text if isinstance(text, str) else text.decode()), db)
    for name in ("date", "timestamp", "timestamptz"):
        db.adapters.register_loader(
            name,
            _or_text(db.adapters.get_loader(db.adapters.types[name].oid, psycopg.pq.Format.TEXT)),
        )


def _or_text(usual: Any) -> Any:
    class OrText(psycopg.adapt.Loader):
        def __init__(self, oid: int, context: Any = None) -> None:
            super().__init__(oid, context)
            self.usual = usual(oid, context)

        def load(self, data: Any) -> Any:
            try:
                return self.usual.load(data)
            except psycopg.DataError:
                return bytes(data).decode()

    return OrText
