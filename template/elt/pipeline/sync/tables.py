"""Syncs one of the tables that a DAG names."""

from collections.abc import Mapping, Sequence
from typing import Any

from elt.errors import Option, Refused
from elt.pipeline.sync.database import copy_whole, follow
from elt.pipeline.sync.options import check_private_names
from elt.ref import Loaded, Synced
from elt.sources.database import Rows

CURSOR_OPTIONS = ("cursor", "overlap", "deletes")


def sync(
    table: str, sources: Mapping[str, Rows], key: Sequence[str] | None, **how: Any
) -> Loaded | Synced:
    """`sources` are all of the DAG's, by raw table. With no key, the table is copied whole."""
    options = {name: value for name, value in how.items() if name not in CURSOR_OPTIONS}
    source = sources[table]
    check_private_names({table: source, **sources}, options)
    try:
        return (
            follow(source, table=table, key=key, **how)
            if key
            else copy_whole(source, table=table, **options)
        )
    except Refused as error:
        if len(sources) > 1:  # a bare name would change that column in every table
            error.args = tuple(_for_table(each, getattr(source, "name", "")) for each in error.args)
        raise


def _for_table(part: Any, table: str) -> Any:
    if isinstance(part, Option) and part.name in ("types", "renamed") and part.value:
        return Option(part.name, {f"{table}.{column}": each for column, each in part.value.items()})
    if isinstance(part, Option) and part.name == "drop_columns" and part.value:
        return Option(part.name, [f"{table}.{column}" for column in part.value])
    if part == Option("row_security", True):
        return Option("row_security", [table])
    return part
