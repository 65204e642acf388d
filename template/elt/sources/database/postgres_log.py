"""A logical replication slot, read through SQL. Of pgoutput's messages, only the keys are kept."""

import glob
import re
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq

from elt.errors import Refused
from elt.sources.database import Rows, Table
from elt.sources.database.postgres import SETTINGS, Postgres
from elt.tables import names

TOO_MUCH_BYTES = 2**30
KEYS_IN_MEMORY = 200_000
Key = tuple[str, ...]

# The tables that may be published: with no replica identity, Postgres would refuse their updates.
KEYS = """
select format('%%I.%%I', nspname, relname), pg_class.oid, array(
        select array[attname::text, format_type(atttypid, atttypmod), (attcollation <> 0)::text]
        from pg_attribute where attrelid = pg_class.oid and attnum = any(indkey) order by attnum)
from pg_class join pg_namespace on pg_namespace.oid = relnamespace
join pg_index on indrelid = pg_class.oid and indisprimary and indimmediate
where pg_class.oid = to_regclass(%s) and not exists (
    select from pg_class as part where (part.oid = pg_class.oid or part.oid in (select relid from pg_partition_tree(pg_class.oid)))
    and (part.relpersistence <> 'p' or part.relkind not in ('r', 'p') or part.relreplident not in ('d', 'f')
        or (part.relkind = 'r' and part.relhassubclass)))
"""
# All that changes rows and leaves no row in the log.
SHAPE = """
select md5(concat(
    (select string_agg(concat(oid, ' ', relfilenode, ' ', relreplident), ' ' order by oid) from pg_class
        where oid = %(oid)s or oid in (select relid from pg_partition_tree(%(oid)s::oid))),
    (select string_agg(concat(attnum, attname, ' ', atttypid, ' ', atttypmod), ' ' order by attnum) from pg_attribute
        where attrelid = %(oid)s and attnum > 0 and not attisdropped),
    (select string_agg(enumlabel, ' ' order by pg_enum.oid) from pg_enum join pg_type on pg_type.oid = enumtypid
        join pg_attribute on atttypid in (enumtypid, typarray) where attrelid = %(oid)s),
    (select string_agg(concat(pg_publication_rel.xmin, ' ', pg_publication.xmin), ' ') from pg_publication_rel
        join pg_publication on pg_publication.oid = prpubid where prrelid = %(oid)s and pubname = %(publication)s)))
"""


def publication_of(pipeline: str) -> str:
    plain = re.sub("[^a-z0-9_]", "_", pipeline.lower())
    return (
        f"elt_{plain}"
        if plain == pipeline and len(plain) < 45
        else f"elt_{plain[:35]}_{names.digest(pipeline, 8)}"
    )


@dataclass
class Changes:
    folder: Path
    end: str = ""  # the snapshot has every change up to here
    deletes: Counter[str] = field(default_factory=Counter)  # by table
    files: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def save(self, table: str, keys: list[list[bytes]]) -> None:
        columns = (
            pa.array(column, pa.binary()).cast(pa.string()) for column in zip(*keys, strict=True)
        )
        file = self.folder / f"{sum(map(len, self.files.values()))}.parquet"
        pq.write_table(pa.table({f"c{n}": column for n, column in enumerate(columns)}), file)
        self.files[table].append(str(file))

    def keys(self, table: str) -> Iterator[Key]:
        """Each once."""
        if files := self.files.get(table):
            config: Any = {"memory_limit": "150MB", "temp_directory": str(self.folder / "duckdb")}
            with duckdb.connect(config=config) as db:
                db.execute(
                    "select distinct * from read_parquet($1)", [list(map(glob.escape, files))]
                )
                while rows := db.fetchmany(50_000):
                    yield from rows


