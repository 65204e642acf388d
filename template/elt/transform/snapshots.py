"""Saves each snapshot to the lake, and brings it back to a warehouse that lacks it.

`snapshots/<name>/` has Parquet files, and a record that lists them in order. The first has all rows.
Each later one has those that began or ended since, and their rows take the place of earlier ones.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec import Struct

from elt import readers
from elt.errors import Refused
from elt.lake import documents, layout, storage
from elt.lake.records import new_name
from elt.project import paths, settings
from elt.readers.columns import FileColumns, open_parquet
from elt.ref import Ref
from elt.tables import schema
from elt.warehouse import together
from elt.warehouse.contract import Warehouse

MOST_FILES = 100
LOADERS_OWN = (
    "_partition",
    "_elt_partition",
    "_loaded_at",
)  # `snapshots.sql` gives these their names back


class Saved(Struct, omit_defaults=True):
    relation: str = ""  # with no prefix
    row_id: str = ""  # the name of dbt_scd_id
    node: dict[str, Any] = {}  # what it read, for an erase after its definition has gone
    files: list[str] = []
    rows: int = 0
    ended: int = 0
    until: str = ""  # the latest time at which a row began or ended
    columns: list[str] = []
    replaced: dict[str, datetime] = {}  # files of an earlier history, kept as the lake's others are


def save(target: Warehouse, name: str, node: dict[str, Any]) -> None:
    """The node's `snapshot` has its `relation`, its `table` as SQL, and dbt's own columns: `id`, `began` and `ended`."""
    snapshot = node["snapshot"]
    folder, table = layout.snapshot_folder(name), f"{snapshot['table']} as _elt_rows"
    began, ended = snapshot["began"], snapshot["ended"]
    saved = documents.read(folder, Saved)
    until = target.dialect.literal(saved.until)
    counts = f"count(case when {began} <= {until} then 1 end), count(case when {ended} <= {until} then 1 end)"
    counts = counts if saved.until else "0, 0"
    with target.query(f"select * from {table} limit 0") as (columns, _):
        pass
    with target.query(
        f"select count(*), count({ended}), max({began}), max({ended}), {counts} from {table}"
    ) as (_, found):
        rows, rows_ended, last_began, last_ended, *earlier = next(found)
    goes_on = earlier == [saved.rows, saved.ended] and columns == saved.columns
    if not rows or (goes_on and (rows, rows_ended) == (saved.rows, saved.ended)):
        return
    goes_on = goes_on and len(saved.files) < MOST_FILES
    new = f"where {began} > {until} or {ended} > {until}" if goes_on else ""
    file = f"{new_name()}.parquet"
    with paths.scratch() as scratch, target.query(f"select * from {table} {new}") as (_, found):
        stored = [f"{each}_" if each.lower() in LOADERS_OWN else each for each in columns]
        records = (dict(zip(stored, row, strict=True)) for row in found)
        options = readers.Options(keep_columns=stored)
        storage.put(f"{folder}/{file}", readers.data_to_parquet(records, scratch, options).path)

    def edit(record: Saved) -> None:
        if file not in record.files and not goes_on:
            record.replaced |= dict.fromkeys(record.files, datetime.now(UTC))
        record.files = [*(saved.files if goes_on else ()), file]
        record.relation, record.row_id, record.node = snapshot["relation"], snapshot["id"], node
        record.rows, record.ended, record.columns = rows, rows_ended, columns
        record.until = str(max(filter(None, [last_began, last_ended])))

    documents.change(folder, Saved, edit)


def bring_back(target: Warehouse, relations: set[tuple[str, str]]) -> None:
    """Leaves the history of a missing snapshot in `raw`, from which `snapshots.sql` makes it again."""
    for folder, saved in documents.read_all(layout.SNAPSHOTS, Saved).items():
        place, _, name = f"{settings.schema_prefix()}{saved.relation}".lower().partition(".")
        table = _history_table(saved.relation)
        if not saved.files or (place, name) in relations:
            continue
        with target.read() as session:
            count = f"select count(*) from {session.dialect.raw(table)}"
            if session.describe(table) and session.execute(count) == [(saved.rows,)]:
                continue
        with paths.scratch() as scratch:
            files = [scratch / file for file in saved.files]
            for file in files:
                if not storage.get(f"{folder}/{file.name}", file):
                    raise Refused(
                        f"The lake lacks {folder}/{file.name}, a part of the history of {saved.relation}. "
                        f"Restore it. Or delete {folder}, and the snapshot starts anew."
                    )
            options = readers.Options(keep_columns=list(FileColumns(files[-1]).types))
            whole = readers.data_to_parquet(_latest(files, saved.row_id), scratch, options).path
            together.load_aside(target, layout.describe(Ref("", table, "all", 0, ""), whole), whole)


def forget_histories(
    target: Warehouse, saved: Sequence[str], relations: set[tuple[str, str]]
) -> None:
    for table in map(_history_table, saved):
        if (settings.raw_schema(), table) in relations:
            with target.write() as session:
                session.drop(table)


def clean(*, dry_run: bool) -> int:
    cutoff, removed = settings.kept_since("lake_keep_days"), 0
    for folder, saved in documents.read_all(layout.SNAPSHOTS, Saved).items():
        removed += len(old := [file for file, at in saved.replaced.items() if at < cutoff])
        if not dry_run:
            storage.remove(*(f"{folder}/{file}" for file in old))
            documents.change(folder, Saved, lambda now: [now.replaced.pop(f, 0) for f in old])
    return removed


def _history_table(relation: str) -> str:
    """As `snapshots.sql` names it."""
    return (
        f"_elt_history_{hashlib.md5(relation.lower().encode(), usedforsecurity=False).hexdigest()}"
    )


def _latest(files: list[Path], row_id: str) -> Iterator[dict[str, Any]]:
    later: set[str] = set()
    for file in reversed(files):
        types, own = FileColumns(file).types, set[str]()
        for batch in open_parquet(file).iter_batches(10_000):
            for row in batch.to_pylist():
                if (key := row[row_id]) not in later:
                    own.update([key] if file != files[0] else ())
                    yield {
                        name: schema.JsonText(v) if v is not None and kind == schema.JSON else v
                        for (name, v), kind in zip(row.items(), types.values(), strict=True)
                    }
        later |= own


def rewrite(name: str, convert: Callable[[Path], Path]) -> None:
    """Each of its files in the lake. After a change, the next build saves it anew."""
    folder = layout.snapshot_folder(name)
    for path in (each for each in storage.own_files_under(folder) if each.endswith(".parquet")):
        with paths.scratch() as scratch:
            if (
                storage.get(path, file := scratch / "saved.parquet")
                and (made := convert(file)) != file
            ):
                documents.update(folder, Saved, {"until": ""})
                storage.put(path, made)


def saved_columns(name: str) -> list[str]:
    return documents.read(layout.snapshot_folder(name), Saved).columns


def saved_nodes() -> list[dict[str, Any]]:
    return [each.node for each in documents.read_all(layout.SNAPSHOTS, Saved).values() if each.node]


def remove(relations: Sequence[str]) -> None:
    """The histories of those that are snapshots."""
    for folder, saved in documents.read_all(layout.SNAPSHOTS, Saved).items():
        if f"{settings.schema_prefix()}{saved.relation}".lower() in relations:
            storage.remove(*storage.own_files_under(f"{folder}/"))
