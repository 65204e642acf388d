"""A lake file's columns, in the terms of `schema`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from elt.errors import Refused
from elt.tables import names, schema
from elt.tables.schema import Type

BATCH_ROWS = 65_536
BATCH_VALUES = 2_000_000
BATCH_BYTES = 2**25
FEW_ROWS = 32

_ARROW_TYPES = {
    schema.NULL: pa.null(),
    schema.BOOLEAN: pa.bool_(),
    schema.INTEGER: pa.int64(),
    schema.DOUBLE: pa.float64(),
    schema.TEXT: pa.string(),
    schema.BINARY: pa.binary(),
    schema.DATE: pa.date32(),
    schema.TIME: pa.time64("us"),
    schema.TIMESTAMP: pa.timestamp("us"),
    schema.TIMESTAMPTZ: pa.timestamp("us", "UTC"),
    schema.JSON: pa.json_(),
}
_TYPES = {arrow: kind for kind, arrow in _ARROW_TYPES.items()} | {
    pa.uint64(): Type("decimal", 20, 0),
    pa.float32(): schema.DOUBLE,
    pa.large_string(): schema.TEXT,
    pa.large_binary(): schema.BINARY,
}


def arrow_type(kind: Type) -> pa.DataType:
    if kind.kind == "decimal":
        return pa.decimal128(kind.precision, kind.scale)
    return _ARROW_TYPES[kind]


def type_of(arrow: pa.DataType) -> Type | None:
    """None for a type that a reader must convert before the file enters the lake."""
    if isinstance(arrow, pa.BaseExtensionType):
        return schema.JSON if arrow == pa.json_() else None
    if arrow in _TYPES:
        return _TYPES[arrow]
    if pa.types.is_integer(arrow):
        return schema.INTEGER
    if pa.types.is_decimal128(arrow):
        return schema.parse_type(f"decimal({arrow.precision},{arrow.scale})")
    return None


def open_parquet(path: Path, int96_unit: str = "us") -> pq.ParquetFile:
    # Without a buffer size and with pre-buffering, memory grows with the file.
    return pq.ParquetFile(
        path,
        buffer_size=2**18,
        pre_buffer=False,
        coerce_int96_timestamp_unit=int96_unit,
        page_checksum_verification=True,
    )


def batch_rows(file: pq.ParquetFile, columns: int | None = None) -> int:
    """How many rows to read at once, of so many of its columns."""
    width = file.metadata.num_columns if columns is None else columns
    return max(
        min(BATCH_ROWS, BATCH_VALUES // max(width, 1), BATCH_BYTES // max(_row_bytes(file), 1)), 1
    )


def _row_bytes(file: pq.ParquetFile) -> int:
    """The mean size of a row, in the row group where that is greatest."""
    groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
    # A last group of a few rows is mostly its own overhead.
    sizes = (
        g.total_byte_size // g.num_rows for g in groups if g.num_rows and g.total_byte_size > 2**20
    )
    return max(sizes, default=0)


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise  # the machine, not the file
        raise Refused(
            f"The Parquet file is damaged ({str(error).strip()}). "
            "Get it from its source again, or from a backup."
        ) from None


def _are_equal(one: pa.RecordBatch, other: pa.RecordBatch) -> bool:
    def bits(values: pa.Array) -> pa.Array:  # NaN does not equal itself
        return values.view(pa.int64()) if values.type == pa.float64() else values

    return all(bits(a).equals(bits(b)) for a, b in zip(one.columns, other.columns, strict=True))


class FileColumns:
    def __init__(self, path: Path, rename: Callable[[str], str] = str) -> None:
        """`rename` is a warehouse's own rule for names, on top of the common ones."""
        self.path = path
        with _reporting_damage():
            self._file = open_parquet(path)
        fields = self._file.schema_arrow
        self.digests = names.DIGESTS if fields.names[-2:] == names.DIGESTS else []
        fields = pa.schema(list(fields)[: len(fields) - len(self.digests)])
        self.rows: int = self._file.metadata.num_rows
        renamed = names.column_names(list(map(rename, names.column_names(fields.names))))
        self.given_names = dict(zip(renamed, fields.names, strict=True))
        self.types: dict[str, Type] = {}
        for column, given in zip(self.given_names, fields, strict=True):
            if (kind := type_of(given.type)) is None:
                raise Refused(
                    f"Column {given.name!r} is {given.type}, which the loader does not take. "
                    "Put the file in the lake with `lake.fetch`, which converts it."
                )
            self.types[column] = kind

    @property
    def row_bytes(self) -> int:
        return _row_bytes(self._file)

    @property
    def total_bytes(self) -> int:
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        return sum(group.total_byte_size for group in groups)

    def batches(self, columns: Sequence[str]) -> Iterator[list[pa.Array]]:
        given = [self.given_names.get(column, column) for column in columns]
        with _reporting_damage():
            for batch in self._file.iter_batches(batch_rows(self._file, len(given)), columns=given):
                yield [batch.column(name) for name in given]

    def few_rows_at_a_time(self) -> pa.RecordBatchReader:
        """For rows of any length."""
        batches = self._file.iter_batches(min(batch_rows(self._file), FEW_ROWS))
        return pa.RecordBatchReader.from_batches(self._file.schema_arrow, batches)

    def check_whole(self) -> None:
        """Read every value, to tell a damaged file from a fault of the warehouse."""
        for _ in self.batches(list(self.types)):
            pass

    def has_the_rows_of(self, other: "FileColumns") -> bool:
        """Whether the two differ only in their bytes, as when another version wrote one."""
        if (self.rows, self._file.schema_arrow) != (other.rows, other._file.schema_arrow):
            return False
        rows = batch_rows(self._file) // 8 + 1
        both = (file._file.iter_batches(rows) for file in (self, other))
        return all(map(_are_equal, *both))

    def has_values(self, column: str) -> bool:
        return any(values.null_count < len(values) for (values,) in self.batches([column]))

    def count(self, column: str) -> int:
        """Of its values. A column that the file lacks has none."""
        if column not in self.types or self.types[column] == schema.NULL:
            return 0
        place, about = list(self.types).index(column), self._file.metadata
        known = [about.row_group(n).column(place).statistics for n in range(about.num_row_groups)]
        if all(each and each.has_null_count for each in known):
            return self.rows - sum(int(each.null_count) for each in known)
        return sum(len(values) - values.null_count for (values,) in self.batches([column]))

    def is_clustered_by(self, column: str) -> bool:
        """Whether most batches of rows begin where the one before has ended. The column has no null."""
        import pyarrow.compute as pc

        if self.types[column] == schema.JSON:
            return True
        ends = [pc.min_max(values).as_py() for (values,) in self.batches([column])]
        overlaps = sum(later["min"] < earlier["max"] for earlier, later in pairwise(ends))
        return overlaps * 2 < len(ends)

    def longest(self, column: str) -> int:
        """In bytes, of a column of text, JSON or binary values."""
        import pyarrow.compute as pc

        stored = (getattr(values, "storage", values) for (values,) in self.batches([column]))
        return max((pc.max(pc.binary_length(each)).as_py() or 0 for each in stored), default=0)

    def largest(self, column: str) -> int | Decimal:
        import pyarrow.compute as pc

        ends = (end for (values,) in self.batches([column]) for end in pc.min_max(values).values())
        return max((Decimal(end.as_py()).copy_abs() for end in ends if end.is_valid), default=0)


def common_types(table: str, files: Sequence[FileColumns]) -> dict[str, Type]:
    """Of the table that these would make."""
    so_far = _Files()
    for file in files:
        so_far.types = schema.plan_load(table, so_far, file).types
        so_far.files.append(file)
    return so_far.types


@dataclass
class _Files:
    types: dict[str, Type] = field(default_factory=dict)
    files: list[FileColumns] = field(default_factory=list)

    def has_values(self, column: str) -> bool:
        return any(column in file.types and file.has_values(column) for file in self.files)

    def largest(self, column: str) -> int | Decimal:
        filled = (file for file in self.files if column in file.types and file.has_values(column))
        return max((file.largest(column) for file in filled), default=0)
