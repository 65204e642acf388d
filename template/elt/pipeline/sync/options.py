"""One DAG's reader options serve all its tables. A column is named alone, or as `table.column`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from elt import readers
from elt.errors import Option, Refused
from elt.lake import private_columns, state
from elt.lake.records import LOAD_OPTIONS
from elt.lake.state import TableState
from elt.pipeline.sync import drift
from elt.sources.database import Rows
from elt.tables import names


def own_options(
    source: Rows, known: TableState, given: Mapping[str, Any], proven: Mapping[str, str]
) -> dict[str, Any]:
    """Of the columns that the options name, those that this table has or has had. `proven` are renames."""
    name = getattr(source, "known_as", "")
    has = {*map(names.column_name, [*source.names(), *source.unreadable()]), *known.source_columns}

    def own(columns: Iterable[str]) -> dict[str, str]:
        plain = {
            c: names.column_name(names.fold(c).removeprefix(f"{names.fold(name)}."))
            for c in columns
        }
        return {
            each: column
            for each, column in plain.items()
            if {column, column.partition(".")[0]} & has
        }

    found = dict(given)
    said = {new: given["renamed"][each] for each, new in own(given.get("renamed", {})).items()}
    taken = {*map(names.column_name, said.values())}
    found["renamed"] = {new: old for new, old in proven.items() if old not in taken} | said
    has.update(map(names.column_name, found["renamed"].values()))
    found["types"] = {
        column: given["types"][each] for each, column in own(given.get("types", {})).items()
    }
    for option in ("drop_columns", "hash_columns", "keep_columns"):
        found[option] = list(own(given.get(option, ())).values())
    if not isinstance(filtered := given.get("row_security", False), bool):
        found["row_security"] = name in filtered
    return found


def options_for(source: Rows, table: str, given: Mapping[str, Any]) -> readers.Options:
    """For a table that is not read by a sync's run, which knows more of its renames."""
    known = state.read(table)
    own = own_options(source, known, given, drift.renames(source, known, known.origin))
    return private_columns.options_for(names.table_name(table), own, known)


def check_private_names(sources: Sequence[tuple[str, Rows]], given: Mapping[str, Any]) -> None:
    """Each private column must be in some table, or a misspelt name would pass for another's."""

    def is_in(table: str, rows: Rows, column: str) -> bool:
        known = state.read(table)
        with suppress(Refused):  # a table that has gone fails alone
            own = own_options(rows, known, renamed | {"drop_columns": [column]}, {})
            return bool(own["drop_columns"])
        return names.column_name(column.rpartition(".")[2]) in known.source_columns

    readers.Options.of({name: v for name, v in given.items() if name not in LOAD_OPTIONS})
    renamed = {"renamed": given.get("renamed", {})}
    for option in ("drop_columns", "hash_columns"):
        for column in given.get(option, ()):
            if not any(is_in(table, rows, column) for table, rows in sources):
                raise Refused(
                    f"No table has the column {column!r}. Correct it in ", Option(option), "."
                )


def named_options(table: str, tables: Iterable[str], given: Mapping[str, Any]) -> dict[str, Any]:
    """For tables whose columns are not known before a read. A name is for all, unless it starts with a raw table's."""

    def own(columns: Iterable[str]) -> dict[str, str]:
        others = tuple(f"{other}." for other in tables if other != table)
        return {c: c.removeprefix(f"{table}.") for c in columns if not c.startswith(others)}

    found = dict(given)
    for option in {"types", "renamed"} & found.keys():
        found[option] = {column: given[option][each] for each, column in own(given[option]).items()}
    for option in {"drop_columns", "hash_columns", "keep_columns"} & found.keys():
        found[option] = list(own(given[option]).values())
    return found


def options_among(
    name: str, tables: Mapping[str, str], given: Mapping[str, Any]
) -> readers.Options:
    """The same, where `tables` has the source's name for each raw table, and an option may use either."""
    own = named_options(name, tables, named_options(tables[name], tables.values(), given))
    options = private_columns.options_for(names.table_name(name), own)
    named = {
        *map(options.stored_name, [*given.get("drop_columns", ()), *given.get("hash_columns", ())])
    }
    return replace(options, for_any_table=named & options.private if len(tables) > 1 else ())
