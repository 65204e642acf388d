"""Keeps private values and credentials out of the lake, also when the source or the DAG changes."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from elt import notices
from elt.errors import Option, Refused
from elt.lake import layout, settled, storage
from elt.project import paths
from elt.tables import names, schema

if TYPE_CHECKING:
    from elt.readers import Converted, Options
    from elt.sources.database import Rows

KEY_MARK = f"{layout.SETTLED}/hash-key.mark"


def known_columns(table: str) -> set[str]:
    """Those that the table's source has had, if it has private ones."""
    return set(storage.read_json(layout.settled_path(table, "columns")) or ())


def options_for(table: str, given: Mapping[str, Any]) -> "Options":
    """The reader options, with what the lake knows of the table."""
    from elt.readers import Options

    options = Options.of(settled.with_types(table, given), settled.read(table))
    return replace(options, stored_credentials=cache(partial(_stored_credentials, table)))


def credentials(table: str) -> tuple[list[str], list[str]]:
    """The columns named like credentials that the table holds, and those that are left out of it."""
    known = {c: facts for c, facts in settled.read(table).items() if names.is_credential(c)}
    left_out = [c for c, facts in known.items() if facts.get("credential") == ["left out"]]
    stored = [
        c for c, facts in known.items() if c not in left_out and facts.get("hashed") != ["yes"]
    ]
    return [c for c in stored if {"credential", "type"} & known[c].keys()], left_out


def _stored_credentials(table: str) -> list[str]:
    from elt.readers.columns import FileColumns

    stored, left_out = credentials(table)
    if left_out or not (times := storage.times_under(layout.table_folder(table))):
        return stored
    with paths.scratch() as scratch:  # the lake's notes may be younger than its files
        if storage.get(max(times, key=times.__getitem__), scratch / "last.parquet"):
            stored += FileColumns(scratch / "last.parquet").types
    return stored


def check_private(table: str, converted: "Converted", options: "Options") -> None:
    from elt.readers.columns import FileColumns

    columns = converted.source_columns
    _check_still_hashed(table, columns, options)
    if options.private:
        known = known_columns(table)
        new = check_names(columns, options, known)
        check_no_copy(converted, options, new)
        _check_no_namesake(converted, options, new if known else [])
        if options.hash_columns:
            _check_key()
        # One that is still empty may yet be filled with a private one's values.
        empty = {c for c in new if not FileColumns(converted.path).has_values(c)}
        if not known.issuperset(seen := set(columns) - empty):
            storage.write_json(layout.settled_path(table, "columns"), sorted(known | seen))
    named = (c for c in columns if names.is_credential(c) and c not in options.private)
    fates = {column: "left out" if options.is_withheld(column) else "stored" for column in named}
    for column, fate in fates.items():
        if fate == "left out" and options.earlier.get(column, {}).get("credential") != [fate]:
            notices.warn(left_out(table, [column]))
    settled.remember_facts(table, "credential", fates)


def left_out(table: str, columns: Collection[str]) -> str:
    return (
        f"raw.{table} leaves out what is named like a credential: {', '.join(columns)}. "
        "To store such a column, name it in `keep_columns` or `hash_columns`."
    )


def check_no_copy(converted: "Converted", options: "Options", new: Collection[str]) -> None:
    from elt.readers import private

    if copy := converted.plain and private.find_copy(converted.plain, new, options.private):
        raise may_be_private(copy[0], f"holds the same values as {copy[1]!r}")


def _check_no_namesake(converted: "Converted", options: "Options", new: Collection[str]) -> None:
    from elt.readers.columns import FileColumns

    for column in new:
        alike = [
            name for name in sorted(options.private) if f"_{name}" in f"_{column.replace(' ', '_')}"
        ]
        if alike and FileColumns(converted.path).types[column] == schema.TEXT:
            raise may_be_private(column, f"is named like {alike[0]!r}")


def for_source(table: str, source: "Rows", options: "Options") -> "Options":
    """A database is not asked for a dropped column's values, so it is asked whether another repeats them."""
    from elt.readers.private import SHORTEST_COPY

    if not options.drop_columns:
        return options
    expected = {
        *known_columns(table),
        *options.private,
        *map(options.stored_name, options.keep_columns),
    }
    has = source.names()
    new = [c for c in has if options.stored_name(c) not in expected and not options.is_dropped(c)]
    if copy := source.find_copy(new, list(filter(options.is_dropped, has)), SHORTEST_COPY):
        raise may_be_private(copy[0], f"holds the same values as {copy[1]!r}")
    hidden = set(map(options.stored_name, source.unreadable()))
    return replace(
        options,
        drop_columns=[c for c in options.drop_columns if options.stored_name(c) not in hidden],
    )


def may_be_private(column: str, why: str) -> Refused:
    return Refused(
        f"The new column {column!r} {why}, which is private. Nothing was stored. Add it to ",
        Option("drop_columns"), " or ", Option("hash_columns"), ". If it is safe to store, add it to ",
        Option("keep_columns"), ".",
    )  # fmt: skip


def _check_still_hashed(table: str, columns: Collection[str], options: "Options") -> None:
    for column in columns:
        is_hashed = options.earlier.get(column, {}).get("hashed") == ["yes"]
        if is_hashed and column not in options.private and not notices.is_full_run():
            raise Refused(
                f"raw.{table} holds {column!r} hashed, and this would store it as it is. Give the option ",
                Option("hash_columns", [column]), ". To stop hashing it, run its DAG with --full.",
            )  # fmt: skip


def check_names(
    columns: Collection[str], options: "Options", known: Collection[str] = ()
) -> list[str]:
    """A private column may be absent, but not while a new one is there that could be it.

    Returns the new columns.
    """
    expected = {*known, *options.private, *map(options.stored_name, options.keep_columns)}
    new = [
        column for column in columns if column not in expected and not options.is_withheld(column)
    ]
    unknown = [column for column in new if not options.declared(column)]
    if unknown and (absent := sorted(options.private - set(columns))):
        close = get_close_matches(absent[0], unknown, n=1, cutoff=0.8)
        raise Refused(
            f"The source has no column {absent[0]!r} to drop or hash, and may have it under another "
            f"name{f', such as {close[0]!r}' if close else ''}. Nothing was stored. Correct the name "
            "in drop_columns or hash_columns. Or if the new columns are safe to store, add them "
            f"to keep_columns: {', '.join(unknown):.200}."
        )
    return new


def _check_key() -> None:
    from elt.readers import private

    mark = names.digest(private.key().decode(), 16)
    if (stored := storage.read_json(KEY_MARK)) is None:
        storage.write_json(KEY_MARK, mark)
    elif stored != mark:
        raise Refused(
            f"{private.KEY} is not the key with which this lake's values were hashed, so joins would "
            f"miss. Put the old key back. To start anew, delete {KEY_MARK} in the lake, and load "
            "every table with hashes again."
        )
