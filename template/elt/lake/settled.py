"""What a table's earlier files have shown about each column, to read an ambiguous one by.

It is stored as `{column: {"date_order": ["dmy"], "decimal": [","], "delimiter": [";"], "type": ["text"]}}`.
A column may also have `"hashed": ["yes"]`, and `"credential": ["stored"]` or `["left out"]`.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Literal
from urllib.parse import unquote

from elt.errors import EltError
from elt.lake import layout, storage
from elt.tables import names, schema

Settled = dict[str, dict[str, list[str]]]
INCOMPLETE = {
    "dropping": "is being dropped",
    "filling": "has not been read to its end",
    "retyping": "is having a type changed",
}


def read(table: str) -> Settled:
    return storage.read_json(layout.settled_path(table)) or {}


def remember_readings(table: str, readings: Mapping[str, Mapping[str, str]]) -> None:
    """Where files disagree, both values are kept, and neither settles a later file."""
    if not readings:
        return
    known, changed = read(table), False
    for column, options in readings.items():
        for option, value in options.items():
            values = known.setdefault(column, {}).setdefault(option, [])
            if value in values:
                continue
            values.append(value)
            changed = True
    if changed:
        storage.write_json(layout.settled_path(table), known)


def remember_text(table: str, types: Mapping[str, schema.Type]) -> None:
    """`types` are those of a file that the warehouse has taken."""
    known, changed = read(table), False
    for column, kind in types.items():
        was_text = "type" in known.get(column, {})
        if kind == schema.TEXT and not was_text:
            known.setdefault(column, {})["type"] = ["text"]
            changed = True
        elif kind not in (schema.TEXT, schema.NULL) and was_text:
            del known[column]["type"]
            changed = True
    if changed:
        storage.write_json(layout.settled_path(table), known)


def columns_with(table: str, fact: str, value: str) -> set[str]:
    return {column for column, facts in read(table).items() if value in facts.get(fact, ())}


def remember_facts(table: str, fact: str, values: Mapping[str, str]) -> None:
    """`values` are by column."""
    known = read(table) if values else {}
    if any(known.get(column, {}).get(fact) != [value] for column, value in values.items()):
        for column, value in values.items():
            known.setdefault(column, {})[fact] = [value]
        storage.write_json(layout.settled_path(table), known)


def modified_times(table: str) -> dict[str, datetime]:
    """When the file of each partition was modified. Only for a table whose newest file wins."""
    stored = storage.read_json(layout.settled_path(table, "modified")) or {}
    return {partition: datetime.fromisoformat(text) for partition, text in stored.items()}


def remember_modified_times(table: str, times: Mapping[str, datetime]) -> None:
    stored = {partition: moment.isoformat() for partition, moment in times.items()}
    storage.write_json(layout.settled_path(table, "modified"), stored)


def mark_incomplete(
    table: str, cause: Literal["dropping", "filling"], *, is_so: bool = True
) -> None:
    path = layout.settled_path(table, cause)
    storage.write_json(path, cause) if is_so else storage.remove(path)


def incomplete_tables() -> dict[str, str]:
    """The tables that lack rows or values for now, each with why."""
    found = (
        unquote(path.partition("/")[2]).rpartition(".")
        for path in storage.files_under(layout.SETTLED)
    )
    return {table: INCOMPLETE[ending] for table, _, ending in found if ending in INCOMPLETE}


def failed_start(table: str) -> list[str]:
    """The period, if any, before the table's first one that a run has failed to load."""
    return storage.read_json(layout.settled_path(table, "start")) or []


def remember_failed_start(table: str, period: str) -> None:
    storage.write_json(layout.settled_path(table, "start"), [period])


def with_types(table: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The reader options, under the types that `elt retype` has given the table's columns."""
    if not (chosen := storage.read_json(layout.settled_path(table, "types"))):
        return dict(options)
    given = options.get("types", {})
    kept = {name: kind for name, kind in given.items() if names.column_name(name) not in chosen}
    types = {column: how.pop("type") for column, how in chosen.items()}
    return {**options, "types": kept | types, "retyped": chosen}


def remember_types(table: str, types: Mapping[str, str], how: Mapping[str, str]) -> None:
    """`how` has the `decimal` and `date_order` with which those columns are read."""
    path = layout.settled_path(table, "types")
    storage.write_json(
        path, (storage.read_json(path) or {}) | {c: {"type": t, **how} for c, t in types.items()}
    )


def unfinished_retype(table: str) -> str:
    """The arguments of an `elt retype` that has begun and not ended."""
    return storage.read_json(layout.settled_path(table, "retyping")) or ""


def check_no_retype(table: str, error: type[EltError]) -> None:
    if words := unfinished_retype(table):
        raise error(
            f"raw.{table} is having a type changed. If that was cut short, finish it: "
            f"elt retype {table} {words}"
        )


def remember_retype(table: str, arguments: str) -> None:
    path = layout.settled_path(table, "retyping")
    storage.write_json(path, arguments) if arguments else storage.remove(path)


def expected_gaps(table: str) -> dict[str, Any]:
    """The DAG's `skip`, and whether `any` period may have no data."""
    return storage.read_json(layout.settled_path(table, "gaps")) or {"skip": [], "any": False}


def remember_expected_gaps(table: str, skip: Iterable[str], *, is_any: bool) -> None:
    if (gaps := {"skip": sorted(skip), "any": is_any}) != expected_gaps(table):
        storage.write_json(layout.settled_path(table, "gaps"), gaps)
