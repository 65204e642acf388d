"""Dicts from a generator, a database or a JSON file, streamed through a file on disk.

A column whose values all have one Python type is converted by Arrow. Any other becomes exact text,
and is typed as a file's column is.
"""

import json
import pickle
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from types import NoneType
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from elt.errors import Refused
from elt.readers.columns import arrow_type, type_of
from elt.readers.inference.column import TextColumn, boolean_reading, date_readings
from elt.readers.inference.readings import Hex, Number, Reading
from elt.readers.inference.table import write_typed
from elt.readers.options import Options
from elt.readers.values import JsonNumber, describe, is_null, scalar_to_json
from elt.tables import names, schema

BATCH_CELLS = 500_000
BATCH_BYTES = 16 * 2**20
_NATIVE = {
    int: ("number", pa.int64()),
    float: ("number", pa.float64()),
    bool: ("boolean", pa.bool_()),
    date: ("time", pa.date32()),
    datetime: ("time", pa.timestamp("us")),
    str: ("text", pa.string()),
    JsonNumber: ("number", pa.string()),
}


class Chunk(NamedTuple):
    """One column of one batch."""

    values: pa.Array
    kinds: set[str]
    kind_of_each: list[str | None] | None = None  # only where they differ

    @property
    def value_type(self) -> pa.DataType:
        """Text may come as a dictionary of its distinct values."""
        return getattr(self.values.type, "value_type", self.values.type)


Batch = tuple[int, dict[str, Chunk]]  # the number of records, and their columns


def convert(records: Iterable[Any], target: Path, options: Options) -> None:
    def batches() -> Iterator[Batch]:
        yield from in_batches(records, options)
        # A query with no rows still has columns.
        yield 0, dict.fromkeys(getattr(records, "column_names", ()), Chunk(pa.nulls(0), set()))

    write(batches(), target, options, dates_in_text=False)


def write(
    batches: Iterable[Batch], target: Path, options: Options, *, dates_in_text: bool
) -> dict[str, Any]:
    # The last record may bring a new key, or a new kind of value, so nothing is typed before it.
    kinds: dict[str, set[str]] = {}
    arrow_types: dict[str, set[pa.DataType]] = {}
    sizes = []
    with TemporaryFile(dir=target.parent) as spill:
        for size, chunks in batches:
            for key, chunk in chunks.items():
                kinds.setdefault(key, set()).update(chunk.kinds)
                arrow_types.setdefault(key, set()).update([chunk.value_type] if chunk.kinds else [])
            names.check_width(len(kinds))
            pickle.dump(chunks, spill)
            sizes.append(size)

        columns = {}
        for position, (key, name) in enumerate(
            zip(kinds, options.rename(list(kinds)), strict=True)
        ):
            readings = _readings(kinds[key], options, dates_in_text)
            column = columns[key] = TextColumn(name or f"column_{position + 1}", options, readings)
            native = arrow_types.get(key, set())
            if kinds[key] == {"json"} and column.declared in (None, schema.JSON):
                column.type, column.readings = schema.JSON, []
            elif len(native) == 1 and pa.string() not in native and not column.declared:
                column.type, column.readings = type_of(*native) or schema.NULL, []
            elif column.declared and column.numbers() and {"number", "decimal"} & kinds[key]:
                column.only_numbers_with(
                    "." if column.typed_numbers else column.options.decimal or "."
                )

        def arrays() -> Iterator[list[pa.Array]]:
            spill.seek(0)
            for size in sizes:
                chunks, absent = pickle.load(spill), Chunk(pa.nulls(size), set())
                if size:
                    yield [_array(chunks.get(k, absent), kinds[k], c) for k, c in columns.items()]

        return write_typed(list(columns.values()), arrays(), target)


