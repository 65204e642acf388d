"""Compares Parquet files by key or by whole row. DuckDB finds the rows, and Arrow copies them.

Files of one table may differ in their types, so values are compared as text that does not.
"""

import glob
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from elt.project import paths
from elt.readers.columns import (
    BATCH_BYTES,
    FileColumns,
    arrow_type,
    batch_rows,
    common_types,
    open_parquet,
)
from elt.tables import names, schema
from elt.tables.names import DELETED

MEMORY = "250MB"  # past this, DuckDB works on disk
NO_DIGESTS = pa.schema({"digest": pa.string()}).empty_table()


class RowSets:
    """Its files last as long as it does. A run that finds no change needs neither DuckDB nor a folder."""

    def __init__(self, held: ExitStack, key: Sequence[str], folder: Path | None = None) -> None:
        self.held, self.key, self._folder = held, key, folder

    @classmethod
    @contextmanager
    def open(cls, folder: Path | None, key: Sequence[str]) -> Iterator["RowSets"]:
        with ExitStack() as held:
            yield cls(held, key, folder)

    @cached_property
    def folder(self) -> Path:
        folder = self._folder or self.held.enter_context(paths.private_scratch())
        folder.mkdir(exist_ok=True)
        return folder

    @cached_property
    def db(self) -> duckdb.DuckDBPyConnection:
        config: dict[str, Any] = {
            "memory_limit": MEMORY,
            "temp_directory": str(self.folder / "duckdb"),
        }
        db = self.held.enter_context(duckdb.connect(config=config))
        return db.execute("set timezone = 'UTC'; set enable_progress_bar = false")

    def free(self, keep: Collection[Path]) -> None:
        """DuckDB with all its tables, and every other file."""
        if db := vars(self).pop("db", None):
            db.close()
        for file in self.folder.rglob("*") if "folder" in vars(self) else ():
            if file.is_file() and file not in keep:
                file.unlink()

    def new_file(self) -> Path:
        return self.folder / f"{os.urandom(8).hex()}.parquet"

    def rows(
        self,
        file: Path,
        cursor: str = "",
        where: str = "true",
        *,
        compared: Collection[str] | None = None,
        also: Sequence[str] = (),
    ) -> str:
        """SQL for the file's rows: `position`, `key`, `fingerprint`, `is_deleted`, `cursor`, `key_digest` and `row_digest`.

        The fingerprint is of the `compared` columns, or of all. `also` are more columns, with plain names.
        """
        found = FileColumns(file)
        types, digests = found.types, ["key_digest", "row_digest"] * bool(found.digests)
        alias = {column: f"c{number}" for number, column in enumerate(types)}

        def text(columns: Iterable[str]) -> str:
            # A null adds nothing, so a new, empty column changes no row.
            values = ((c, _as_text(alias[c], types[c])) for c in columns if c in types)
            parts = [f"{literal(name)} || strlen({v}) || ':' || {v}" for name, v in values]
            return f"concat({', '.join(parts) or literal('')})"

        named = ", ".join([*alias.values(), *digests])
        more = "".join(f"{alias.get(column, 'null')} as {column}, " for column in also)
        no_digests = (
            "" if digests else ", (select null::bigint as key_digest, null::bigint as row_digest)"
        )
        return (
            f"(select file_row_number as position, {text(self.key)} as key, "
            f"md5({text(sorted(types if compared is None else compared))}) as fingerprint, {alias.get(DELETED, 'null')} is not null as is_deleted, "
            f"{more}{alias.get(cursor, 'null')} as cursor, key_digest::bigint as key_digest, row_digest::bigint as row_digest "
            f"from {read(file)} as file({named}){no_digests} where {where})"
        )

    def digests(self, file: Path) -> pa.Table:
        """Of each row's key, in the file's order."""
        query = f"select md5(key) as digest from {self.rows(file)} order by position"
        return pa.table(self.db.sql(query)).cast(NO_DIGESTS.schema)

    def count(self, query: str) -> int:
        return int(self.db.execute(f"select count(*) from ({query})").fetchall()[0][0])

    def repeats_a_key(self, file: Path) -> bool:
        numbers = {column: f"#{n}" for n, column in enumerate(FileColumns(file).types, 1)}
        key = ", ".join(numbers[column] for column in self.key)
        return self.count(f"select distinct {key} from {read(file)}") < FileColumns(file).rows

    def only(self, file: Path, positions: str) -> Path:
        """The rows that a query picks by their `position`. The file itself, if it picks all."""
        self.db.execute(f"create or replace table picked as select position from ({positions})")
        source = open_parquet(file)
        if self.count("from picked") == source.metadata.num_rows:
            return file
        target, end = self.new_file(), 0
        with pq.ParquetWriter(target, source.schema_arrow) as writer:
            for group in range(source.num_row_groups):
                start, end = end, end + source.metadata.row_group(group).num_rows
                query = f"select position from picked where position >= {start} and position < {end} order by 1"
                picked = pa.table(self.db.sql(query)).column(0)
                for batch in (
                    source.iter_batches(batch_rows(source), [group]) if len(picked) else ()
                ):
                    places = pc.subtract(picked, start)
                    own = places.filter(
                        pc.and_(pc.greater_equal(places, 0), pc.less(places, len(batch)))
                    )
                    writer.write_table(pa.Table.from_batches([batch]).take(own))
                    start += len(batch)
        return target

    def last_of_each_key(self, file: Path, cursor_order: str = "", cursor: str = "") -> Path:
        order = f"{cursor_order} desc nulls last, " if cursor_order else ""
        rank = f"row_number() over (partition by key order by {order}position desc)"
        return self.only(file, f"select position from {self.rows(file, cursor)} qualify {rank} = 1")

    def joined(self, *paths: Path) -> Path:
        """All in one file, with the types that a table would get. It is refused as that table would refuse."""
        if not paths[1:]:
            return paths[0]
        files = list(map(FileColumns, paths))
        types = common_types("", files)
        digests = names.DIGESTS if any(file.digests for file in files) else []
        types |= dict.fromkeys(digests, schema.INTEGER)
        given = {c: name for file in reversed(files) for c, name in file.given_names.items()}
        stored = pa.schema((given.get(c, c), arrow_type(kind)) for c, kind in types.items())
        with pq.ParquetWriter(target := self.new_file(), stored) as writer:
            waiting: list[pa.RecordBatch] = []  # so that small files do not make small row groups
            for file in files:
                own = [*file.types, *file.digests]
                for arrays in file.batches(own) if own else ():
                    found, size = dict(zip(own, arrays, strict=True)), len(arrays[0])
                    whole = [
                        _widened(found[column], field.type)
                        if column in found and found[column].null_count < size
                        else pa.nulls(size, field.type)
                        for column, field in zip(types, stored, strict=True)
                    ]
                    waiting.append(pa.record_batch(whole, schema=stored))
                    if sum(each.nbytes for each in waiting) > BATCH_BYTES:
                        writer.write_table(pa.Table.from_batches(waiting, stored))
                        waiting.clear()
            if waiting:
                writer.write_table(pa.Table.from_batches(waiting, stored))
        return target

    def with_no_tombstones(self, file: Path) -> Path:
        """It gains the column for them, which staging reads."""
        source = open_parquet(file)
        if DELETED in FileColumns(file).types or not FileColumns(file).types:
            return file
        fields = source.schema_arrow.append(pa.field(DELETED, pa.bool_()))
        with pq.ParquetWriter(target := self.new_file(), fields) as writer:
            for batch in source.iter_batches(batch_rows(source)):
                writer.write_batch(batch.append_column(DELETED, pa.nulls(len(batch), pa.bool_())))
        return target

    def as_deleted(self, file: Path) -> Path:
        """Of each row, only its key, and the flag that it is gone."""
        columns, fields = FileColumns(file), open_parquet(file).schema_arrow
        order, staying = [*columns.types, *columns.digests], [*self.key, *columns.digests[:1]]
        if DELETED not in order:
            order.insert(place := len(columns.types), DELETED)
            fields = fields.insert(place, pa.field(DELETED, pa.bool_()))
        with pq.ParquetWriter(target := self.new_file(), fields) as writer:
            for arrays in columns.batches(staying):
                size = len(arrays[0])
                kept = {**dict(zip(staying, arrays, strict=True)), DELETED: pa.repeat(True, size)}
                pairs = zip(order, fields, strict=True)
                whole = [kept.get(column, pa.nulls(size, field.type)) for column, field in pairs]
                writer.write_batch(pa.record_batch(whole, schema=fields))
        return target


def read(file: Path) -> str:
    return f"read_parquet({literal(glob.escape(str(file)))}, hive_partitioning = false)"


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def _as_text(column: str, kind: schema.Type) -> str:
    if kind == schema.DOUBLE or (kind.kind == "decimal" and kind.scale):
        return rf"regexp_replace({column}::varchar, '(\.\d*[1-9])0+$|\.0+$', '\1')"
    return f"{column}::timestamp::varchar" if kind == schema.DATE else f"{column}::varchar"


def _widened(values: pa.Array, kind: pa.DataType) -> pa.Array:
    # Arrow asks for room for any integer, though these values are known to fit.
    is_to_decimal = pa.types.is_decimal(kind) and values.type != kind
    return (values.cast(pa.decimal256(76, kind.scale)) if is_to_decimal else values).cast(kind)
