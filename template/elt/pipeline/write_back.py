"""Fills a lake that was lost, or restored to an earlier day, from the warehouse's raw tables."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path

from elt import lake, warehouse
from elt.lake import layout, state, versions
from elt.lake.records import Note, one_step
from elt.project import paths
from elt.readers.columns import FileColumns
from elt.tables import names, partitions, schema
from elt.tables.checkpoint import Checkpoint, file_id
from elt.warehouse import unloading, validity
from elt.warehouse.ledger import Entry, LedgerWriter
from elt.wording import counted, in_shard


def write_back() -> Iterator[str]:
    """Whatever the warehouse has and the lake lacks. It gives a line for each part."""
    for table, entries in sorted(warehouse.all_entries().items()):
        with paths.table_lock(table), one_step("load"):
            for shard, own in groupby(sorted(entries), partitions.shard_of):
                yield from _of_shard(table, shard, {name: entries[name] for name in own})


def _of_shard(table: str, shard: str, entries: Mapping[str, Entry]) -> Iterator[str]:
    records = {
        ref.partition: each
        for ref, each in versions.records(table).items()
        if partitions.shard_of(ref.partition) == shard
    }
    in_lake = {ref.partition for ref in lake.contents(table)}

    def is_behind(entry: Entry) -> bool:
        record = records.get(entry.partition)
        if not (record and record.newest and (record.newest.file or entry.partition in in_lake)):
            return entry.partition not in in_lake
        held = [each for each in (record.current, record.offered) if each]
        is_older = (
            max(each.note.read_at if each.note else each.read_at for each in held) < entry.loaded_at
        )
        return is_older and not {"", entry.checksum} & {each.checksum for each in held}

    if not (behind := list(filter(is_behind, entries.values()))):
        return
    is_synced = all(map(partitions.is_numbered, entries))
    if key := next((each.key for each in entries.values() if each.key), []):
        rows = _as_one_file(table, shard, key, entries, {*entries, *records})
    else:
        rows = sum(
            _partition(entry, is_synced=is_synced)
            for entry in sorted(behind, key=lambda each: each.loaded_at)
        )
        if is_synced:
            last = warehouse.entries(table)[max(entries)]
            _follows_a_source(table, shard, [], file_id(last.partition, last.checksum))
    yield f"raw.{in_shard(table, shard)}: {counted(rows, 'row')} written back to the lake"


def _partition(entry: Entry, *, is_synced: bool) -> int:
    """The warehouse keeps its rows, and its ledger learns the new file."""
    target = warehouse.connect()
    with paths.private_scratch() as folder:
        file = _rows(
            entry.table,
            f"{target.dialect.partition_column} = {target.dialect.literal(entry.partition)}",
            folder,
            {},
        )
        ref = layout.describe(layout.place(entry.table, entry.partition), file)
        note = Note(
            entry.read_at,
            entry.source or "",
            force=True,
            is_repair=True,
            is_sync=is_synced,
            key=[] if is_synced else None,
        )
        versions.accept(ref, versions.write(ref, file, note))
        state.change(entry.table, lambda known: known.add_types(FileColumns(file).types))
    with target.write(entry.table, entry.partition) as session:
        LedgerWriter(session).record_read(ref, entry.read_at)
    return ref.rows


def _as_one_file(
    table: str, shard: str, key: list[str], entries: Mapping[str, Entry], taken: set[str]
) -> int:
    """A merged table has only its current rows, so they start a new log."""
    dialect, last = (
        warehouse.connect().dialect,
        max(entries.values(), key=lambda each: each.loaded_at),
    )
    where = f"{dialect.quote(names.SHARD)} = {dialect.literal(shard)}" if shard else "true"
    empty = {names.DELETED: schema.BOOLEAN} | (
        {names.VALID_TO: schema.TIMESTAMPTZ} if key == validity.KEY else {}
    )
    number = max(partitions.number_of(name) for name in taken if partitions.is_numbered(name)) + 1
    with paths.private_scratch() as folder:
        ref = layout.describe(
            layout.place(table, partitions.numbered(number, shard)),
            file := _rows(table, where, folder, empty),
        )
        _follows_a_source(table, shard, key, file_id(ref.partition, ref.checksum))
        versions.write(
            ref,
            file,
            Note(
                last.read_at,
                last.source or "",
                force=True,
                is_repair=True,
                is_sync=True,
                key=key,
                replaces_table=True,
            ),
        )
    for name in taken - entries.keys():
        versions.remove(layout.place(table, name))
    warehouse.load(ref)
    return ref.rows


def _follows_a_source(table: str, shard: str, key: list[str], file: str) -> None:
    """With no position, its next run compares it with its source."""
    state.update(table, shard, checkpoints={file: Checkpoint(key)}, proven_at=None)
    if shard:
        state.change(table, lambda known: known.shards.update({shard: key}))
    if key == validity.KEY:
        state.update(table, history_of=table.removesuffix("__history"))


def _rows(table: str, where: str, folder: Path, empty: Mapping[str, schema.Type]) -> Path:
    """The columns in `empty` get no values."""
    dialect = (target := warehouse.connect()).dialect
    with warehouse.opened(table) as held:
        assert held
        # A type that someone has given a column by hand is kept as text.
        types = {
            c: schema.parse_type(str(kind)) or schema.TEXT for c, kind in held.types.items()
        } | dict(empty)
        values = {
            c: f"cast(null as {dialect.sql_type(kind)})"
            if c in empty
            else dialect.as_text(dialect.quote(c), kind)
            if kind == schema.JSON or kind != held.types[c]
            else dialect.quote(c)
            for c, kind in types.items()
        }
    order = f" order by {dialect.row_number_column}" if dialect.row_number_column else ""
    rows = f"{dialect.rows_of(table)} where {where}{order}"
    return unloading.to_parquet(
        target, values, rows, folder, {c: str(kind) for c, kind in types.items()}
    )
