"""Keeps the partitions that are loaded already in line with a DAG whose options have changed."""

from collections.abc import Callable, Collection, Mapping
from itertools import groupby
from pathlib import Path

from elt import readers
from elt.errors import Refused
from elt.lake import candidate, layout, state, versions
from elt.lake.records import Note
from elt.readers.columns import FileColumns
from elt.ref import Loaded, Ref
from elt.tables import file_names, partitions, schema
from elt.warehouse import commit, current
from elt.warehouse.ledger import Entry
from elt.warehouse.replay import as_repair
from elt.wording import some_of

HASH_LENGTH = 64


def follow_options(found: candidate.Candidate) -> dict[str, bool]:
    """Before the file is loaded. Returns the columns that will be hashed, or no longer."""
    table, note, hashed = found.ref.table, found.note, {}
    if note.hashed is not None:
        columns = FileColumns(found.file).types
        replaced = current.entries(table) if note.replaces_table else [found.ref.partition]
        hashed = check_hashes(table, state.read(table).hashed, note.hashed, columns, replaced)
    if note.options.get("renamed"):
        current.check_lake()
        follow_renames(table, note.options["renamed"])
    return hashed


def check_hashes(
    table: str,
    before: Collection[str],
    hashed: Collection[str],
    columns: Collection[str],
    replaced: Collection[str],
) -> dict[str, bool]:
    """Refuses to leave a column half hashed. Returns what to remember once the load has committed."""
    changed = {c: c in hashed for c in columns if (c in hashed) != (c in before)}
    for column in list(changed):
        unlike = [name for name in _unlike(table, column, column in hashed) if name not in replaced]
        notes = {name: _waiting(layout.place(table, name)) for name in unlike}
        # One whose next file waits in the lake is about to follow.
        if staying := [
            name
            for name, note in notes.items()
            if not note or (column in (note.hashed or ())) != (column in hashed)
        ]:
            raise Refused(
                f"raw.{table} holds {column!r} {'unhashed' if column in hashed else 'hashed'} in "
                f"{some_of(staying, 200)}, so the column would be half hashed, and joins would miss. "
                "Read all of it again: run its DAG with --full. Drop any partition whose source is gone."
            )
        if unlike:
            del changed[column]
    return changed


def follow_renames(table: str, renamed: Mapping[str, str]) -> None:
    """A partition that was loaded under a column's new name is given the old one."""
    options = readers.Options(renamed=renamed)
    split: set[str] = set()
    with current.opened(table) as held:
        for pair in options.old_names.items():
            if held and (new := held.dialect.column(pair[0])) in held.types:
                condition = f"{held.dialect.quote(new)} is not null"
                if (old := held.dialect.column(pair[1])) in held.types:
                    condition += f" and {held.dialect.quote(old)} is null"
                split.update(held.partitions_where(condition))
    entries = current.entries(table) if split else {}
    for ref in (layout.place(table, name) for name in sorted(split)):
        if not (note := _waiting(ref)) or note.is_repair:
            load_again(
                ref,
                entries[ref.partition],
                lambda old: readers.file_to_parquet(old.file, options).path,
            )


def put_in_order(table: str) -> None:
    """Staging takes a key's row from the last load. So files are loaded again until that is the newest."""
    if not (times := state.read(table).modified):
        return
    entries = current.entries(table)
    for _, group in groupby(sorted(entries.keys() & times.keys(), key=_date), _date):
        last, is_behind = None, False
        for name in file_names.by_age({name: times[name] for name in group}):
            entry = entries[name]
            is_behind = is_behind or (last is not None and entry.loaded_at <= last)
            last = entry.loaded_at
            if is_behind:
                load_again(layout.place(table, name), entry)


def oldest_first(refs: list[Ref]) -> list[Ref]:
    """For a table whose newest file wins. It notes their times, for `put_in_order`."""
    table, notes = refs[0].table, {ref.partition: _waiting(ref) for ref in refs}
    times = {name: note.modified for name, note in notes.items() if note and note.modified}
    state.change(table, lambda known: known.modified.update(times))
    ages = {name: rank for rank, name in enumerate(file_names.by_age(times))}
    dates = {day: rank for rank, day in enumerate(dict.fromkeys(map(_date, notes)))}
    return sorted(refs, key=lambda ref: (dates[_date(ref.partition)], ages.get(ref.partition, 0)))


def _waiting(ref: Ref) -> Note | None:
    version = versions.read(ref).offered
    return version.note if version else None


def _date(partition: str) -> str:
    return partition.partition("/")[0] if partitions.period_in(partition) else ""


def _unlike(table: str, column: str, is_hashed: bool) -> list[str]:
    """The partitions whose values are plain though they should be hashed, or the reverse."""
    with current.opened(table) as held:
        if not (held and (kind := held.types.get(held.dialect.column(column)))):
            return []
        name = held.dialect.quote(held.dialect.column(column))
        if kind != schema.TEXT:
            return held.partitions_where(f"{name} is not null") if is_hashed else []
        return held.partitions_where(f"length({name}) {'<>' if is_hashed else '='} {HASH_LENGTH}")


def load_again(
    ref: Ref, entry: Entry | None, convert: Callable[[candidate.Candidate], Path] | None = None
) -> Loaded | None:
    """A partition's own data, as it is or converted."""
    with candidate.last_accepted(ref) as old:
        if not old:
            return None
        as_repair(old, entry)
        if convert:
            old.ref = layout.describe(ref, file := convert(old))
            old.file, old.version = file, versions.write(old.ref, file, old.note)
        return commit.commit(old, keep_refused=False, prepare=lambda: follow_options(old))
