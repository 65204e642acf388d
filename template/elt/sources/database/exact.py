"""Brings a driver's Arrow columns to the catalogue's types, with every value kept or refused."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from elt.errors import Option, Refused
from elt.project import paths
from elt.sources.database.server import Stream
from elt.tables import schema

if TYPE_CHECKING:
    from elt.readers import Options

# A number for which the catalogue gives no size, or too large a one. Its values decide.
ANY_DECIMAL = pa.decimal256(76, 0)
UTC_TIME = pa.timestamp("us", "UTC")


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType

    def as_declared(self, options: "Options") -> "Column":
        """The reader options turn text into any declared type, exactly."""
        if options.is_unread(self.name):
            return replace(self, type=pa.null())
        declared = options.declared(self.name)
        is_as_it_is = not declared or (declared.kind == "binary" and self.type == pa.binary())
        return self if is_as_it_is else replace(self, type=pa.string())


def decimal(precision: int | None, scale: int | None) -> pa.DataType:
    fits = precision and schema.parse_type(f"decimal({precision},{scale})")
    return pa.decimal128(precision, scale) if fits else ANY_DECIMAL


def stream(columns: list[Column], batches: Iterable[list[pa.Array]], options: "Options") -> Stream:
    """A batch has each column in its type, or as text."""
    if any(column.type == ANY_DECIMAL for column in columns):
        sized = _with_sizes(columns, batches)
        next(sized)
        batches = sized
    fields = pa.schema((column.name, column.type) for column in columns)

    def exact() -> Iterator[pa.RecordBatch]:
        for arrays in batches:
            pairs = zip(arrays, columns, strict=True)
            yield pa.record_batch([_cast(*pair, options.null_words) for pair in pairs], fields)

    return Stream(fields, exact())


def _with_sizes(
    columns: list[Column], batches: Iterable[list[pa.Array]]
) -> Iterator[list[pa.Array]]:
    """Reads all rows to a file and sizes the columns, then yields nothing once, then the rows."""
    scales = {n: 0 for n, column in enumerate(columns) if column.type == ANY_DECIMAL}
    with paths.private_scratch() as folder, pa.OSFile(str(folder / "rows"), "wb") as spill:
        count = 0
        for count, arrays in enumerate(batches, 1):  # noqa: B007
            for n in scales:
                places = pc.struct_field(pc.extract_regex(arrays[n], r"\.(?P<p>\d*?)0*$"), 0)
                scales[n] = max(scales[n], pc.max(pc.binary_length(places)).as_py() or 0)
            batch = pa.record_batch(arrays, [column.name for column in columns])
            with pa.ipc.new_stream(spill, batch.schema) as writer:
                writer.write_batch(batch)
        spill.flush()
        for n, scale in scales.items():
            kind = pa.decimal128(schema.MAX_DIGITS, min(scale, schema.MAX_DIGITS))
            columns[n] = replace(columns[n], type=kind)
        yield []
        with pa.OSFile(str(folder / "rows")) as rows:
            for _ in range(count):
                (batch,) = pa.ipc.open_stream(rows)
                yield batch.columns


def _cast(values: pa.Array, column: Column, null_words: Sequence[str]) -> pa.Array:
    if column.type == pa.null():
        return pa.nulls(len(values))
    if values.type != pa.string() or column.type == pa.string():
        return values.cast(column.type)
    if null_words:
        values = pc.if_else(pc.is_in(values, pa.array(null_words)), None, values)
    try:
        return _parsed(values, column.type)
    except pa.ArrowException:
        while len(values) > 1:  # halve it until the first such value is left
            half = len(values) // 2
            try:
                _parsed(values[:half], column.type)
                values = values[half:]
            except pa.ArrowException:
                values = values[:half]
        value = values[0].as_py()
        raise Refused(
            f"Column {column.name!r} holds {value!r:.80}, which a warehouse's {_named(column.type)} "
            "cannot hold. Keep the column as text with the option ",
            Option("types", {column.name: "text"}),
            ", or make that value null with ",
            Option("null_words", [value]),
            ".",
        ) from None


def _parsed(text: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_decimal(kind) and kind.precision == schema.MAX_DIGITS:
        # Arrow wraps a number around that has more digits than its integers.
        text = pc.replace_substring_regex(text, r"(\.\d*?)0+$", r"\1")
        digits = pc.binary_length(pc.replace_substring_regex(text, r"^-?0*|\..*", ""))
        if (pc.max(digits).as_py() or 0) + kind.scale > kind.precision:
            raise pa.ArrowInvalid
        return text.cast(pa.decimal256(76, kind.scale)).cast(kind)
    if pa.types.is_time(kind):
        on_a_day = pc.binary_join_element_wise("2000-01-01", text, " ")
        return on_a_day.cast(pa.timestamp("us")).cast(kind)
    if pa.types.is_temporal(kind) and pc.any(pc.starts_with(text, "0000")).as_py():
        raise pa.ArrowInvalid  # Arrow has a year 0, and warehouses have none
    return text.cast(kind)


def _named(kind: pa.DataType) -> str:
    if pa.types.is_decimal(kind):
        return f"decimal of {kind.precision} digits"
    return (
        "timestamp" if pa.types.is_timestamp(kind) else str(kind).partition("[")[0].rstrip("2346")
    )
