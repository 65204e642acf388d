"""A live database into DuckDB."""

from functools import partial
from typing import Any

from benchmarks.harness import REPOSITORY, Bench, Cost, cost_of, report
from benchmarks.loading import DLT_SETTINGS, emptied
from elt.project.connection_formats import Connection, as_json

ROWS = 1_000_000
# Orders, with the kinds of column that such a table has. {n} is a row's number.
COLUMNS = {
    "id bigint primary key": "{n}",
    "customer_id int": "{n} * 7919 % 100003",
    "status varchar(10)": "case {n} % 4 when 0 then 'new' when 1 then 'paid' else 'shipped' end",
    "reference varchar(32)": "md5(concat({n}))",
    "quantity int": "1 + {n} % 7",
    "amount numeric(12, 2)": "{n} * 31 % 100000 / 100.0",
    "weight double precision": "{n} * 17 % 9973 / 7e0",
    "note varchar(50)": "case when {n} % 5 = 0 then concat('Leave it at door ', {n} % 90) end",
    "created_at {time}": "{start} + {seconds}",
    "updated_at {time}": "{start} + {seconds}",
}
SYNC = """
import sys
from elt import database
from elt.pipeline.sync.database import follow
print(follow(database.Table("ops", sys.argv[1]), table="t", key=["id"], cursor="updated_at"))
"""
ADBC = """
import duckdb, sys
from adbc_driver_postgresql import dbapi
with dbapi.connect(sys.argv[1]) as source, source.cursor() as cursor:
    cursor.execute("select * from orders")
    rows = cursor.fetch_record_batch()
    with duckdb.connect(".elt/bare.duckdb") as db:
        db.execute("create table t as from rows")
"""
DLT = """
import dlt, sys
from dlt.sources.sql_database import sql_table
url, backend = sys.argv[1:]
extra = {"conn": url.replace("+pymysql", "").replace("+psycopg2", "")} if backend == "connectorx" else {}
table = sql_table(url, table="orders", backend=backend, backend_kwargs=extra, chunk_size=200_000)
destination = dlt.destinations.duckdb(".elt/w.duckdb")
dlt.pipeline("p", ".elt/dlt", destination=destination).run(table, loader_file_format="parquet")
"""


def fill(server: Any, source: Connection, table: str, rows: int) -> None:
    if source.conn_type == "postgres":
        words = {
            "n": "n",
            "time": "timestamptz",
            "start": "timestamptz '2024-01-01'",
            "seconds": "n * interval '1 second'",
        }
        numbers = f"generate_series(1::bigint, {rows}) as n"
    else:
        words = {
            "n": "seq",
            "time": "datetime",
            "start": "timestamp '2024-01-01 00:00:00'",
            "seconds": "interval seq second",
        }
        numbers = f"seq_1_to_{rows}"
    with server.connect(source.schema) as db:
        for statement in (
            f"create table {table} ({', '.join(COLUMNS)})",
            f"insert into {table} select {', '.join(COLUMNS.values())} from {numbers}",
            f"create index {table}_cursor on {table} (updated_at)",
            f"vacuum analyze {table}"
            if source.conn_type == "postgres"
            else f"analyze table {table}",
        ):
            db.cursor().execute(statement.format_map(words))


def _sync(project: Any, source: Connection, table: str) -> Cost:
    return cost_of(emptied(project), "python", "-c", SYNC, table, AIRFLOW_CONN_OPS=as_json(source))


def _against_dlt(bench: Bench, server: Any, driver: str) -> None:
    project, source = bench.project(driver), server.new_database()
    fill(server, source, "orders", ROWS)
    place = f"{source.login}:{source.password or ''}@{source.host}:{source.port}/{source.schema}"
    python = bench.install("dlt", REPOSITORY, "--only-group", "dlt") / "python"

    def other(*command: object) -> Cost:
        return cost_of(emptied(project), *command, **DLT_SETTINGS)

    peers = {
        f"dlt with {backend}": partial(other, python, "-c", DLT, f"{driver}://{place}", backend)
        for backend in ("connectorx", "pyarrow")
    }
    if source.conn_type == "postgres":
        peers["bare ADBC"] = partial(other, "python", "-c", ADBC, f"postgresql://{place}")
    ours, *theirs = bench.medians(partial(_sync, project, source, "orders"), *peers.values())
    for name, cost in zip(peers, theirs, strict=True):
        report(f"A million rows from {source.conn_type}", ours, name, cost)
    if source.conn_type == "postgres":
        fill(server, source, "large", ROWS * 10)
        report("Ten million rows, one run", _sync(project, source, "large"), "one million", ours)


def from_postgres(bench: Bench) -> None:
    from servers import postgres_server

    with postgres_server() as server:
        _against_dlt(bench, server, "postgresql+psycopg2")


def from_mysql(bench: Bench) -> None:
    from servers import mysql_server

    with mysql_server() as server:
        _against_dlt(bench, server, "mysql+pymysql")


def large_table(bench: Bench) -> None:
    """Whole runs that find 100 changes."""
    from servers import postgres_server

    with postgres_server() as server:
        source, sizes = (
            server.new_database(),
            {"small": ROWS // 10, "large": ROWS * 10},
        )
        for table, rows in sizes.items():
            fill(server, source, table, rows)

        def changed_run(project: Any, table: str) -> Cost:
            with server.connect(source.schema) as db:
                spread = f"select n * {sizes[table] // 100} from generate_series(1, 100) as n"
                db.execute(
                    f"update {table} set quantity = quantity + 1, updated_at = now() where id in ({spread})"
                )
            return cost_of(project, "elt", "run", "shop")

        runs = []
        for table in ("large", "small"):
            project = bench.project(f"sync-{table}", example=False)
            project.env["AIRFLOW_CONN_OPS"] = as_json(source)
            project.elt(
                "new",
                "shop",
                "--from",
                "connection:ops",
                "--table",
                table,
                "--cursor",
                "updated_at",
            )
            project.elt("run", "shop")
            runs.append(partial(changed_run, project, table))
        large, small = bench.medians(*runs)
        report("`elt run`, 100 changes among 10 million rows", large, "among 100,000", small)
