"""Parquet files, Arrow tables and DataFrames: brings each column to a type that the loader takes."""

from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from elt.errors import Option, Refused
from elt.readers.columns import (
    BATCH_BYTES,
    BATCH_ROWS,
    FileColumns,
    arrow_type,
    batch_rows,
    open_parquet,
    type_of,
)
from elt.readers.options import Options
from elt.tables import schema

if TYPE_CHECKING:  # these load pyarrow.compute, which a plain Parquet file does not need
    from elt.readers.inference.column import TextColumn


def stream_of(data: Any) -> pa.RecordBatchReader | None:
    """None if `data` is no table."""
    library = type(data).__module__.partition(".")[0]
    if type(data).__name__ == "Series":
        raise Refused("Cannot write a Series. Turn it into a table with `to_frame()`.")
    if library == "pandas" and hasattr(data, "columns"):
        _check_times(data)
        named_index = any(name is not None for name in data.index.names)
        try:
            data = pa.Table.from_pandas(data, preserve_index=named_index)
        except (pa.ArrowException, ValueError, OverflowError) as error:
            # Arrow's first argument quotes a value, which may be private. The last names the column.
            raise Refused(f"{error.args[-1]}. Give each column one name and one type.") from None
    if isinstance(data, pa.Table):
        return data.to_reader(max(min(BATCH_ROWS, BATCH_BYTES * len(data) // (data.nbytes + 1)), 1))
    return pa.RecordBatchReader.from_stream(data) if hasattr(data, "__arrow_c_stream__") else None


def _check_times(frame: Any) -> None:
    """Arrow would force a mix of dates, times and zones into the kind that comes first."""
    for name, values in frame.items():
        times = (
            (v for v in values.dropna() if isinstance(v, date)) if values.dtype == object else ()
        )
        if len({(isinstance(v, datetime), bool(getattr(v, "tzinfo", None))) for v in times}) > 1:
            raise Refused(f"Column {name!r} mixes dates, times or zones. Use `pandas.to_datetime`.")


def convert_file(file: Path, target: Path, options: Options) -> Path:
    try:
        parquet = open_parquet(file)
        fields = parquet.schema_arrow
        has_its_names = options.rename(fields.names) == fields.names
        int96 = [column.path for column in parquet.schema if column.physical_type == "INT96"]
        as_it_is = has_its_names and not (int96 or options.null_words)
        if as_it_is and all(_is_ready(field, options) for field in fields):
            return file
        if _need_nanoseconds(file, [name for name in int96 if name in fields.names]):
            parquet = open_parquet(file, int96_unit="ns")
        write(parquet.schema_arrow, parquet.iter_batches(batch_rows(parquet)), target, options)
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise  # the disk, not the file
        raise Refused(
            f"It is not a whole Parquet file ({error}). Get it again, or give the option ",
            Option("format"),
            ".",
        ) from None
    return target


def write(
    fields: pa.Schema, batches: Iterable[pa.RecordBatch], target: Path, options: Options
) -> None:
    from elt.readers.inference.column import TextColumn
    from elt.readers.inference.readings import Number

    names = options.rename(fields.names)
    types = [
        options.declared(name) or _storable(name, field.type)
        for name, field in zip(names, fields, strict=True)
    ]
    stored = pa.schema(zip(names, map(arrow_type, types), strict=True))
    readers = [
        TextColumn(
            name, options, None if _storable(name, field.type) == schema.TEXT else [Number(".")]
        )
        for name, field in zip(names, fields, strict=True)
    ]
    # A batch is written while the next is read, so a database never waits for us.
    writer = pq.ParquetWriter(target, stored, dictionary_pagesize_limit=2**16)
    with writer, ThreadPoolExecutor(1) as thread:
        written = thread.submit(lambda: None)
        for batch in batches:
            arrays = list(map(_convert, batch.columns, types, readers))
            written.result()
            written = thread.submit(writer.write_batch, pa.record_batch(arrays, schema=stored))
        written.result()


def with_text(file: Path, columns: Iterable[str]) -> Path:
    """A new file beside this one, in which those columns are text."""
    target = file.with_name(f"text-{file.name}")
    return convert_file(file, target, Options(types=dict.fromkeys(columns, "text")))


def with_columns_of(file: Path, other: Path, columns: Collection[str]) -> Path:
    """A new file, which takes those columns from another with the same rows."""
    own, target = FileColumns(file), file.with_name(f"joined-{file.name}")
    both, rows = (
        (open_parquet(file), open_parquet(other)),
        batch_rows(open_parquet(other)),
    )
    picks = [(name, int(column in columns)) for column, name in own.given_names.items()]
    fields = pa.schema(both[side].schema_arrow.field(name) for name, side in picks)
    with pq.ParquetWriter(target, fields) as writer:
        for pair in zip(*(each.iter_batches(rows) for each in both), strict=True):
            writer.write_batch(pa.record_batch([pair[side][name] for name, side in picks], fields))
    return target


def _is_ready(field: pa.Field, options: Options) -> bool:
    kind = type_of(field.type)
    return kind is not None and options.declared(field.name) in (None, kind)


def _need_nanoseconds(file: Path, columns: list[str]) -> bool:
    """Spark's timestamps can be finer than microseconds, and can reach further than nanoseconds
    count. Arrow cuts off the first and wraps the second around, both without a word."""
    import pyarrow.compute as pc

    finer, furthest = False, 0
    for column in columns:
        readings = (open_parquet(file, u).iter_batches(columns=[column]) for u in ("s", "us", "ns"))
        for batches in zip(*readings, strict=True):
            seconds, micro, nano = (batch[0].cast(pa.int64()) for batch in batches)
            # Wrapped or not, the two differ by just the digits that would be lost.
            finer |= bool(pc.any(pc.not_equal(nano, pc.multiply(micro, 1000))).as_py())
            furthest = max(furthest, pc.max(pc.abs(seconds)).as_py() or 0)
        if furthest >= 2**63 // (10**9 if finer else 10**6):
            raise Refused(
                f"Column {column!r} has an INT96 timestamp too far from today to be read exactly. "
                "Mend that value, or write the file with timestamps in microseconds."
            )
    return finer


def _storable(name: str, arrow: pa.DataType) -> schema.Type:
    is_a = pa.types
    if kind := type_of(arrow):
        return kind
    if is_a.is_dictionary(arrow):
        return _storable(name, arrow.value_type)
    if is_a.is_timestamp(arrow):
        return schema.TIMESTAMPTZ if arrow.tz else schema.TIMESTAMP
    if is_a.is_decimal(arrow):
        return schema.parse_type(f"decimal({arrow.precision},{arrow.scale})") or schema.TEXT
    if is_a.is_string_view(arrow) or is_a.is_duration(arrow) or arrow == pa.uuid():
        return schema.TEXT
    for matches, kind in (
        (is_a.is_nested, schema.JSON),
        (is_a.is_floating, schema.DOUBLE),
        (is_a.is_date, schema.DATE),
        (is_a.is_time, schema.TIME),
        (is_a.is_fixed_size_binary, schema.BINARY),
        (is_a.is_binary_view, schema.BINARY),
    ):
        if matches(arrow):
            return kind
    raise Refused(f"Column {name!r} is {arrow}, which no warehouse has. Convert it at the source.")


def _convert(values: pa.Array, kind: schema.Type, column: "TextColumn") -> pa.Array:
    name = column.name
    if column.options.is_unread(name) and not _has_plain_text(values.type):
        return pa.nulls(len(values), pa.string())
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    natural = _storable(name, values.type)
    try:
        if pa.types.is_nested(values.type):
            return _as_text(values).cast(arrow_type(kind))
        if kind == schema.TEXT:
            return column.without_null_words(_as_text(values))
        if kind == natural:
            return values.cast(arrow_type(kind))
        return column.read_as_declared(_as_text(values))
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise Refused(
            f"Column {name!r} is {values.type} and does not fit {kind} exactly ({error}). "
            f"Round it at the source, or keep it with the option ",
            Option("types", {name: "text"}),
            ".",
        ) from None


def _has_plain_text(arrow: pa.DataType) -> bool:
    """Such values of a dropped column are kept for now, to see whether another column repeats them."""
    return type_of(arrow) in (schema.TEXT, schema.INTEGER, schema.DATE)


def _as_text(values: pa.Array) -> pa.Array:
    from elt.readers.values import describe

    if pa.types.is_nested(values.type):
        values = values.cast(_with_times_as_text(values.type))
    elif values.type == pa.json_():
        return values.storage
    elif not (pa.types.is_duration(values.type) or values.type == pa.uuid()):
        return values.cast(pa.string())
    items = values.to_pylist(maps_as_pydicts="strict")
    return pa.array([None if item is None else describe(item)[1] for item in items], pa.string())


def _with_times_as_text(arrow: pa.DataType) -> pa.DataType:
    """Python's times have neither nanoseconds nor years past 9999."""
    if pa.types.is_timestamp(arrow) or pa.types.is_time(arrow):
        return pa.string()
    if pa.types.is_struct(arrow):
        return pa.struct([field.with_type(_with_times_as_text(field.type)) for field in arrow])
    if pa.types.is_map(arrow):
        return pa.map_(_with_times_as_text(arrow.key_type), _with_times_as_text(arrow.item_type))
    if pa.types.is_list(arrow) or pa.types.is_large_list(arrow):
        return pa.large_list(_with_times_as_text(arrow.value_type))
    return arrow
