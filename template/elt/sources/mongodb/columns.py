"""Documents as typed columns, with every value kept.

A field's type follows from all the kinds of value that it has had. Where no type holds them all, it is text, or
JSON if any was a document or an array. The column `FIELD__type` then names each value's own type.
"""

import base64
import json
import math
import pickle
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from types import NoneType
from typing import Any
from uuid import UUID

import bson
import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from bson import Binary, DBRef, Decimal128, Int64, ObjectId, json_util
from bson.codec_options import DatetimeConversion
from bson.errors import InvalidBSON
from msgspec import Struct

from elt.errors import Refused
from elt.sources.mongodb import ID
from elt.sources.mongodb.server import CODEC
from elt.tables import names, schema

PLAIN_DATES = CODEC.with_options(tzinfo=None, datetime_conversion=DatetimeConversion.DATETIME)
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
        if "decimal" in kinds:
            parts = [_parts(value) for value in values if type(value) is Decimal128]
            digits = max(digits, *(len(str(abs(number))) + exponent for number, exponent in parts))
            scale = max(scale, *(-exponent for _, exponent in parts))
        return Field(self.spelled, self.kinds | kinds, digits, scale)

    def is_spelled_as(self, old: "Field") -> bool:
        return (self.exact_type, self.type) == (old.exact_type, old.type)


Fields = dict[str, Field]  # by column
Batch = list[dict[str, Any]]
Columns = dict[str, tuple[str, list[Any]]]  # each with its field's name, and its values


def documents(file: Path) -> Iterator[Batch]:
    """From a file that `MongoDB.save` has written."""
    return map(_decoded, _raw_batches(file))


def _raw_batches(file: Path) -> Iterator[bytes]:
    with file.open("rb") as stream:
        while head := stream.read(4):
            yield stream.read(int.from_bytes(head, "little"))


def _decoded(batch: bytes) -> Batch:
    try:
        with suppress(InvalidBSON):  # this is faster, but takes no date outside Python's years
            return bson.decode_all(batch, PLAIN_DATES)
        return bson.decode_all(batch, CODEC)
    except InvalidBSON:
        raise Refused(
            "A document has text that is not UTF-8, or is nested without end. Mend it in the source."
        ) from None


def learn(batches: Iterable[Batch], known: Mapping[str, Field]) -> Fields:
    """The fields of these documents, each with what it was known to have held."""
    found: Fields = {}
    for batch in batches:
        _learn(_by_column(batch), found, known)
    return found


def _learn(columns: Columns, found: Fields, known: Mapping[str, Field]) -> None:
    for column, (spelled, values) in columns.items():
        found[column] = (found.get(column) or known.get(column) or Field(spelled)).with_values(
            values
        )
    names.check_width(len(found))


def convert(
    file: Path, target: Path, known: Mapping[str, Field], *, wanted: Collection[str] = ()
) -> Fields:
    """From BSON to Parquet. Returns its fields: those of the documents, and the `wanted` ones.

    Each batch is typed by what is known so far. Only one that a later document outdates is decoded again.
    """
    fields = {column: known.get(column) or Field(column) for column in wanted}
    with TemporaryFile(dir=target.parent) as spill:
        for batch in documents(file):
            _learn(columns := _by_column(batch), fields, known)
            typed = {
                c: (fields[c], _arrays(values, fields[c])) for c, (_, values) in columns.items()
            }
            pickle.dump((len(batch), typed), spill)
        spill.seek(0)
        fields = fields or {ID: Field(ID)}
        with pq.ParquetWriter(target, layout := _layout(fields)) as writer:
            for raw in _raw_batches(file):
                rows, typed = pickle.load(spill)
                if outdated := [
                    c for c, (then, _) in typed.items() if not fields[c].is_spelled_as(then)
                ]:
                    columns = _by_column(_decoded(raw))
                    typed |= {c: (fields[c], _arrays(columns[c][1], fields[c])) for c in outdated}
                arrays = (
                    typed[c][1] if c in typed else _arrays([None] * rows, fields[c]) for c in fields
                )
                writer.write_batch(
                    pa.record_batch(list(chain.from_iterable(arrays)), schema=layout)
                )
    return fields


def _layout(fields: Fields) -> pa.Schema:
    typed: dict[str, pa.DataType] = {}
    for field in fields.values():
        typed[field.spelled] = _arrow(field.type)
        if not field.exact_type:
            typed[field.spelled + TYPE_SUFFIX] = pa.string()
    return pa.schema(typed)


def _arrays(values: list[Any], field: Field) -> list[pa.Array]:
    kinds = [] if field.exact_type else [pa.array(_each(_kind, values), pa.string())]
    return [_array(values, field), *kinds]


def _by_column(batch: Batch) -> Columns:
    """`Name` and `name` are one column. A document that has both gives an object with both."""
    spellings = defaultdict[str, list[str]](list)
    for name in dict.fromkeys(chain.from_iterable(batch)):
        spellings[names.column_name(_free(name))].append(name)
    names.check_width(len(spellings))

    def merged(document: dict[str, Any], spelled: list[str]) -> Any:
        has: Any = {name: document[name] for name in spelled if document.get(name) is not None}
        return has if len(has) > 1 else next(iter(has.values()), None)

    return {
        column: (
            _free(first),
            [merged(d, [first, *more]) for d in batch] if more else [d.get(first) for d in batch],
        )
        for column, (first, *more) in spellings.items()
    }


def _free(name: str) -> str:
    """Of a field whose name the loader keeps for itself, such as Realm's `_partition`."""
    is_taken = names.fold(name) in (
        "",
        names.PARTITION,
        names.LOADED_AT,
        names.SHARD,
    ) or name.startswith("_elt_")
    return f"{name.strip()}_" if is_taken else name


def _array(values: list[Any], field: Field) -> pa.Array:
    kind = field.type
    if kind == schema.JSON:
        return pa.array(_each(_json, values), pa.string()).cast(pa.json_())
    if kind == schema.TEXT and field.kinds != {"string"}:
        is_id = field.spelled == ID
        values = _each(str if field.kinds == {"objectId"} else _id_text if is_id else _text, values)
    elif kind.kind == "decimal":
        parts = (v if v is None else _parts(v) for v in values)
        scaled = [
            p and (p[0] * 10 ** (p[1] + kind.scale)).to_bytes(16, "little", signed=True)
            for p in parts
        ]
        return pa.array(scaled, pa.binary(16)).view(_arrow(kind))
    return pa.array(values, _arrow(kind))


def _parts(number: Any) -> tuple[int, int]:
    """Its digits and its exponent, as IEEE 754 lays them out. The driver's own way takes ten times as long."""
    if type(number) is not Decimal128:
        return int(number), 0
    bits = int.from_bytes(number.bid, "little")
    if bits >> 125 & 3 == 3:  # NaN or infinite, which only text holds
        return 1, 2 * schema.MAX_DIGITS
    digits = bits & (2**113 - 1)
    return -digits if bits >> 127 else digits, (bits >> 113 & 0x3FFF) - 6176


def _arrow(kind: schema.Type) -> pa.DataType:
    return ARROW.get(kind) or pa.decimal128(kind.precision, kind.scale)


def _each(convert: Callable[[Any], Any], values: list[Any]) -> list[Any]:
    return [None if value is None else convert(value) for value in values]


def _kind(value: Any) -> str:
    if isinstance(value, Binary):
        return "uuid" if value.subtype == 4 and len(value) == 16 else f"binData{value.subtype}"
    return KINDS.get(type(value)) or type(value).__name__.lower().replace("datetimems", "farDate")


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
