"""How a raw table forgets: its files in the lake are rewritten, and it follows them. No source is read."""

import re
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from elt import lake, readers
from elt.lake import candidate, state, versions
from elt.lake.forgetting import remove_strays
from elt.lake.forgetting import rewrite as rewrite_partition
from elt.lake.records import Version
from elt.project import paths
from elt.readers.columns import FileColumns
from elt.tables import schema
from elt.warehouse import current, earlier_loads, together
from elt.warehouse.replay import as_repair

if TYPE_CHECKING:
    from elt.readers.erasure import Rule

_HASH = re.compile("[0-9a-f]{64}")


def forget(table: str, rules: "Sequence[Rule]") -> None:
    from elt.readers import erasure  # a load, which imports this module, is spared it

    with paths.table_lock(table):
        rewrite(table, lambda file, _: erasure.without(file, rules))
    remove_strays(table, lambda file: any(erasure.matching(file, rules)))


def rewrite(
    table: str,
    convert: Callable[[Path, Version], Path],
    private: Collection[str] = (),
    types: Mapping[str, schema.Type] = {},
) -> None:
    """After a kill it can be run again: the ledger shows which partitions are behind the lake."""
    merged = {each.checksum for each in current.entries(table).values() if each.key}
    with paths.private_scratch() as folder:

        def keeping_the_old(file: Path, version: Version) -> Path:
            """So that only the keys which differ need be merged again."""
            if (new := convert(file, version)) != file and version.checksum in merged:
                shutil.copy(file, folder / version.checksum)
            return new

        for ref in sorted({*lake.contents(table), *versions.recorded(table)}, key=lambda r: r.path):
            rewrite_partition(ref, keeping_the_old, private)
        _follow_the_lake(table, types, {file.name: file for file in folder.iterdir()})


def _follow_the_lake(
    table: str, types: Mapping[str, schema.Type], earlier: Mapping[str, Path]
) -> None:
    entries, records = current.entries(table), versions.records(table)
    with current.opened(table) as held:
        types = {
            c: kind
            for c, kind in types.items()
            if held and held.types.get(held.dialect.column(c), kind) != kind
        }
    behind = [
        ref
        for ref, record in records.items()
        if (entry := entries.get(ref.partition)) and record.newest
        if entry.checksum
        not in [each.checksum for each in (record.current, record.offered) if each]
    ]
    with ExitStack() as opened:
        files = []
        for ref in [r for r in lake.contents(table) if r.partition in entries] if types else behind:
            found = opened.enter_context(candidate.last_accepted(ref)) or opened.enter_context(
                candidate.newest(ref)
            )
            as_repair(found, entries[ref.partition])
            files.append(found)
        if not files:
            return

        for each in files:
            state.carry_checkpoint(each.ref, entries[each.ref.partition].checksum)
        in_order = together.as_loaded(files, entries)
        together.replace_partitions(current.connect(), table, in_order, (), types, earlier)
    earlier_loads.put_in_order(table)


def follow_private(table: str, private: Collection[str], hashed: Collection[str]) -> None:
    """Before a load whose DAG has named more private columns than the last one's."""
    if not (new := set(private) - state.read(table).private) or not current.entries(table):
        return
    current.check_lake()

    def convert(file: Path, version: Version) -> Path:
        columns = FileColumns(file)
        plain = [
            c
            for c in new - {*version.private}
            if {c, c.partition(".")[0]} & columns.types.keys()
            and not (c in hashed and _is_hashed(columns, c))
        ]
        if not plain:
            return file
        emptied = (columns.types.keys() & plain) - {*hashed}
        state.change(table, lambda known: known.emptied.update(emptied))
        state.change(table, lambda known: known.uncleaned.update(plain))
        options = readers.Options(
            format="parquet",
            drop_columns=[c for c in plain if c not in hashed],
            hash_columns=[c for c in plain if c in hashed],
        )
        return readers.file_to_parquet(file, options).path

    rewrite(table, convert, new, dict.fromkeys(new & {*hashed}, schema.TEXT))
    state.change(table, lambda known: known.set_hashed(dict.fromkeys(new & {*hashed}, True)))


def _is_hashed(file: FileColumns, name: str) -> bool:
    """A file of version 0.2 does not say so, nor one that the warehouse has given back."""
    from elt.readers.erasure import texts_at

    column, *path = [name] if name in file.types else name.split(".")
    values = (v for (batch,) in file.batches([column]) for v in batch.drop_null().to_pylist())
    if not path:
        return file.types[column] == schema.TEXT and all(map(_HASH.fullmatch, values))
    # A file that lacks the field is rewritten too, since hashing changes how all its JSON is spelled.
    texts = (text for value in values for text in texts_at(str(value), path))
    return all(map(_HASH.fullmatch, chain([next(texts, "")], texts)))
