"""Lets Redshift's driver talk to Postgres, by rewriting what only Redshift understands."""

import io
import json
import re
import secrets
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import pyarrow.parquet as pq

from elt.readers.columns import type_of
from elt.warehouse.postgres.session import DIALECT

SETUP = """
set allow_system_table_mods = on;
alter database {database} set standard_conforming_strings = off;
alter database {database} set escape_string_warning = off;
create domain super as json;
create domain varbyte as bytea;
create function json_parse(text) returns json language sql as 'select $1::json';
create function json_serialize(super) returns text language sql as 'select $1::text';
create function json_extract_path_text(text, text, text) returns text language sql
    as 'select $1::json -> $2 ->> $3';
create function redshift_type(oid, int) returns text language sql
    as $$select replace(format_type($1, $2), 'varbyte', 'binary varying(16777216)')$$;
create function getdate() returns timestamp language sql as 'select now()::timestamp';
create function pg_get_late_binding_view_cols() returns setof record language plpgsql as 'begin end';
create view pg_catalog.svv_external_columns as select ''::text as schemaname, ''::text as tablename,
    ''::text as columnname, ''::text as external_type, 0 as columnnum where false;
create view pg_catalog.svv_relation_privileges as select nspname::text as namespace_name,
    relname::text as relation_name, privilege_type, grantee::regrole::text as identity_name,
    case grantee when 0 then 'public' else 'user' end as identity_type
    from pg_class join pg_namespace on pg_namespace.oid = relnamespace, aclexplode(relacl) where grantee <> relowner;
create schema copied
"""
REWRITES = {
    r"\bformat_type\(": "redshift_type(",
    r"varbyte\(\d+\)": "varbyte",
    r"varchar\(max\)": "varchar",
    r"\bpg_attribute_info\b": "pg_attribute",
    r"\b(compound )?sortkey ?\([^)]*\)": "",
    r"with no schema binding": "",
    r"json_extract_path_text\((json_serialize\(cast\(\S+ as super\)\)), ([^()]*), true\)": r"(\1::json #>> array[\2])",
    r"(\S+) as item at (\w+)": r"lateral (select value::super, ordinality - 1 from json_array_elements(case json_typeof(\1) when 'array' then \1 end) with ordinality) as items (item, \2)",
    r'^(alter table "\w+"\.".+" drop column ".+")$': r"\1 cascade",  # as if views were unbound
    r'(?s)^(/\*.*\*/\s*drop table if exists "\w+"\."\w+"\."\w+")\s*$': r"\1 cascade",
}
COPY = re.compile(r"copy (\w+) from 's3://(.+)' iam_role (default|'arn:.+') format as parquet")
SERVER_VERSION = b"server_version\0"


def message(kind, body):
    return kind + (len(body) + 4).to_bytes(4) + body


def read_body(stream):
    return stream.read(int.from_bytes(stream.read(4)) - 4)


class Relay(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        address = self.server.postgres.address
        with (
            socket.create_connection((address["host"], address["port"])) as upstream,
            suppress(OSError),
        ):
            upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            hello = read_body(self.rfile)
            words = hello[4:].split(b"\0")
            known = [
                (k, v)
                for k, v in zip(words[::2], words[1::2], strict=False)
                if k in (b"user", b"database")
            ]
            upstream.sendall(
                message(b"", hello[:4] + b"".join(b"%s\0%s\0" % pair for pair in known) + b"\0")
            )
            threading.Thread(target=self.answer, args=(upstream,), daemon=True).start()
            try:
                while kind := self.rfile.read(1):
                    body = read_body(self.rfile)
                    if kind == b"P":
                        name, sql, rest = body.split(b"\0", 2)
                        body = b"\0".join([name, self.rewritten(sql.decode()).encode(), rest])
                    upstream.sendall(message(kind, body))
            finally:
                upstream.shutdown(socket.SHUT_RDWR)

    def answer(self, upstream):
        with upstream.makefile("rb") as stream, suppress(OSError):
            while kind := stream.read(1):
                body = read_body(stream)
                if kind == b"S" and body.startswith(SERVER_VERSION):
                    body = SERVER_VERSION + b"8.0.2\0"
                self.request.sendall(message(kind, body))

    def rewritten(self, sql):
        with self.server.log.open("a") as file:
            file.write(json.dumps({"session": self.client_address[1], "sql": sql}) + "\n")
        if copy := COPY.fullmatch(sql):
            return f"insert into {copy[1]} select * from {self.copied(copy[2])}"
        for pattern, replacement in REWRITES.items():
            sql = re.sub(pattern, replacement, sql)
        return sql

    def copied(self, key):
        """The object as a table. Like COPY, the insert from it goes by position."""
        rows, name = (
            pq.read_table(io.BytesIO(self.server.objects[f"/{key}"])),
            f"copied.t{secrets.token_hex(8)}",
        )
        columns = [f"{field.name} {DIALECT.sql_type(type_of(field.type))}" for field in rows.schema]
        with self.server.postgres.connect(self.server.database) as db:
            db.execute("set standard_conforming_strings = on")
            db.execute(f"create table {name} ({', '.join(columns)})")
            with db.cursor().copy(f"copy {name} from stdin") as stream:
                for row in rows.to_pylist():
                    stream.write_row(list(row.values()))
        return name


@contextmanager
def relay(postgres, database, objects, log):
    """Gives the port. `objects` is the content of the S3 store, by path."""
    with postgres.connect(database) as db:
        db.execute(SETUP.format(database=database))
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.postgres, server.database, server.objects, server.log = (
            postgres,
            database,
            objects,
            log,
        )
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
