"""Which tables the log covers, and how the rows of its keys are read."""

from collections.abc import Mapping, Sequence

import msgspec

from elt.sources.database import Rows, Table
from elt.sources.database.postgres import Postgres
from elt.sources.database.written import Key
from elt.tables import names

# It reads only the catalogue's own tables, so in a snapshot it tells of that moment, and locks nothing.
# The shape follows all that can change rows, or their names, and leave no row in the log.
DESCRIBE = """
with recursive given as (
    select place, to_regclass(name)::oid as root from unnest({names}::text[]) with ordinality as given(name, place)
), tree as (
    select root, root as part from given
    union select root, inhrelid from tree join pg_inherits on inhparent = part
), parts as (
    select root, part, relfilenode, format('%I.%I', nspname, relname) as name, relreplident,
        relpersistence = 'p' and relkind in ('r', 'p') and relreplident in ('d', 'f')
            and (part = root or relispartition) as is_logged,
        concat_ws(' ', part, relfilenode, pg_class.xmin, pg_namespace.xmin,
            array(select xmin::text from pg_attribute where attrelid = part order by attnum),
            array(select indexrelid from pg_index where indrelid = part and indisprimary),
            array(select oid from pg_attrdef where adrelid = part order by 1)) as shape
    from tree join pg_class on pg_class.oid = part join pg_namespace on pg_namespace.oid = relnamespace
)
select json_build_object(
    'place', place, 'oid', root::int8,
    'name', (select name from parts where part = given.root limit 1),
    'parts', array(select name from parts where parts.root = given.root),
    'key', array(select json_build_object(
            'name', attname, 'quoted', quote_ident(attname), 'type', format_type(atttypid, atttypmod),
            'base_type', format_type(atttypid, null), 'is_text', attcollation <> 0)
        from pg_attribute where attrelid = root and attnum = any(indkey) order by attnum),
    'has_generated_identity', exists (
        select from pg_attribute where attrelid = root and attgenerated <> '' and not attisdropped
        and (attnum = any(indkey) or exists (select from parts where parts.root = given.root and relreplident = 'f'))),
    'files', md5(array(select concat(part, ' ', relfilenode) from parts where parts.root = given.root order by part)::text),
    'generated', array(select attgenerated from pg_attribute where attrelid = root and attgenerated <> '' and not attisdropped),
    'shape', md5(concat(
        array(select shape from parts where parts.root = given.root order by part),
        array(select enumlabel from pg_enum join pg_type on pg_type.oid = enumtypid
            join pg_attribute on atttypid in (enumtypid, typarray) where attrelid = root order by pg_enum.oid),
        array(select concat(pg_publication_rel.xmin, ' ', pg_publication.xmin) from pg_publication_rel
            join pg_publication on pg_publication.oid = prpubid where prrelid = root and pubname = {publication})))
)::text as described
from given join pg_index on indrelid = root and indisprimary and indimmediate
where (select bool_and(is_logged) from parts where parts.root = given.root)
"""


class KeyColumn(msgspec.Struct):
    name: str
    quoted: str
    type: str
    base_type: str  # with no size
    is_text: bool


class Logged(msgspec.Struct):
    """A table whose changes the log names by the DAG's key."""

    place: int  # among those that were asked for, from 1
    oid: int
    name: str  # in SQL
    parts: list[str]  # its own name, and those of its partitions
    key: list[KeyColumn]
    has_generated_identity: bool
    files: str  # it changes when the table is emptied, rewritten or replaced
    generated: list[str]  # the kind of each such column: `s` for stored, `v` for virtual
    shape: str  # while this stays, the log has every change of its rows


def covered(
    server: Postgres,
    tables: Mapping[str, Table],
    keys: Mapping[str, Sequence[str] | None],
    publication: str = "",
) -> dict[str, Logged]:
    """All by raw table. `pgoutput`, which has a publication, cannot name a row by a generated column."""
    spelled = (
        ".".join(map(server.quote, filter(None, [each.schema, each.name])))
        for each in tables.values()
    )
    listed = ", ".join(str(server.literal(each)) for each in spelled)
    query = DESCRIBE.format(names=f"array[{listed}]", publication=server.literal(publication))
    found, raw_tables = {}, list(tables)
    for row in server.rows(query):
        logged = msgspec.json.decode(row["described"], type=Logged)
        table, primary = raw_tables[logged.place - 1], (column.name for column in logged.key)
        has_our_key = {*map(names.column_name, primary)} == {
            *map(names.column_name, keys[table] or ())
        }
        if has_our_key and not (publication and logged.has_generated_identity):
            found[table] = logged
    return found


def rows_of(table: Table, logged: Logged, keys: list[Key]) -> tuple[Rows, str]:
    """A row for each key, and the condition that it has only the key, because the table lacks it."""
    server, quote = table.server, table.server.quote
    arrays, equal, values = [], [], {c: f"held.{quote(c)}" for c in table.names()}
    for number, (column, texts) in enumerate(zip(logged.key, zip(*keys, strict=True), strict=True)):
        listed = "\0".join(texts).replace("\\", "\\\\").replace('"', '\\"').replace("\0", '","')
        arrays.append(f"""{server.literal('{"' + listed + '"}')}::text[]""")
        held = f"held.{quote(column.name)}"
        values[column.name] = value = f"keys.c{number}::{column.type}"
        equal.append(f"{held} = {value}")
        if column.is_text:  # where `abc` equals `ABC`, the one has still made way for the other
            equal.append(f'{held}::text = {value}::text collate "C"')
    columns = ", ".join(f"{value} as {quote(column)}" for column, value in values.items())
    query = (
        f"select {columns}, held.{quote(logged.key[0].name)} is null as _elt_is_gone "
        f"from unnest({', '.join(arrays)}) as keys({', '.join(f'c{n}' for n in range(len(arrays)))}) "
        f"left join {logged.name} as held on {' and '.join(equal)}"
    )
    rows = Rows(table.conn_id, query)
    rows.server = server
    return rows, "source._elt_is_gone"
