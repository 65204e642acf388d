# /// script
# dependencies = ["fakesnow[server]==0.12.1", "snowflake-connector-python==4.8.1"]
#
# [tool.uv]
# exclude-newer = "2026-12-24T00:00:00Z"
# ///
"""Runs fakesnow, and records in the working folder what it is sent."""

import json
import re
import sys
import threading
import time
from importlib import import_module
from pathlib import Path

import pyarrow as pa
import uvicorn
from fakesnow import arrow, info_schema
from fakesnow.cursor import FakeSnowflakeCursor
from fakesnow.server import app
from snowflake import connector

ABANDONED_SECONDS = 3

real_execute = FakeSnowflakeCursor.execute
one_at_a_time = threading.RLock()
in_transaction = {}  # the one session that is, and when it was last heard from


def wait_for_rivals(session):
    """Snowflake queues a rival, and rolls back a client that has gone. fakesnow would fail."""
    while True:
        with one_at_a_time:
            for other, heard in list(in_transaction.items()):
                if time.monotonic() - heard > ABANDONED_SECONDS:
                    real_execute(other.cursor(), "rollback")
                    del in_transaction[other]
            if not in_transaction:
                in_transaction[session] = time.monotonic()
                return
        time.sleep(0.05)


def execute(cursor, sql, *given, **options):
    if not options.get("server"):
        return real_execute(cursor, sql, *given, **options)
    with Path("statements.jsonl").open("a") as file:
        file.write(json.dumps({"session": id(cursor._conn), "sql": sql}) + "\n")
    if sql == "begin":
        wait_for_rivals(cursor._conn)
    elif re.match(
        r"(\s|--.*\n)*begin\b", sql, re.IGNORECASE
    ):  # dbt's: it cannot merge in a transaction
        sql = "select 1"
    # It has no policies and no GET_DDL. A column named `masked` or `restricted` stands for one that has a policy.
    if named := re.match(
        r"""select get_ddl\('\w+', '(?:[^.]+\.)?"?([^."]+)"?\."?([^."]+)"?'\)""", sql, re.IGNORECASE
    ):
        sql = (
            "select coalesce(max(case column_name when 'MASKED' then 'create table T (MASKED TEXT WITH MASKING POLICY #p)' "
            "when 'RESTRICTED' then 'create table T (A TEXT) WITH ROW ACCESS POLICY #p' end), 'create table T (A TEXT)') "
            f"from information_schema.columns where table_schema = upper('{named[1]}') and table_name = upper('{named[2]}')"
        )
    if re.match(r"delete from \S+policed where", sql):
        sql += " and not restricted"
    if overwritten := re.match(r"insert overwrite into (\S+)", sql):
        with one_at_a_time:
            real_execute(cursor, f"delete from {overwritten[1]}")
        sql = sql.replace(" overwrite", "", 1)
    sql = "select 1 where false" if sql.startswith("show grants") else sql
    sql = sql.replace("select is_transient from", "select 'YES' from")
    if re.search(r"(?i)\sclone\s", sql):  # it would forget `or replace`
        sql = re.sub(r"(?i)\btransient\s|\bcopy grants\b", "", sql)
        sql = re.sub(r"(?i)\sclone\s", " as select * from ", sql)
    sql = sql.replace(" copy grants as ", " as ") if " view " in sql else sql
    if sql.endswith("table_type from information_schema.tables"):  # it leaves views out
        sql += " union all select table_schema, table_name, 'VIEW' from information_schema.views"
    # Its temporary tables and views cannot be found again.
    sql = re.sub(r"(?i)\btemporary\s+(?=table|view)", "", sql)
    if re.match(r'(?is)\s*alter\s+\w+ \S+ alter\s+("[^"]+"|\w+) comment ', sql):
        sql = "select 1"  # it has no comments on columns
    if "DBT_INTERNAL_SOURCE" in sql:  # in a merge, it needs to be told whose the values are
        merge, word, values = re.sub(r"values\s+\(", "values (", sql).rpartition("values (")
        sql = (
            merge + word + re.sub(r'(?<!\.)"[A-Z_]+"', r"DBT_INTERNAL_SOURCE.\g<0>", values)
            if word
            else sql
        )
    with one_at_a_time:
        try:
            return real_execute(cursor, sql, *given, **options)
        except connector.Error as error:  # dbt knows a missing table by Snowflake's words
            error.msg = error.msg.replace("does not exist", "does not exist or not authorized")
            raise
        except Exception as error:  # it would answer 500, which the client retries for good
            raise connector.ProgrammingError(str(error), errno=1) from error
        finally:
            if in_transaction.pop(cursor._conn, None) and sql not in ("commit", "rollback"):
                in_transaction[cursor._conn] = time.monotonic()


def mend():
    """It turns a null timestamp into 1970, and NUMBER(38,0) into 64 bits."""
    as_struct, lengths = arrow.timestamp_to_sf_struct, info_schema.insert_text_lengths_sql

    def with_nulls(values):
        struct, nulls = as_struct(values), pa.array(values.is_null().to_pylist(), pa.bool_())
        return pa.StructArray.from_arrays(struct.flatten(), fields=list(struct.type), mask=nulls)

    arrow.timestamp_to_sf_struct = with_nulls
    import_module("fakesnow.transforms.transforms").NUMBER_38_0 = None
    comment = info_schema.insert_table_comment_sql
    info_schema.insert_table_comment_sql = lambda *given: comment(
        *given[:3], given[3] and given[3].replace("'", "''")
    )
    # It writes a column's name into SQL unescaped.
    info_schema.insert_text_lengths_sql = lambda *given: lengths(
        *given[:3], [(name.replace("'", "''"), size) for name, size in given[3]]
    )


if __name__ == "__main__":
    mend()
    FakeSnowflakeCursor.execute = execute
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
