"""A copy of a lake file that any bulk loader takes: plain names, plain types and a row number."""

import json
from collections.abc import Collection
from decimal import Decimal
from functools import reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from elt.errors import Option, Refused
from elt.readers.columns import FileColumns, arrow_type
from elt.tables import schema
from elt.tables.schema import Type
from elt.warehouse.dialect import Dialect


def write_copy(
    file: FileColumns, target: Path, dialect: Dialect, as_text: Collection[Type]
) -> dict[str, Type]:
    """Returns the copy's columns. The file's own are `c0`, `c1` and so on, by their position."""
    columns = {
        f"c{n}": name for n, name in enumerate(file.types) if file.types[name] != schema.NULL
    }
    types = {
        plain: schema.TEXT if file.types[name] in as_text else file.types[name]
        for plain, name in columns.items()
    } | {"row_in_file": schema.INTEGER}
    fields, done = pa.schema([(name, arrow_type(kind)) for name, kind in types.items()]), 0
    with pq.ParquetWriter(target, fields, store_schema=False) as writer:
        for arrays in file.batches(list(columns.values())) if columns else [[]]:
            count, copied = len(arrays[0]) if arrays else file.rows, []
            for values, (plain, name) in zip(arrays, columns.items(), strict=True):
                stored = values.storage if values.type == pa.json_() else values
                copied.append(stored.cast(arrow_type(types[plain])))
                _check_size(copied[-1], name, dialect.max_bytes.get(file.types[name]))
                if dialect.json_has_doubles and file.types[name] == schema.JSON:
                    _check_numbers(copied[-1], name)
            _check_rows(copied, dialect.max_row_bytes)
            writer.write_batch(pa.record_batch([*copied, pa.arange(done, done + count)], fields))
            done += count
    return types


def _check_size(values: pa.Array, column: str, limit: int | None) -> None:
    if limit and (longest := pc.max(pc.binary_length(values)).as_py() or 0) > limit:
        raise Refused(
            f"Column {column!r} holds a value of {longest:,} bytes, and this warehouse takes "
            f"{limit:,}. The table is unchanged. Shorten or split that value at the source."
        )


def _check_rows(columns: list[pa.Array], limit: int | None) -> None:
    long = [values for values in columns if values.type in (pa.string(), pa.binary())]
    if not (limit and long):
        return
    sizes = reduce(
        pc.add, (pc.binary_length(values).fill_null(0).cast(pa.int64()) for values in long)
    )
    if (longest := (pc.max(sizes).as_py() or 0) + 16 * (len(columns) - len(long))) > limit:
        raise Refused(
            f"A row holds {longest:,} bytes, and this warehouse takes {limit:,}. The table is unchanged. "
            "Leave some columns out, with the option ", Option("drop_columns"), ".",
        )  # fmt: skip


def _check_numbers(texts: pa.Array, column: str) -> None:
    """The warehouse is told to round, or it would refuse 67.174118. So nothing may need rounding."""

    def check(number: str) -> None:
        is_integer = (
            number.lstrip("-").isdecimal() and len(number) < 21 and -(2**63) <= int(number) < 2**64
        )
        if not (is_integer or Decimal(repr(float(number))) == Decimal(number)):
            raise Refused(
                f"Column {column!r} holds the number {number:.60} in JSON, which this warehouse would "
                "round. Keep it with the option ", Option("types", {column: "text"}), ".",
            )  # fmt: skip

    for text in texts.filter(
        pc.match_substring_regex(texts, r"[\d.]{16}|\d[eE][-+]?\d{3}")
    ).to_pylist():
        json.loads(text, parse_int=check, parse_float=check)