class Slot:
    def __init__(self, server: Postgres, name: str, publication: str) -> None:
        self.server, self.name, self.publication = server, name, publication
        self.start = self.server_start = ""
        self.shapes: dict[str, str] = {}  # by table
        self._keys: dict[
            str, list[list[str]]
        ] = {}  # each column's name, type, and whether it is text
        self._oids: dict[int, str] = {}
        self._names: dict[tuple[str | None, str], str] = {}

    def name_of(self, table: Table) -> str:
        """Empty for one that the log does not cover."""
        return self._names.get((table.schema, table.name), "")

    def check(self, tables: Sequence[tuple[Table, Sequence[str] | None]]) -> list[str]:
        """Refuses a server or a user that lacks something. Returns the SQL that the publication needs."""
        with self._connected() as db:
            level, is_replica, may_replicate, user, version = db.execute(
                "select current_setting('wal_level'), pg_is_in_recovery(), rolsuper or rolreplication or exists ("
                "select from pg_roles where rolname = 'rds_replication' and pg_has_role(oid, 'member')), "
                "quote_ident(rolname), current_setting('server_version_num')::int from pg_roles where rolname = current_user"
            ).fetchone()
            if is_replica or version < 130000:
                raise Refused(
                    f"The log needs a primary server of Postgres 13 or later, and {self.server.conn_id} is none."
                )
            for table, key in tables:
                spelled = ".".join(map(self.server.quote, filter(None, [table.schema, table.name])))
                for name, oid, columns in db.execute(KEYS, [spelled]):
                    if {names.column_name(c[0]) for c in columns} == set(
                        map(names.column_name, key or ())
                    ):
                        self._names[table.schema, table.name] = self._oids[oid] = name
                        self._keys[name] = columns
            changes = self._changes_to_publication(db)
            (may_publish,) = db.execute(
                "select has_database_privilege(current_database(), 'create') and coalesce(bool_and(pg_has_role(relowner, 'usage')), true) "
                "from pg_class where oid = any(%s::oid[])",
                [list(self._oids)],
            ).fetchone()
        lacking = ["alter system set wal_level = logical; -- and restart the server"] * (
            level != "logical"
        )
        lacking += [
            f"alter role {user} replication; -- on RDS: grant rds_replication to {user}"
        ] * (not may_replicate)
        if lacking or (changes and not may_publish):
            statements = [*lacking, *(f"{each};" for each in changes if not may_publish)]
            raise Refused(
                f"{self.server.conn_id} cannot give its log yet. Have an administrator run this there:\n  "
                + "\n  ".join(statements)
            )
        return changes

    def prepare(self, tables: Sequence[tuple[Table, Sequence[str] | None]]) -> None:
        changes = self.check(tables)
        with self._connected() as db:
            for statement in changes:
                db.execute(statement)
            state = "select confirmed_flush_lsn::text, wal_status from pg_replication_slots where slot_name = %s"
            found = db.execute(state, [self.name]).fetchone()
            # A slot cannot read from before its publication, and may miss what ran while that changed.
            if found and (changes or found[1] == "lost"):
                db.execute("select pg_drop_replication_slot(%s)", [self.name])
            if not found or changes or found[1] == "lost":
                db.execute("select pg_create_logical_replication_slot(%s, 'pgoutput')", [self.name])
            self.start = db.execute(state, [self.name]).fetchone()[0]
            (self.server_start,) = db.execute("select pg_postmaster_start_time()::text").fetchone()

    def read(self, folder: Path) -> Changes:
        """Within the server's snapshot. It moves nothing."""
        changes, is_visible = Changes(folder), self._snapshot()
        with self._connected() as db:
            for oid, name in self._oids.items():
                given = {"oid": oid, "publication": self.publication}
                (self.shapes[name],) = db.execute(SHAPE, given).fetchone()
            # Its commit brings all before it to disk, from where alone the log is read.
            db.execute(
                "set synchronous_commit = local; select pg_logical_emit_message(true, 'elt', '')"
            )
            (changes.end,) = db.execute("select pg_current_wal_flush_lsn()::text").fetchone()
        query = (
            "select case when get_byte(data, 0) = ascii('C') then xid::text::int8 end as committed, data "
            f"from pg_logical_slot_peek_binary_changes('{self.name}', '{changes.end}', null, "
            f"'proto_version', '1', 'publication_names', '{self.publication}')"
        )
        decoder, last, is_behind = _Decoder(self._oids, self._keys, changes), self.start, False
        for batch in self.server.batches(query, SETTINGS, is_apart=True):
            decoder.take(batch["data"].to_pylist())
            commits = batch.filter(batch["committed"].is_valid())
            for xid, commit in zip(
                *(column.to_pylist() for column in commits.columns), strict=True
            ):
                if not is_behind and (is_behind := not is_visible(xid)):
                    changes.end = last  # the next run reads it again
                last = "{:X}/{:X}".format(*struct.unpack_from(">II", commit, 10))
        decoder.flush()
        return changes

    def rows_of(self, table: Table, name: str, keys: list[Key]) -> tuple[Rows, str]:
        """A row for each key, and the condition that it has only the key, because the table lacks it."""
        quote, own = self.server.quote, self._keys[name]
        arrays, equal, values = [], [], {c: f"held.{quote(c)}" for c in table.names()}
        for number, ((column, kind, is_text), texts) in enumerate(
            zip(own, zip(*keys, strict=True), strict=True)
        ):
            listed = "\0".join(texts).replace("\\", "\\\\").replace('"', '\\"').replace("\0", '","')
            arrays.append(f"""{self.server.literal('{"' + listed + '"}')}::text[]""")
            values[column] = f"keys.c{number}::{kind}"
            equal.append(f"held.{quote(column)} = {values[column]}")
            if (
                is_text == "true"
            ):  # where `abc` equals `ABC`, the one has still made way for the other
                equal.append(f'held.{quote(column)}::text = {values[column]}::text collate "C"')
        columns = ", ".join(f"{value} as {quote(column)}" for column, value in values.items())
        query = (
            f"select {columns}, held.{quote(own[0][0])} is null as _elt_is_gone "
            f"from unnest({', '.join(arrays)}) as keys({', '.join(f'c{n}' for n in range(len(own)))}) "
            f"left join {name} as held on {' and '.join(equal)}"
        )
        rows = Rows(table.conn_id, query)
        rows.server = self.server
        return rows, "source._elt_is_gone"

    def advance(self, end: str) -> None:
        with self._connected() as db:
            db.execute("select pg_replication_slot_advance(%s, %s::pg_lsn)", [self.name, end])

    def held_bytes(self) -> int:
        return self.all_held().get(self.name, 0)

    def all_held(self) -> dict[str, int]:
        """How much log each slot of this pipeline keeps on the source's disk, those of other lakes too."""
        with self._connected() as db:
            found = db.execute(
                "select slot_name, coalesce(pg_current_wal_lsn() - restart_lsn, 0)::int8 from pg_replication_slots "
                "where slot_name ~ %s and database = current_database()",
                [f"^{self.publication}_[0-9a-f]{{10}}$"],
            )
            return dict(found.fetchall())

    def remove(self) -> None:
        held = self.all_held()
        with self._connected() as db:
            if self.name in held:
                db.execute("select pg_drop_replication_slot(%s)", [self.name])
            if held.keys() <= {self.name}:
                with suppress(psycopg.errors.InsufficientPrivilege):  # alone, it costs nothing
                    db.execute(f"drop publication if exists {self.publication}")

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        with closing(self.server.connected()) as db, self.server.explained():
            db.autocommit = True
            db.execute("set default_transaction_read_only = off")
            yield db

    def _changes_to_publication(self, db: Any) -> list[str]:
        found = db.execute(
            "select array(select prrelid from pg_publication_rel where prpubid = pg_publication.oid), "
            "pubinsert and pubupdate and pubdelete and pubviaroot from pg_publication where pubname = %s",
            [self.publication],
        ).fetchone()
        has, is_right = found or ([], False)
        lacking = ", ".join(name for oid, name in self._oids.items() if oid not in has)
        options = "(publish = 'insert, update, delete', publish_via_partition_root = true)"
        if not found:
            return [
                f"create publication {self.publication} {f'for table {lacking} ' if lacking else ''}with {options}"
            ]
        changes = [f"add table {lacking}"] * bool(lacking) + [f"set {options}"] * (not is_right)
        return [f"alter publication {self.publication} {change}" for change in changes]

    def _snapshot(self) -> Any:
        """Tells whether the snapshot has a transaction. The log has only the low 32 bits of its id."""
        (batch,) = self.server.batches("select pg_current_snapshot()::text")
        _, end, running = batch[0][0].as_py().split(":")
        open_ones = {int(each) % 2**32 for each in running.split(",") if each}
        return lambda xid: xid not in open_ones and 0 < (int(end) - xid) % 2**32 < 2**31


