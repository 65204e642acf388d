"""Documents as typed columns, with every value kept.

A field's type follows from all the kinds of value that it has had. Where no type holds them all, it is text, or
JSON if any was a document or an array. The column `FIELD__type` then names each value's own type.
"""

import base64
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from itertools import chain
from pathlib import Path
from types import NoneType
from typing import Any
from uuid import UUID

import bson
import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from bson import Binary, DBRef, Decimal128, Int64, ObjectId, json_util
from bson.errors import InvalidBSON
from msgspec import Struct

from elt.errors import Refused
from elt.sources.mongodb import ID
from elt.sources.mongodb.server import CODEC
from elt.tables import names, schema

BATCH_BYTES = 4 * 2**20
TYPE_SUFFIX = "__type"
KINDS = {  # as MongoDB's `$type` names them. A few are told apart by their value.
    str: "string",
    ObjectId: "objectId",
    bool: "bool",
    int: "int",
    Int64: "long",
    float: "double",
    Decimal128: "decimal",
    datetime: "date",
    bytes: "binData",
    dict: "object",
    DBRef: "object",
    list: "array",
}
ALONE = {
    "string": schema.TEXT,
    "objectId": schema.TEXT,
    "uuid": schema.TEXT,
    "bool": schema.BOOLEAN,
    "date": schema.TIMESTAMPTZ,
    "binData": schema.BINARY,
}
ARROW = {
    schema.NULL: pa.null(),
    schema.TEXT: pa.string(),
    schema.INTEGER: pa.int64(),
    schema.DOUBLE: pa.float64(),
    schema.BOOLEAN: pa.bool_(),
    schema.TIMESTAMPTZ: pa.timestamp("us", "UTC"),
    schema.BINARY: pa.binary(),
    schema.JSON: pa.json_(),
}
WHOLE, NESTED = {"int", "long"}, {"object", "array"}
LIKE_ANOTHER_ID = re.compile(
    r'[-+.\d]+([eE][-+]?\d+)?|[0-9a-f-]+|[{\["].*|true|false|\d{4}-.*', re.S
)


class Field(Struct, frozen=True):
    """All that a field has held."""

    spelled: str
    kinds: frozenset[str] = frozenset()
    digits: int = 0  # before the point, of its whole numbers and decimals
    scale: int = 0

    @property
    def exact_type(self) -> schema.Type | None:
        """None if it is mixed."""
        kinds = self.kinds
        if kinds <= WHOLE:
            return schema.INTEGER if kinds else schema.NULL
        if kinds <= {*WHOLE, "double"} and self.digits <= 15:
            return schema.DOUBLE
        if kinds <= {*WHOLE, "decimal"}:
            fits = self.digits + self.scale <= schema.MAX_DIGITS
            return schema.Type("decimal", schema.MAX_DIGITS, self.scale) if fits else schema.TEXT
        if kinds <= NESTED:
            return schema.JSON
        return ALONE.get(min(kinds), schema.TEXT) if len(kinds) == 1 else None

    @property
    def type(self) -> schema.Type:
        kind = self.exact_type or (schema.JSON if self.kinds & NESTED else schema.TEXT)
        return schema.TEXT if self.spelled == ID and kind == schema.JSON else kind

    def with_values(self, values: list[Any]) -> "Field":
        classes = set(map(type, values)) - {NoneType}
        kinds = {KINDS[each] for each in classes & KINDS.keys()}
        if not classes <= KINDS.keys():
            kinds |= {_kind(value) for value in values if value is not None}
        digits, scale = self.digits, self.scale
        if kinds & WHOLE:
            whole = [value for value in values if type(value) in (int, Int64)]
            digits = max(digits, len(str(max(max(whole), -min(whole)))))
        for number in (
            (v.to_decimal() for v in values if type(v) is Decimal128) if "decimal" in kinds else ()
        ):
            exponent = number.as_tuple().exponent
            if isinstance(exponent, int):
                digits, scale = max(digits, number.adjusted() + 1), max(scale, -exponent)
            else:  # NaN or infinite, which only text holds
                digits = schema.MAX_DIGITS + 1
        return Field(self.spelled, self.kinds | kinds, digits, scale)

    def is_respelled_from(self, old: "Field") -> bool:
        """Then the rows that were stored as `old` must be read again."""
        return bool(old.kinds) and (self.exact_type, self.type) != (old.exact_type, old.type)


Fields = dict[str, Field]  # by column


def documents(file: Path) -> Iterator[list[dict[str, Any]]]:
    """In batches, from a file of BSON."""
    with file.open("rb") as stream:
        batch, size = list[bytes](), 0
        while (head := stream.read(4)) or batch:
            if head:
                size += (length := int.from_bytes(head, "little"))
                batch.append(head + stream.read(length - 4))
            if size >= BATCH_BYTES or not head:
                try:
                    yield bson.decode_all(b"".join(batch), CODEC)
                except InvalidBSON:
                    raise Refused(
                        "A document has text that is not UTF-8, or is nested without end. Mend it in the source."
                    ) from None
                batch, size = [], 0


