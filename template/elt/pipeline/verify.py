"""Compares what the warehouse holds with a source, value by value. It trusts no digest, and changes nothing."""

import json
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from elt import lake, readers, warehouse
from elt.errors import Refused
from elt.lake import candidate
from elt.lake.row_sets import NO_DIGESTS, RowSets
from elt.project import paths
from elt.readers.columns import FileColumns, arrow_type
from elt.tables import names, schema
from elt.tables.names import DELETED
from elt.warehouse import merging, together
from elt.warehouse.dialect import Dialect
from elt.warehouse.replay import as_repair

MOST_KEYS = 100
BATCH_ROWS = 20_000


@dataclass
class Verdict:
    table: str
    key: list[str]
    shard: str = ""
    rows: int = 0  # in the source
    counts: dict[str, int] = field(
        default_factory=dict
    )  # of rows that are missing, extra or changed
    keys: dict[str, list[list[Any]]] = field(default_factory=dict)  # of the first of each

    @property
    def is_equal(self) -> bool:
        return not any(self.counts.values())


def compare(
    table: str,
    data: Iterable[Any],
    key: Sequence[str],
    options: readers.Options,
    *,
    deletes: bool = True,
    may_repeat: bool = False,
    unlisted: pa.Table = NO_DIGESTS,
    shard: str = "",
) -> Verdict:
    """`data` are the source's rows, in any number of parts. With no key, the whole row is the key.

    `unlisted` has digests of the keys that the source has, and leaves out of `data`.
    """
    table, key = (
        names.table_name(table),
        [options.stored_name(column) for column in key[bool(shard) :]],
    )
    merging.upgrade(warehouse.connect(), table)
    with warehouse.opened(table) as held:
        if not held:
            raise Refused(f"raw.{table} has not been loaded. Run its DAG.")
        types, dialect = held.types, held.dialect
    with paths.private_scratch() as folder, RowSets.open(folder, key) as sets:
        files = []
        for number, part in enumerate(data):
            (own := folder / str(number)).mkdir()
            path = (
                part if isinstance(part, Path) else readers.data_to_parquet(part, own, options).path
            )
            files.append(
                FileColumns(
                    sets.last_of_each_key(path) if may_repeat and FileColumns(path).rows else path
                )
            )
        wanted = {c: kind for file in files for c, kind in file.types.items() if c != DELETED}
        columns = {c: types.get(dialect.column(c), schema.TEXT) for c in wanted or key}
        # A type that someone has given a column by hand is read as text.
        columns = {c: schema.parse_type(str(kind)) or schema.TEXT for c, kind in columns.items()}
        sets.key = key = key or list(columns)
        theirs = _written(sets.new_file(), columns, (r for f in files for r in _arrays(f, columns)))
        query = _selecting(table, columns, types, dialect)
        query += f" where {dialect.quote(names.SHARD)} = {dialect.literal(shard)}" if shard else ""
        with warehouse.connect().query(query) as (_, rows):
            batches = iter(lambda: list(islice(rows, BATCH_ROWS)), [])
            ours = _written(sets.new_file(), columns, (list(zip(*b, strict=True)) for b in batches))
        verdict = Verdict(table, key, shard, FileColumns(theirs).rows)
        sets.db.register("unlisted", unlisted)
        sets.db.execute(
            f"""create table surplus as select key, fingerprint, sum(side) as number from (
                select key, fingerprint, 1 as side from {sets.rows(theirs)}
                union all select key, fingerprint, -1 from {sets.rows(ours)}
            ) group by all having number <> 0;
            create table differing as select key, max(abs(number)) as number, case
                when min(number) > 0 then 'missing' when max(number) < 0 then 'extra' else 'changed' end as kind
            from surplus group by key having kind <> 'extra' or md5(key) not in (from unlisted)"""
        )
        for kind, file in {"missing": theirs, "changed": theirs, "extra": ours}.items():
            found = f"from differing where kind = '{kind}' and {deletes or kind != 'extra'}"
            ((verdict.counts[kind],),) = sets.db.execute(
                f"select coalesce(sum(number), 0) {found}"
            ).fetchall()
            first = f"select min(position) as position from {sets.rows(file)} semi join ({found}) using (key) group by key order by 1 limit {MOST_KEYS}"
            shown = pq.read_table(sets.only(file, first), columns=key).to_pylist()
            verdict.keys[kind] = [list(row.values()) for row in shown]
        return verdict


