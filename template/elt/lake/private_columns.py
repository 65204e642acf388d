"""Keeps private values and credentials out of the lake, also when the source or the DAG changes."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import cache, partial
from typing import Any

from elt import notices
from elt.errors import Option, Refused
from elt.lake import erasures, identity, layout, state, storage
from elt.project import paths
from elt.readers import Converted, Options, credential_fields, private
from elt.readers.columns import FileColumns
from elt.readers.private_fields import may_be_private
from elt.sources.database import Rows
from elt.tables import names, schema
from elt.wording import some_of


def options_for(
    table: str, given: Mapping[str, Any], known: state.TableState | None = None
) -> Options:
    """The reader options, with what the lake knows of the table."""
    known = known or state.read(table)
    options = Options.of(known.with_types(given), known.readings)
    if erased := erasures.rules_for(table):
        check_key()
    return replace(
        options,
        erased=erased,
        holds_column=cache(partial(_holds_column, table, known)),
        holds_field=cache(partial(_holds_field, table, known, options)),
    )


def credentials(known: state.TableState) -> tuple[list[str], list[str]]:
    """The columns named like credentials that the table holds, and those that are left out of it."""
    texts = (c for c, shown in known.readings.items() if "type" in shown and names.is_credential(c))
    fates = dict.fromkeys(texts, "stored") | known.credentials
    stored = [c for c, fate in fates.items() if fate == "stored" and c not in known.hashed]
    named = set(map(credential_fields.name_of, [*stored, *known.private]))
    return stored, [c for c, fate in fates.items() if fate == "left out" and c not in named]


def _holds_column(table: str, known: state.TableState, name: str) -> bool:
    if name in (stored := credentials(known)[0]) or name in known.credentials:
        return name in stored
    if not (times := storage.times_under(layout.table_folder(table))):
        return False
    with paths.scratch() as scratch:  # the table's state may be younger than its files
        is_there = storage.get(max(times, key=times.__getitem__), last := scratch / "last.parquet")
        return bool(is_there) and name in FileColumns(last).types


def _holds_field(table: str, known: state.TableState, options: Options, name: str) -> bool:
    """Only a few rows may have it, so all files are asked, once."""
    if name in known.credentials:
        return known.credentials[name] == "stored"
    with paths.scratch() as scratch:
        for path in storage.times_under(layout.table_folder(table)):
            if path.endswith(".parquet") and storage.get(path, file := scratch / "rows.parquet"):
                if name in credential_fields.held_by(file, options):
                    return True
                file.unlink()
    return False


def check(table: str, converted: Converted, options: Options) -> None:
    columns, known, seen = converted.source_columns, state.read(table), set()
    for column in sorted(known.hashed.intersection(columns) - options.private):
        if not notices.is_full_run():
            raise Refused(
                f"raw.{table} holds {column!r} hashed, and this would store it as it is. Give the option ",
                Option("hash_columns", [column]), ". To stop hashing it, run its DAG with --full.",
            )  # fmt: skip
    if options.private:
        new = check_names(columns, options, known.source_columns)
        check_no_copy(converted, options, new)
        _check_no_namesake(converted, options, new if known.source_columns else [])
        if options.hash_columns:
            check_key()
        # One that is still empty may yet be filled with a private one's values.
        seen = set(columns) - {c for c in new if not FileColumns(converted.path).has_values(c)}
    named = (c for c in columns if names.is_credential(c) and c not in options.private)
    fates: dict[str, Any] = {c: "left out" if options.is_withheld(c) else "stored" for c in named}
    fates |= {
        c: "left out" if went else "stored" for c, went in converted.credential_fields.items()
    }
    for column, fate in fates.items():
        if fate == "left out" and known.credentials.get(column) != fate:
            notices.warn(left_out(table, [column]))

    def remember(known: state.TableState) -> None:
        known.source_columns |= seen
        known.credentials |= fates

    if seen or fates:
        state.change(table, remember)


def left_out(table: str, columns: Collection[str]) -> str:
    said = (
        f"raw.{table} leaves out what is named like a credential: {', '.join(columns)}. "
        "To store it, name it in `keep_columns` or `hash_columns`."
    )
    if any("." in each for each in columns):
        said += " For a field inside JSON, give its whole path, and run the DAG with --full."
    return said


def caution(lost: Collection[str], options: Options) -> str:
    """For a message that offers to take new columns as they are."""
    private = ", ".join(sorted(options.private.intersection(lost)))
    return (
        f"\nMind that this is private: {private}. As another column, its values would be stored plain."
        * bool(private)
    )


def check_no_copy(converted: Converted, options: Options, new: Collection[str]) -> None:
    if copy := converted.plain and private.find_copy(converted.plain, new, options.private):
        raise may_be_private(copy[0], f"holds the same values as {copy[1]!r}")


def _check_no_namesake(converted: Converted, options: Options, new: Collection[str]) -> None:
    for column in new:
        alike = [
            name for name in sorted(options.private) if f"_{name}" in f"_{column.replace(' ', '_')}"
        ]
        if alike and FileColumns(converted.path).types[column] == schema.TEXT:
            raise may_be_private(column, f"is named like {alike[0]!r}")


def for_source(table: str, source: Rows, options: Options) -> Options:
    """A database is not asked for a dropped column's values, so it is asked whether another repeats them."""
    if not options.drop_columns:
        return options
    expected = {
        *state.read(table).source_columns,
        *options.private,
        *map(options.stored_name, options.keep_columns),
    }
    has = source.names()
    new = [c for c in has if options.stored_name(c) not in expected and not options.is_dropped(c)]
    if copy := source.find_copy(new, list(filter(options.is_dropped, has)), private.SHORTEST_COPY):
        raise may_be_private(copy[0], f"holds the same values as {copy[1]!r}")
    hidden = set(map(options.stored_name, source.unreadable()))
    return replace(
        options,
        drop_columns=[c for c in options.drop_columns if options.stored_name(c) not in hidden],
    )