def learn(batches: Iterable[list[dict[str, Any]]], known: Mapping[str, Field]) -> Fields:
    """The fields of these documents, each with what it was known to have held."""
    found: Fields = {}
    for batch in batches:
        for column, (spelled, values) in _by_column(batch).items():
            field = found.get(column) or known.get(column) or Field(spelled)
            found[column] = field.with_values(values)
        names.check_width(len(found))
    return found


def write(batches: Iterable[list[dict[str, Any]]], fields: Fields, target: Path) -> Path:
    typed: dict[str, pa.DataType] = {}
    for field in fields.values():
        typed[field.spelled] = _arrow(field.type)
        if not field.exact_type:
            typed[field.spelled + TYPE_SUFFIX] = pa.string()
    with pq.ParquetWriter(target, layout := pa.schema(typed)) as writer:
        for batch in batches:
            has, arrays = _by_column(batch), []
            for column, field in fields.items():
                values = has[column][1] if column in has else [None] * len(batch)
                arrays.append(_array(values, field))
                if not field.exact_type:
                    arrays.append(pa.array(_each(_kind, values), pa.string()))
            writer.write_batch(pa.record_batch(arrays, schema=layout))
    return target


def _by_column(batch: list[dict[str, Any]]) -> dict[str, tuple[str, list[Any]]]:
    """`Name` and `name` are one column. A document that has both gives an object with both."""
    spellings = defaultdict[str, list[str]](list)
    for name in dict.fromkeys(chain.from_iterable(batch)):
        spellings[names.column_name(name) or "_"].append(name)
    names.check_width(len(spellings))

    def merged(document: dict[str, Any], spelled: list[str]) -> Any:
        has: Any = {name: document[name] for name in spelled if document.get(name) is not None}
        return has if len(has) > 1 else next(iter(has.values()), None)

    return {
        column: (
            first.strip() or "_",
            [merged(d, [first, *more]) for d in batch] if more else [d.get(first) for d in batch],
        )
        for column, (first, *more) in spellings.items()
    }


def _array(values: list[Any], field: Field) -> pa.Array:
    kind = field.type
    if kind == schema.JSON:
        return pa.array(_each(_json, values), pa.string()).cast(pa.json_())
    if kind == schema.TEXT and field.kinds != {"string"}:
        is_id = field.spelled == ID
        values = _each(str if field.kinds == {"objectId"} else _id_text if is_id else _text, values)
    elif kind.kind == "decimal":
        values = _each(lambda v: v.to_decimal() if type(v) is Decimal128 else Decimal(v), values)
    return pa.array(values, _arrow(kind))


def _arrow(kind: schema.Type) -> pa.DataType:
    return ARROW.get(kind) or pa.decimal128(kind.precision, kind.scale)


def _each(convert: Callable[[Any], Any], values: list[Any]) -> list[Any]:
    return [None if value is None else convert(value) for value in values]


def _kind(value: Any) -> str:
    if isinstance(value, Binary):
        return "uuid" if value.subtype == 4 and len(value) == 16 else f"binData{value.subtype}"
    return KINDS.get(type(value)) or type(value).__name__.lower()


def _text(value: Any) -> str:
    if isinstance(value, bytes) and _kind(value) != "uuid":
        return value.hex()
    text = value if isinstance(value, str) else _json(value)
    return json.loads(text) if text is not value and text.startswith('"') else text


def _id_text(value: Any) -> str:
    """The keys 5 and "5" must stay two, so the second keeps its quotes."""
    if isinstance(value, str):
        return json.dumps(value) if LIKE_ANOTHER_ID.fullmatch(value) else value
    return _text(value)


def _plain(value: Any) -> Any:
    """What JSON can hold of one of BSON's own values."""
    if isinstance(value, ObjectId):
        return str(value)
    if isinstance(value, Int64):
        return int(value)
    if isinstance(value, Decimal128):
        return number if (number := value.to_decimal()).is_finite() else str(value)
    if isinstance(value, Binary):
        is_uuid = _kind(value) == "uuid"
        return str(UUID(bytes=bytes(value))) if is_uuid else base64.b64encode(value).decode()
    return dict(value.as_doc()) if isinstance(value, DBRef) else json_util.default(value)


_encode = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode


def _json(value: Any) -> str:
    text = _encode(value)
    return (_encode(_finite(value)) if b"null" in text else text).decode()


def _finite(value: Any) -> Any:
    """JSON has no NaN and no infinity, and would get null for them."""
    if isinstance(value, dict):
        return {name: _finite(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