def live_keys(table: str, key: Sequence[str]) -> list[Sequence[Any]]:
    with warehouse.opened(table) as held:
        if not held:
            return []
        query = _selecting(table, key, held.types, held.dialect)
    with warehouse.connect().query(query) as (_, rows):
        return list(rows)


def load_from_the_lake(table: str) -> None:
    """Undoes all that has been done to a raw table by hand."""
    target, entries = warehouse.connect(), warehouse.entries(table)
    with ExitStack() as opened:
        found = (opened.enter_context(candidate.last_accepted(ref)) for ref in lake.contents(table))
        files = [each for each in found if each]
        for each in files:
            as_repair(each, entries.get(each.ref.partition))
        types = together.types_for(table, files)
        together.replace_partitions(
            target, table, together.as_loaded(files, entries), (), types, None
        )
    with target.write(table) as session, session.transaction():
        column, dialect = session.dialect.partition_column, session.dialect
        known = ", ".join(dialect.literal(each.ref.partition) for each in files) or "''"
        session.execute(
            f"delete from {dialect.raw(table)} where {column} is null or {column} not in ({known})"
        )


def _selecting(table: str, columns: Iterable[str], types: Container[str], dialect: Dialect) -> str:
    stored = map(dialect.column, columns)
    values = (dialect.quote(column) if column in types else "null" for column in stored)
    listed = ", ".join(f"{value} as c{number}" for number, value in enumerate(values))
    return f"select {listed} from {dialect.rows_of(table)}"


def _arrays(file: FileColumns, columns: dict[str, schema.Type]) -> Iterator[list[Any]]:
    own = [column for column in columns if column in file.types]
    for arrays in file.batches(own) if own else ():
        found = dict(zip(own, arrays, strict=True))
        yield [found.get(column, pa.nulls(len(arrays[0]))) for column in columns]


def _written(
    target: Path, columns: dict[str, schema.Type], batches: Iterable[Sequence[Any]]
) -> Path:
    """Both sides as text that is the same for equal values."""
    fields = pa.schema(dict.fromkeys(columns, pa.string()))
    with pq.ParquetWriter(target, fields) as writer:
        for batch in batches:
            writer.write_batch(
                pa.record_batch(list(map(_as_text, batch, columns.values())), fields)
            )
    return target


def _as_text(values: Any, kind: schema.Type) -> pa.Array:
    is_arrow = isinstance(values, pa.Array)
    if kind in (schema.JSON, schema.BINARY):
        spell = _json if kind == schema.JSON else lambda value: bytes(value).hex()
        plain = values.to_pylist() if is_arrow else values
        return pa.array([None if each is None else spell(each) for each in plain], pa.string())
    values = values if is_arrow else pa.array(values)
    with suppress(pa.ArrowException):  # or it is a value that the table could not hold
        is_decimal = kind.kind == "decimal"
        values = values.cast(pa.decimal256(76, kind.scale) if is_decimal else arrow_type(kind))
    return values.cast(pa.string())


def _json(value: Any) -> str | None:
    """Warehouses keep neither its spaces nor the order of its keys, and some drivers parse it."""
    with suppress(ValueError):
        while isinstance(value, str):
            value = json.loads(value)
    plain = json.loads(json.dumps(value), parse_int=float)
    return None if value is None else json.dumps(plain, sort_keys=True)
