"""Notices a field that a source has added to an object whose other fields staging unpacks."""

import json
from datetime import UTC, datetime, timedelta

from elt.lake import state
from elt.project import nested_fields
from elt.project.nested_fields import EACH, FieldPath
from elt.readers.columns import FileColumns
from elt.tables import schema

MOST = 50  # of one table
SHOWN_FOR = timedelta(days=30)  # after that, it was left out on purpose


def note(table: str, file: FileColumns) -> list[str]:
    """Returns a line for each that it had not met."""
    if schema.JSON not in file.types.values():
        return []
    known = state.read(table).new_fields
    found = dict.fromkeys(map(nested_fields.spelled, _unread(table, file)))
    new = [name for name in found if name not in known][:MOST]
    if new:
        kept = list((known | dict.fromkeys(new, datetime.now(UTC))).items())[-10 * MOST :]
        state.update(table, new_fields=dict(kept))
    return [f"the field {name} is new, and staging has no column for it" for name in new]


def waiting(table: str, known: state.TableState) -> list[str]:
    """Those that are new, and that staging still lacks."""
    since = datetime.now(UTC) - SHOWN_FOR
    if not (recent := [name for name, at in known.new_fields.items() if at > since]):
        return []
    named = set(map(nested_fields.spelled, _opened(table)))
    return [name for name in recent if name not in named]


def _opened(table: str) -> set[FieldPath]:
    """The fields that staging names, and the objects and lists on the way to them."""
    paths = (path for _, path in nested_fields.unpacked(table))
    return {path[:end] for path in paths for end in range(1, len(path) + 1)}


def _unread(table: str, file: FileColumns) -> list[FieldPath]:
    opened = _opened(table)
    objects = sorted({p[:-1] for p in opened if p[1:] and p[-1] != EACH})
    objects = [path for path in objects if file.types.get(path[0]) == schema.JSON]
    if not objects:
        return []
    import duckdb
    import pyarrow as pa

    found: dict[FieldPath, None] = {}
    with duckdb.connect() as db:
        for path in objects:
            place = "$" + "".join(
                "[*]" if k == EACH else f".{json.dumps(k, ensure_ascii=False)}" for k in path[1:]
            )
            keys = "flatten(json_keys(value, $1))" if EACH in path else "json_keys(value, $1)"
            for (values,) in file.batches([path[0]]):
                db.register("batch", pa.table({"value": values.cast(pa.string())}))
                rows = db.execute(f"select distinct unnest({keys}) from batch limit 1000", [place])
                found |= dict.fromkeys((*path, key) for (key,) in rows.fetchall())
    return sorted(p for p in found if p not in opened)
