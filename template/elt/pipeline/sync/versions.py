"""The files of a table's history.

A source gives rows as the table has them, with `_elt_deleted` in those that end a version. Its log
adds `_valid_from` to each. The history stores them with the other columns of `names.OF_HISTORY`.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from elt.lake.row_sets import RowSets
from elt.lake.state import Gap
from elt.readers.columns import FileColumns, batch_rows, open_parquet
from elt.tables import names
from elt.tables.names import DELETED, ENDS, GAP, ROW_KEY, SHARD, VALID_FROM, VALID_TO, VERSION

TIME = pa.timestamp("us", "UTC")
OWN = pa.schema(
    {
        VALID_FROM: TIME,
        VALID_TO: TIME,
        ROW_KEY: pa.string(),
        VERSION: pa.int64(),
        ENDS: pa.bool_(),
        GAP: pa.string(),
        DELETED: pa.bool_(),
    }
)
DIGEST_OF_KEY = "left(md5(key), 24)"  # over `RowSets.rows`
# By the number of a logged row: that of the row whose key had them before, and the columns whose values it lacks.
Lacking = dict[int, tuple[int, list[str]]]


class Numbered:
    """Writes versions, and numbers them in that order. `sets` has the table's own key."""

    def __init__(self, sets: RowSets, first: int) -> None:
        self.sets, self.next, self.files = sets, first, list[Path]()

    def add(self, file: Path, at: datetime, *, ends: bool = False) -> None:
        """Rows that do not say when they began get `at`. With `ends`, each ends its key's version."""
        found = FileColumns(file)
        data = [c for c in found.types if c not in OWN.names and (c in self.sets.key or not ends)]
        given = [c for c in ((ROW_KEY,) if ends else (VALID_FROM, DELETED)) if c in found.types]
        fields = open_parquet(file).schema_arrow
        stored = pa.schema([*(fields.field(found.given_names[c]) for c in data), *OWN])
        start = 0
        with pq.ParquetWriter(target := self.sets.new_file(), stored) as writer:
            for arrays in found.batches([*data, *given]):
                size, has = len(arrays[0]), dict(zip(given, arrays[len(data) :], strict=True))
                own = {
                    VALID_FROM: has.get(VALID_FROM, pa.repeat(pa.scalar(at, TIME), size)),
                    ROW_KEY: has[ROW_KEY] if ends else self._keys(file, start, size),
                    VERSION: pa.arange(self.next, self.next + size),
                    ENDS: pa.repeat(True, size) if ends else has.get(DELETED, pa.nulls(size)),
                }
                added = [own.get(each.name, pa.nulls(size)).cast(each.type) for each in OWN]
                writer.write_batch(pa.record_batch([*arrays[: len(data)], *added], schema=stored))
                start, self.next = start + size, self.next + size
        self.files.append(target)

    def add_gap(self, gap: Gap, shard: str) -> None:
        """As a row that begins and ends, so that its `_valid_to` is worked out as any other."""
        key = names.digest(repr([shard, gap]), 24)
        rows = [
            {VALID_FROM: at, ROW_KEY: key, VERSION: self.next + n, ENDS: True, GAP: why}
            for n, (at, why) in enumerate([(gap.start, gap.why), (gap.end, None)])
        ]
        table = pa.Table.from_pylist(rows, OWN)
        table = table.add_column(0, SHARD, [[shard] * 2]) if shard else table
        pq.write_table(table, target := self.sets.new_file())
        self.files.append(target)
        self.next += 2

    def _keys(self, file: Path, start: int, size: int) -> pa.Array:
        rows = self.sets.rows(file, where=f"file_row_number between {start} and {start + size - 1}")
        query = f"select {DIGEST_OF_KEY} from {rows} order by position"
        return pa.table(self.sets.db.sql(query)).column(0).combine_chunks()


def latest(sets: RowSets, files: dict[int, Path], compared: Collection[str] = ()) -> str:
    """SQL for each row's current version, among a history's files by their numbers."""
    every = " union all ".join(
        f"select {number} as part, position, fingerprint, {ROW_KEY}, {VERSION}, {ENDS} "
        f"from {sets.rows(file, compared=compared, also=[ROW_KEY, VERSION, ENDS])}"
        for number, file in files.items()
    )
    rank = f"row_number() over (partition by {ROW_KEY} order by {VERSION} desc)"
    return f"select * from (from ({every}) qualify {rank} = 1) where {ENDS} is null"


