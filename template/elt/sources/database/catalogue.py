"""What a source's catalogue says of its tables, through SQLAlchemy's reflection."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

import sqlalchemy as sa

from elt.errors import Missing, Refused
from elt.sources.database.server import Identity, Server
from elt.tables import schema as types

SIMPLE_TYPES = (
    (sa.Boolean, types.BOOLEAN),
    (sa.Integer, types.INTEGER),
    (sa.Float, types.DOUBLE),
    (sa.String, types.TEXT),
    (sa.Date, types.DATE),
    (sa.Time, types.TIME),
    (sa.LargeBinary, types.BINARY),
)


@dataclass(frozen=True)
class Described:
    columns: dict[str, str]  # each with its comment
    types: dict[str, str]  # of those columns whose type is clear
    key: list[str]
    unreadable: list[str] = field(default_factory=list)  # the other columns, by the user's grants
    own_types: dict[str, str] = field(default_factory=dict)  # in the database's words, with no size
    identity: Identity = field(default_factory=Identity)


@dataclass(frozen=True)
class Reference:
    """A foreign key of one column."""

    column: str
    schema: str | None
    table: str
    target: str


@dataclass
class Details:
    comment: str = ""
    references: list[Reference] = field(default_factory=list)


def describe(server: Server, schema: str | None, table: str) -> Described:
    """The columns that the user may read."""
    try:
        whole = _reflect(server, schema, table)
    except Refused:
        if not (granted := server.granted_columns(schema, table)):
            raise
        key = [name for name, (_, is_key) in granted.items() if is_key]
        return Described({name: comment for name, (comment, _) in granted.items()}, {}, key)
    identity = server.identity(schema, table)
    hidden = identity.unreadable
    if hidden and len(hidden) == len(whole.columns):
        raise Refused(
            f"{server.conn_id} may read no column of {table}. Grant its user SELECT on it."
        )
    columns = {name: comment for name, comment in whole.columns.items() if name not in hidden}
    key = [] if set(whole.key) & set(hidden) else whole.key
    return Described(columns, whole.types, key, hidden, whole.own_types, identity)


def _reflect(server: Server, schema: str | None, table: str) -> Described:
    with _inspector(server) as catalogue:
        try:
            columns = catalogue.get_columns(table, schema)
        except sa.exc.NoSuchTableError:
            known = [*catalogue.get_table_names(schema), *catalogue.get_view_names(schema)]
            close = get_close_matches(table.lower(), known, n=1)
            close = [name for name in known if name.lower() == table.lower()] or close
            raise Missing(
                f"{server.conn_id} has no such table as {'.'.join(filter(None, [schema, table]))}. "
                + (
                    f"Did you mean {close[0]}?"
                    if close
                    else "Check its name and its schema, or take it out of the DAG."
                )
            ) from None
        key = catalogue.get_pk_constraint(table, schema)["constrained_columns"]
    return Described(
        {column["name"]: column.get("comment") or "" for column in columns},
        {column["name"]: str(kind) for column in columns if (kind := _our_type(column["type"]))},
        list(key),
        own_types={column["name"]: type(column["type"]).__name__.lower() for column in columns},
    )


def details(server: Server, schema: str | None, table: str) -> Details:
    found = Details()
    # A grant on some columns only may hide these.
    with suppress(Refused), _inspector(server) as catalogue:
        with suppress(NotImplementedError):
            found.comment = catalogue.get_table_comment(table, schema)["text"] or ""
        for key in catalogue.get_foreign_keys(table, schema):
            if len(key["constrained_columns"]) == len(key["referred_columns"]) == 1:
                column, target = key["constrained_columns"][0], key["referred_columns"][0]
                reference = Reference(column, key["referred_schema"], key["referred_table"], target)
                found.references.append(reference)
    return found


def cascades(server: Server, schema: str, table: str) -> list[tuple[str | None, str, list[str]]]:
    """The schemas and tables whose deletes or updates change this one, each with the columns whose updates do."""
    with _inspector(server) as catalogue:
        keys = catalogue.get_foreign_keys(table, schema)
    found = []
    for key in keys:
        follows = {
            on
            for on in ("ondelete", "onupdate")
            if key["options"].get(on, "").upper().startswith(("CASCADE", "SET"))
        }
        if follows:
            found.append(
                (
                    key["referred_schema"],
                    key["referred_table"],
                    key["referred_columns"] if "onupdate" in follows else [],
                )
            )
    return found


def schemas(server: Server) -> list[str]:
    with _inspector(server) as catalogue:
        return sorted(catalogue.get_schema_names())


def tables(server: Server, schema: str) -> list[str]:
    """With no views, and no partitions of a table that is listed itself."""
    with _inspector(server) as catalogue:
        known = catalogue.get_schema_names()
        if schema not in known:
            raise Missing(f"{server.conn_id} has no schema {schema!r}. It has: {', '.join(known)}.")
        return sorted(set(catalogue.get_table_names(schema)) - server.partitions(schema))


@contextmanager
def _inspector(server: Server) -> Iterator[Any]:
    with server.explained(), warnings.catch_warnings(), server.inspector() as catalogue:
        warnings.simplefilter("ignore", sa.exc.SAWarning)  # of types that it does not know
        yield catalogue


def _our_type(kind: Any) -> types.Type | None:
    if isinstance(kind, sa.DateTime):
        return types.TIMESTAMPTZ if kind.timezone else types.TIMESTAMP
    simple = next((ours for theirs, ours in SIMPLE_TYPES if isinstance(kind, theirs)), None)
    if not simple and isinstance(kind, sa.Numeric) and kind.precision:
        return types.parse_type(f"decimal({kind.precision},{kind.scale or 0})")
    return simple