class _Decoder:
    """See "Logical Replication Message Formats" in Postgres's manual."""

    def __init__(
        self, tables: dict[int, str], keys: dict[str, list[list[str]]], changes: Changes
    ) -> None:
        self.tables = {struct.pack(">I", oid): name for oid, name in tables.items()}
        self.keys, self.changes = keys, changes
        self.places: dict[bytes, list[int]] = {}  # of the key's columns in a row
        self.found: dict[bytes, list[list[bytes]]] = defaultdict(list)

    def take(self, messages: list[bytes]) -> None:
        for message in messages:
            kind, table = message[0], message[1:5]
            if kind in b"IUD" and (places := self.places.get(table)):
                at, found = 5, self.found[table]
                if kind == ord("U") and message[at] != ord("N"):  # the old key comes first
                    key, at = _key(message, at, places, to_the_end=True)
                    found.append(key)
                key = _key(message, at, places)[0]
                if len(key) == len(places):  # or it is a long one that has not changed
                    found.append(key)
                if kind == ord("D"):
                    self.changes.deletes[self.tables[table]] += 1
            elif kind == ord("R") and table in self.tables:
                self._describe(table, message)
        if sum(map(len, self.found.values())) > KEYS_IN_MEMORY:
            self.flush()

    def flush(self) -> None:
        while self.found:
            table, keys = self.found.popitem()
            if keys:
                self.changes.save(self.tables[table], keys)

    def _describe(self, table: bytes, message: bytes) -> None:
        at, columns = message.index(0, message.index(0, 5) + 1) + 4, []
        while at < len(message):
            end = message.index(0, at + 1)
            columns.append(message[at + 1 : end].decode())
            at = end + 9
        wanted = [column[0] for column in self.keys[self.tables[table]]]
        # Otherwise the table's shape has changed, and it is compared.
        self.places[table] = [columns.index(c) for c in wanted] if {*wanted} <= {*columns} else []


def _key(
    message: bytes, at: int, places: list[int], *, to_the_end: bool = False
) -> tuple[list[bytes], int]:
    """Of the row that starts there, and where the last value that was read ends."""
    count = int.from_bytes(message[at + 1 : at + 3]) if to_the_end else places[-1] + 1
    at, key = at + 3, []
    for place in range(count):
        at += 1
        if message[at - 1] == 116:  # t, for text. Null and an unchanged large value have no bytes.
            start = at + 4
            at = start + int.from_bytes(message[at:start])
            if place in places:
                key.append(message[start:at])
    return key, at
