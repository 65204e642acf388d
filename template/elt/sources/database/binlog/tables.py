"""Which tables the binary log covers, and how the rows of its keys are read."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from elt.errors import Refused
from elt.sources.database import Rows, Table, catalogue
from elt.sources.database.mysql import MySQL
from elt.sources.database.written import Key

INTEGERS = ("tinyint", "smallint", "mediumint", "int", "bigint")
KEYS = (*INTEGERS, "char", "varchar", "binary", "varbinary", "date", "datetime", "decimal")
Name = tuple[str, str]  # a schema and a table, as the catalogue spells them


class Column(NamedTuple):
    name: str
    place: int  # from 0
    kind: str
    type: str  # with its size, its sign or its choices
    charset: str | None
    collation: str | None


@dataclass
class Logged:
    """A table whose changes the log names by the DAG's key."""

    name: Name
    columns: list[Column]
    key: list[Column]
    # InnoDB may follow a change of these tables in this one, and log nothing. Each has the places of
    # the columns whose update does that. Any delete does.
    cascades_from: dict[Name, set[int]] = field(default_factory=dict)


def covered(
    server: MySQL, tables: Mapping[str, Table], keys: Mapping[str, Sequence[str]]
) -> dict[str, Logged]:
    found, known = {}, _Catalogue(server)
    for name, table in tables.items():
        own, columns = known.columns(table.schema, table.name)
        key = [each for each in columns if each.name in keys[name]]
        is_primary = {*keys[name]} == {*table.described.key} and len(key) == len(keys[name])
        is_keyed = key and is_primary and all(each.kind in KEYS for each in key)
        if is_keyed and (above := known.ancestors(own)) is not None:
            found[name] = Logged(own, columns, key, above)
    return found


class _Catalogue:
    def __init__(self, server: MySQL) -> None:
        self.server, self._schemas = server, dict[str | None, dict[Name, list[Column]]]()

    def columns(self, schema: str | None, table: str) -> tuple[Name, list[Column]]:
        """None of a view, nor of a table of another engine, whose rows may change with no trace."""
        if schema not in self._schemas:
            own, self._schemas[schema] = self.server.literal(schema) if schema else "database()", {}
            for row in self.server.rows(
                "select table_schema as s, table_name as t, column_name as c, ordinal_position - 1 as n, data_type as kind, column_type as whole, "
                f"character_set_name as cs, collation_name as co from information_schema.columns where table_schema = {own} and table_name in "
                f"(select table_name from information_schema.tables where table_schema = {own} and table_type = 'BASE TABLE' and engine = 'InnoDB') order by 4"
            ):
                its_schema, name, *column = row.values()
                self._schemas[schema].setdefault((its_schema, name), []).append(Column(*column))
        listed = self._schemas[schema]
        alike = sorted(
            (name for name in listed if name[1].lower() == table.lower()),
            key=lambda name: name[1] != table,
        )
        return (alike[0], listed[alike[0]]) if alike else ((schema or "", table), [])

    def ancestors(self, table: Name) -> dict[Name, set[int]] | None:
        """None if the user may not see one of them."""
        found, waiting = dict[Name, set[int]](), [table]
        while waiting:
            schema, child = waiting.pop()
            try:
                references = catalogue.cascades(self.server, schema, child)
            except Refused:
                return None
            for parent_schema, parent, referred in references:
                name, columns = self.columns(parent_schema or schema, parent)
                if not columns:
                    return None
                waiting += [] if name in found else [name]
                wanted = {each.lower() for each in referred}
                found.setdefault(name, set()).update(
                    each.place for each in columns if each.name.lower() in wanted
                )
        return found


def rows_of(table: Table, logged: Logged, keys: list[Key]) -> tuple[Rows, str]:
    server, quote = table.server, table.server.quote
    equal, values = [], {name: f"held.{quote(name)}" for name in table.names()}
    for number, column in enumerate(logged.key):
        held, value = values[column.name], _typed(column, f"listed.c{number}")
        values[column.name] = value
        equal.append(f"{held} = {value}")
        if column.charset:  # where `abc` equals `ABC`, the one has still made way for the other
            equal.append(f"cast({held} as binary) = unhex(listed.c{number})")
    selected = ", ".join(f"{value} as {quote(name)}" for name, value in values.items())
    parts = ", ".join(
        f"c{n} varchar(8000) character set ascii path '$[{n}]'" for n, _ in enumerate(logged.key)
    )
    query = (
        f"select {selected}, held.{quote(logged.key[0].name)} is null as _elt_is_gone "
        f"from json_table({server.literal(json.dumps(keys))}, '$[*]' columns ({parts})) as listed "
        f"left join {'.'.join(map(quote, logged.name))} as held on {' and '.join(equal)}"
    )
    rows = Rows(table.conn_id, query)
    rows.server = server
    return rows, "source._elt_is_gone"


def _typed(column: Column, text: str) -> str:
    """So that its digest is that of the column's own value."""
    if column.kind in INTEGERS:
        return f"cast({text} as {'unsigned' if column.kind == 'bigint' and 'unsigned' in column.type else 'signed'})"
    if column.charset:
        return f"convert(unhex({text}) using {column.charset}) collate {column.collation}"
    return (
        f"unhex({text})"
        if "binary" in column.kind
        else f"cast({text} as {column.type.partition(' ')[0]})"
    )