def committed(
    sets: RowSets,
    files: list[Path],
    lacking: Lacking,
    earlier: Callable[[], dict[int, Path]],
    *,
    deletes: bool,
) -> list[Path]:
    """Of the rows that a log has, each key's last in each transaction, and with all their values."""
    if not files:
        return []
    file = sets.joined(*files)
    file = _filled(sets, file, lacking, earlier()) if lacking else file
    rank = f"row_number() over (partition by key, {VALID_FROM} order by {VERSION} desc)"
    return [
        sets.only(
            file,
            f"select position from {sets.rows(file, also=[VALID_FROM, VERSION])} qualify {rank} = 1 and ({deletes} or not is_deleted)",
        )
    ]


def unlike(sets: RowSets, logged: list[Path], read: list[Path], columns: Collection[str]) -> int:
    """How many keys have a last logged version that is not the row which was then read from their table."""
    if not (logged and read):
        return 0
    sides = [
        " union all ".join(
            f"select key, position, if(is_deleted, '', fingerprint) as state from {sets.rows(f, compared=columns)}"
            for f in files
        )
        for files in (logged, read)
    ]
    last = f"select key, arg_max(state, position) as state from ({sides[0]}) group by key"
    return sets.count(
        f"from ({last}) as logged join ({sides[1]}) as reread using (key) where logged.state <> reread.state"
    )


def _filled(sets: RowSets, file: Path, lacking: Lacking, earlier: dict[int, Path]) -> Path:
    """A row whose earlier version was erased is left out too."""
    columns = sorted({column for _, some in lacking.values() for column in some})
    numbers = ", ".join(
        str(n) for number, (follows, _) in lacking.items() for n in (number, follows)
    )
    sets.db.execute(
        f"""create or replace table written as select position, {VERSION} as number, {DIGEST_OF_KEY} as {ROW_KEY}
        from {sets.rows(file, also=[VERSION])};
        create or replace table concerned as from written semi join (from written where number in ({numbers})) using ({ROW_KEY})"""
    )
    last: dict[Any, dict[str, Any]] = {}  # by key
    for part, stored in earlier.items():
        picked = f"from ({latest(sets, earlier)}) semi join concerned using ({ROW_KEY}) where part = {part}"
        last |= {
            row[ROW_KEY]: row for row in _values(sets.only(stored, picked), [ROW_KEY, *columns])
        }
    keys = dict(sets.db.execute(f"select number, {ROW_KEY} from concerned").fetchall())
    found: dict[int, dict[str, Any]] = {}
    for row in _values(sets.only(file, "from concerned"), [VERSION, DELETED, *columns]):
        if (number := row[VERSION]) in lacking:
            follows, some = lacking[number]
            if (before := last.get(keys.get(follows))) is None:
                continue
            found[number] = {column: before.get(column) for column in some}
            row.update(found[number])
        if not row[DELETED]:
            last[keys[number]] = row
    source, given = open_parquet(file), FileColumns(file).given_names
    with pq.ParquetWriter(target := sets.new_file(), source.schema_arrow) as writer:
        for batch in map(pa.table, source.iter_batches(batch_rows(source))):
            own = batch[VERSION].to_pylist()
            for column in columns:
                field, plain = batch.field(given[column]), batch[given[column]].to_pylist()
                values = [
                    found.get(number, {}).get(column, value)
                    for number, value in zip(own, plain, strict=True)
                ]
                batch = batch.set_column(
                    batch.column_names.index(field.name), field, pa.array(values, field.type)
                )
            writer.write_table(
                batch.filter(pa.array([n in found or n not in lacking for n in own]))
            )
    return target


def _values(file: Path, columns: Sequence[str]) -> Iterator[dict[str, Any]]:
    found = FileColumns(file)
    own = [column for column in columns if column in found.types]
    for arrays in found.batches(own):
        yield from pa.record_batch(arrays, own).to_pylist()


def with_keys_of(sets: RowSets, file: Path, key: Sequence[str]) -> Path:
    """With the digests made again from the key's columns as they are now. The file itself, if none differs."""
    if not ({*key} <= FileColumns(file).types.keys() and FileColumns(file).rows):
        return file
    rows = sets.rows(file, cursor=key[-1], also=[ROW_KEY])
    source, target = open_parquet(file), file.with_name("keyed.parquet")
    is_gap = "cursor is null"  # such a row has no key
    made = f"select if({is_gap}, {ROW_KEY}, {DIGEST_OF_KEY}) as made, {ROW_KEY} from {rows} order by position"
    if not sets.count(f"from ({made}) where made <> {ROW_KEY}"):
        return file
    keys, start = pa.table(sets.db.sql(made)).column(0), 0
    with pq.ParquetWriter(target, source.schema_arrow) as writer:
        for batch in map(pa.table, source.iter_batches()):
            place = batch.column_names.index(ROW_KEY)
            writer.write_table(batch.set_column(place, ROW_KEY, keys.slice(start, len(batch))))
            start += len(batch)
    return target
