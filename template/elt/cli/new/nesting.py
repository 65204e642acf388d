"""Finds the fields and the lists inside a sample's JSON columns, with their types."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from elt.readers.columns import FileColumns
from elt.readers.values import JsonNumber, from_json
from elt.tables import names, schema

SAMPLE_VALUES = 5000
MOST_KEYS = 100  # of one object
MOST_FIELDS = 300  # of one column
DEEPEST = 5
LIKE_DATA = re.compile(r"[-\d:./T ]+|.*@.*|.*[0-9a-fA-F-]{16}.*|.*\d{3}.*")
# A sample of whole numbers says little of these.
MEASURE = re.compile(
    r"(?i)amount|price|total|cost|rate|fee|tax|weight|score|value|balance|discount|percent|ratio|^(lat|lo?ng?)"
)
DAY, CLOCK = r"[12]\d{3}-[01]\d-[0-3]\d", r"[T ]\d\d:\d\d:\d\d(\.\d{1,6})?"
TIMES = {"date": DAY, "timestamp": DAY + CLOCK, "timestamptz": rf"{DAY}{CLOCK}(Z|[-+]\d\d:\d\d)"}

Keys = tuple[str, ...]


@dataclass
class Shape:
    fields: dict[Keys, str] = field(default_factory=dict)  # each with its type
    lists: dict[Keys, "Shape"] = field(default_factory=dict)  # of objects
    credentials: list[Keys] = field(default_factory=list)  # fields named so, also in its lists


def shapes_in(samples: list[Path]) -> dict[str, Shape]:
    """By column."""
    values: dict[str, list[Any]] = defaultdict(list)
    for file in map(FileColumns, samples):
        for column in (name for name, kind in file.types.items() if kind == schema.JSON):
            texts = (
                text
                for (batch,) in file.batches([column])
                for text in batch.drop_null().to_pylist()
            )
            values[column] += map(from_json, islice(texts, SAMPLE_VALUES))
    return {column: _shape(found) for column, found in values.items()}


def _shape(
    values: Iterable[Any], path: Keys = (), into: Shape | None = None, depth: int = 0
) -> Shape:
    shape, filled = into or Shape(), [value for value in values if value is not None]
    kinds = set(map(type, filled))
    items = [item for value in filled for item in value] if kinds == {list} else []
    if kinds == {dict} and depth < DEEPEST and (keys := _keys_of_a_record(filled)):
        for key in keys:
            if names.is_credential(key):
                shape.credentials.append((*path, key))
            elif len(shape.fields) < MOST_FIELDS:
                _shape((each.get(key) for each in filled), (*path, key), shape, depth + 1)
    elif {*map(type, items)} - {type(None)} == {dict} and (
        own := _shape(items, depth=depth + 1)
    ).fields | own.lists:
        shape.lists[path] = own
        shape.credentials += [(*path, *each) for each in own.credentials]
    elif path:
        shape.fields[path] = "json" if kinds & {dict, list} else _type_of(filled, path[-1])
    return shape


def _keys_of_a_record(objects: list[dict[str, Any]]) -> list[str]:
    """None where the keys are data, such as dates, ids or names."""
    keys = list(dict.fromkeys(key for each in objects for key in each))
    is_sparse = len(keys) > 10 and sum(map(len, objects)) < 0.2 * len(keys) * len(objects)
    are_data = 2 * sum(bool(LIKE_DATA.fullmatch(key)) for key in keys) > len(keys)
    usable = [key for key in keys if key and key.isprintable() and not {'"', "\\"} & {*key}]
    return [] if len(keys) > MOST_KEYS or is_sparse or are_data else usable


def _type_of(values: list[Any], name: str) -> str:
    kinds = set(map(type, values))
    if kinds == {bool}:
        return "boolean"
    if kinds == {JsonNumber}:
        if any("e" in value.lower() for value in values):
            return "double"
        whole, places = (
            max(len(v.lstrip("-").partition(".")[side]) for v in values) for side in (0, 2)
        )
        if not places and (whole > 18 or not MEASURE.search(name)):
            return "integer" if whole <= 18 else "decimal(38,0)" if whole <= 38 else "text"
        scale = 9 if places <= 6 else max(18, places)
        return f"decimal(38,{scale})" if whole + scale <= 38 else "text"
    fitting = (
        kind
        for kind, pattern in TIMES.items()
        if all(re.fullmatch(pattern, str(v)) for v in values)
    )
    return next(fitting, "text") if kinds == {str} else "text"