def in_batches(records: Iterable[Any], options: Options) -> Iterator[Batch]:
    dicts, done, size = _dicts(records), 0, 16
    for first in dicts:
        count, columns = _as_columns(list(first), chain([first], islice(dicts, size - 1)))
        chunks = {}
        for key, values in columns.items():
            if not isinstance(key, str):
                raise Refused(f"A record has the key {key!r}. Keys must be text.")
            try:
                chunks[key] = _chunk(values, options) or described(values, options, key, done)
            except UnicodeEncodeError as error:
                bad = json.dumps(error.object[error.start])
                raise Refused(f"Column {key!r} holds {bad}, half a character. Mend it.") from None
        yield count, chunks
        done += count
        fitting = BATCH_BYTES * count // (1 + sum(c.values.nbytes for c in chunks.values()))
        size = max(min(size * 8, BATCH_CELLS // max(len(chunks), 1), fitting), 1)


def _as_columns(keys: list[Any], dicts: Iterator[dict[Any, Any]]) -> tuple[int, dict[Any, Any]]:
    """A generator may hand out one dict again and again, so its values are taken at once."""
    cells: list[Any] = []
    count, width = 0, len(keys)
    for record in dicts:
        if list(record) != keys:
            break
        cells += record.values()
        count += 1
    else:
        return count, {key: cells[position::width] for position, key in enumerate(keys)}
    batch = [dict(zip(keys, cells[n * width : (n + 1) * width], strict=True)) for n in range(count)]
    batch += map(dict.copy, chain([record], dicts))
    found = dict.fromkeys(chain.from_iterable(batch))
    names.check_width(len(found))
    columns = {key: [None] * len(batch) for key in found}
    for position, record in enumerate(batch):
        for key, value in record.items():
            columns[key][position] = value
    return len(batch), columns


def _dicts(records: Iterable[Any]) -> Iterator[dict[Any, Any]]:
    for item in records:
        if type(item) is dict:
            yield item
            continue
        # An API client, such as a dlt resource, may yield a page of records at a time.
        for record in item if isinstance(item, list) else [item]:
            if not isinstance(record, Mapping):
                raise Refused(f"A record is a {type(record).__name__}. Each record must be a dict.")
            yield dict(record)


def _chunk(values: Any, options: Options) -> Chunk | None:
    """None unless the values are all of one plain type, or all numbers."""
    found = set(map(type, values)) - {NoneType}
    if not found:
        return Chunk(pa.nulls(len(values)), set())
    if found == {int, float} and all(value == value for value in values):  # as 10 beside 10.5
        texts = [None if value is None else repr(value) for value in values]
        return Chunk(pa.array(texts, pa.string()), {"number"})
    if len(found) > 1 or not found <= _NATIVE.keys():
        return None
    kind, arrow = _NATIVE[next(iter(found))]
    if options.null_words and arrow == pa.string():
        return None
    if datetime in found:
        zoned = {value.tzinfo is not None for value in values if value}
        if len(zoned) > 1:
            return None
        arrow = pa.timestamp("us", "UTC") if True in zoned else arrow
    try:
        array = pa.array(values, arrow)
    except OverflowError:
        return None
    if float in found and pc.any(pc.is_nan(array)).as_py():
        return Chunk(array, {"nan"} if pc.all(pc.is_nan(array)).as_py() else {"nan", kind})
    return Chunk(array, {kind})


def described(values: Any, options: Options, key: str = "", done: int = 0) -> Chunk:
    kinds, texts = [], []
    for number, value in enumerate(values, done + 1):
        absent = is_null(value) or (isinstance(value, str) and value in options.null_words)
        try:
            kind, text = (None, None) if absent else describe(value)
        except Refused as error:
            raise Refused(f"Record {number}, column {key!r}: ", *error.args) from None
        kinds.append(kind)
        texts.append(text)
    found = set(filter(None, kinds))
    return Chunk(pa.array(texts, pa.string()), found, kinds if len(found) > 1 else None)


def _readings(kinds: set[str], options: Options, dates_in_text: bool) -> list[Reading]:
    """A mix of kinds has no reading, and so becomes text."""
    kinds = kinds - {"nan"}
    if "json" in kinds:
        return [Reading(schema.JSON)]  # it was written as JSON, so needs no check
    if kinds <= {"number", "decimal"}:
        return [Number(".", known=True, exact="decimal" in kinds)]
    if kinds == {"time"} or (kinds == {"text"} and dates_in_text):
        return date_readings(options)
    if kinds == {"binary"}:
        return [Hex(schema.BINARY, ".*")]
    return [boolean_reading()] if kinds == {"boolean"} else []


def _array(chunk: Chunk, kinds: set[str], column: TextColumn) -> pa.Array:
    """`kinds` are those of the whole column."""
    is_native = column.type != schema.NULL
    if not chunk.kinds:
        return pa.nulls(len(chunk.values), arrow_type(column.type) if is_native else pa.string())
    if column.type == schema.JSON:
        return chunk.values.cast(pa.string()).cast(pa.json_())
    if is_native:
        return chunk.values
    if chunk.value_type != pa.string():
        chunk = described(chunk.values.to_pylist(), Options())
    if len(kinds) == 1 or kinds <= {"nan", "number", "decimal"}:
        return chunk.values
    each = chunk.kind_of_each or list(chunk.kinds) * len(chunk.values)
    mark = column.options.decimal if column.declared and column.numbers() else None

    def spelled(kind: Any, text: str | None) -> str | None:
        if text is None or kind == "nan":  # outside a column of numbers, NaN is pandas' null
            return None
        if "json" in kinds:
            return scalar_to_json(kind, text)
        return text.replace(".", mark) if mark and kind in ("number", "decimal") else text

    return pa.array(map(spelled, each, chunk.values.to_pylist()), pa.string())