def check_names(
    columns: Collection[str], options: Options, known: Collection[str] = ()
) -> list[str]:
    """A private column may be absent, but not while a new one is there that could be it.

    Returns the new columns.
    """
    expected = {*known, *options.private, *map(options.stored_name, options.keep_columns)}
    new = [
        column for column in columns if column not in expected and not options.is_withheld(column)
    ]
    unknown = [column for column in new if not options.declared(column)]
    elsewhere = (
        c
        for c in options.for_any_table
        if c not in known and not get_close_matches(c, unknown, cutoff=0.8)
    )
    # Few rows may have a field. It may have moved only if a new column is named like it.
    sparse = (
        path
        for path in options.private
        if known
        and path.partition(".")[0] in columns
        and not any(path.rpartition(".")[2] in column for column in unknown)
    )
    if unknown and (absent := sorted(options.private - {*columns, *elsewhere, *sparse})):
        close = get_close_matches(absent[0], unknown, n=1, cutoff=0.8)
        raise Refused(
            f"The source has no column {absent[0]!r} to drop or hash, and may have it under another "
            f"name{f', such as {close[0]!r}' if close else ''}. Nothing was stored. Correct the name "
            "in drop_columns or hash_columns. Or if the new columns are safe to store, add them "
            f"to keep_columns: {some_of(unknown, 200)}."
        )
    return new


def check_key() -> None:
    digest = names.digest(private.key().decode(), 16)
    if (stored := storage.read_json(identity.HASH_KEY)) is None:
        storage.write_json(identity.HASH_KEY, digest)
    elif stored != digest:
        raise Refused(
            f"{private.KEY} is not the key with which this lake's values were hashed, so joins would "
            f"miss, and erased rows come back. Put the old key back. To start anew, delete {identity.HASH_KEY} in the lake, and load "
            "every table with hashes again."
        )
