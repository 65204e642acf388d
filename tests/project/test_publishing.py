"""Readers see a build only once it has passed, and then all of it."""

import json
import os
import random
import re
import signal
import subprocess
import threading
import time
from contextlib import contextmanager

import psycopg
import pytest
from test_marts import BUILD, CONFIG, EVERYTHING, SOURCES, build, load
from warehouse_under_test import CLOUDS, parameters

STG = "{{ ref('stg_sales') }}"
NEW_ROWS = "{% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}"
MODELS = {
    "models/stg_sales.sql": "select * from {{ source('sales', 'sales') }}",
    "models/marts/revenue.sql": f"select sum(amount) as total from {STG}",
    "models/marts/by_load.sql": CONFIG + EVERYTHING,
    "models/marts/merged.sql": "{{ config(materialized='incremental', unique_key='id') }}"
    + f"select id, amount from {STG} {NEW_ROWS}",
    "models/marts/live.sql": "{{ config(materialized='view') }}"
    + f"select id, 1 as form from {STG}",
    "snapshots/history.sql": "{% snapshot history %} {{ config(unique_key='id', strategy='check', "
    + f"check_cols=['amount']) }}}} select id, amount from {STG} {{% endsnapshot %}}",
    # It comes last, so that dbt has built all else by the time it fails.
    "tests/no_refunds.sql": "select m.id, m.amount from {{ ref('merged') }} as m, {{ ref('revenue') }} as r, "
    "{{ ref('by_load') }} as b, {{ ref('history') }} as h where m.amount < 0 group by 1, 2",
}
ALL = (
    "select (select total from marts.revenue), (select sum(amount) from marts.by_load), "
    "(select sum(amount) from marts.merged), (select sum(amount) from staging.history), "
    "(select max(form) from marts.live)"
)


def with_models(project):
    project.write("dbt/models/sources.yml", SOURCES)
    for name, text in MODELS.items():
        project.write(f"dbt/{name}", text)
    return project


def numbers(project, query):
    return [float(value) for row in project.sql(query) for value in row.split(",")]


def sales(partition, *rows):
    return "sales", partition, "id,amount\n" + "".join(f"{n},{amount}\n" for n, amount in rows)


@pytest.fixture(params=parameters("duckdb", "postgres", *CLOUDS, slow=["duckdb", *CLOUDS]))
def project(request, project_on):
    return with_models(project_on(request.param, example=False))


@pytest.fixture
def pg(project_on, postgres):
    project = with_models(project_on("postgres", example=False))
    database = json.loads(project.env["AIRFLOW_CONN_WAREHOUSE"])["schema"]
    project.connect = lambda: postgres.connect(database)
    return project


def test_a_build_that_fails_changes_nothing_and_leaves_no_trace(project):
    load(project, sales("a", (1, 10)))
    build(project)
    project.edit("dbt/models/marts/live.sql", "1 as form", "2 as form")
    load(project, sales("b", (2, -9979)))
    said = build(project, check=False)
    assert re.search(r"Held back since .* UTC: marts.by_load, marts.live, marts.merged", said), said
    assert numbers(project, ALL) == [10, 10, 10, -9969, 1]  # the snapshot's own inputs have passed
    assert project.sql(re.search('elt sql "(.*)"', said)[1]) == ["2,-9979"]

    load(project, sales("a", (1, 11)), sales("b", (2, 5)))
    build(project)
    assert numbers(project, ALL) == [16, 16, 15, -9953, 2]  # `merged` has kept the 10


@pytest.mark.slow
def test_new_columns_and_types_wait_too_and_plain_dbt_confuses_nothing(project):
    project.edit(
        "dbt/models/marts/merged.sql", "id')", "id', on_schema_change='append_new_columns')"
    )
    load(project, sales("a", (1, 10)))
    build(project)
    project.edit("dbt/models/marts/merged.sql", "id, amount", "id, amount, 7 as added_later")
    project.edit("dbt/models/marts/revenue.sql", "select", "select count(*) as sales,")
    is_bigquery = "warehouse: bigquery" in project.read(".copier-answers.yml")
    refund = -2 if is_bigquery else -2.5  # BigQuery merges no fraction into integers
    load(project, sales("b", (2, refund)))
    assert "no_refunds" in build(project, check=False)
    assert numbers(project, "select * from marts.merged, marts.revenue") == [1, 10, 10]
    load(project, sales("b", (2, 2)))
    build(project)
    assert project.sql("select max(added_later), max(sales) from marts.merged, marts.revenue") == [
        "7,2"
    ]

    project.edit("dbt/models/marts/live.sql", "1 as form", "2 as form")
    project.elt("exec", "dbt", "run", "--select", "live")
    project.edit("dbt/models/marts/live.sql", "2 as form", "1 as form")
    build(project)
    assert project.sql("select max(form) from marts.live") == ["1"]


@pytest.mark.slow
def test_a_snapshots_history_comes_back_from_the_lake(project, project_on):
    for amount in (1, 2, 3):
        load(project, sales("a", (1, amount), (2, 7)))
        build(project, "+history")
    history = "select id, amount, dbt_valid_to is null from staging.history order by 1, 2"
    saved = project.sql(history)
    assert saved == ["1,1,false", "1,2,false", "1,3,true", "2,7,true"]
    other = with_models(project_on("postgres", example=False))
    other.env["ELT_HOME"] = str(project.path / ".elt")
    other.elt("reload")
    assert other.sql(history) == saved
    # It takes only new ids, so a rebuild would have the last amount, and not the first.
    assert numbers(other, "select id, amount from marts.merged order by 1") == [1, 1, 2, 7]

    if prefix := project.env.get("AIRFLOW__ELT__SCHEMA_PREFIX"):  # and into this kind of warehouse
        project.env["AIRFLOW__ELT__SCHEMA_PREFIX"] += "b_"
        project.elt("reload")
        assert project.sql(history.replace("staging.", f"{prefix}b_staging.")) == saved


@pytest.mark.slow
def test_another_dags_bad_load_does_not_get_in_through_a_shared_mart(project_on):
    project = with_models(project_on("duckdb", example=False))
    project.write("dbt/tests/no_refunds.sql", f"select * from {STG} where amount < 0")
    joined = f"select sum(amount) as total from {STG}, {{{{ source('shops', 'shops') }}}}"
    project.write("dbt/models/marts/joined.sql", joined)
    load(project, sales("a", (1, 10)), ("shops", "all", "size\n1\n"))
    build(project)
    load(project, sales("b", (2, -1)))
    assert "no_refunds" in build(project, "source:shops+", check=False)
    assert project.sql("select * from marts.joined") == ["10"]
    problems = json.loads(project.elt("status", "--json", check=False).stdout)["problems"]
    assert re.search(
        r'no_refunds failed.* Held back since .*: marts.joined\..* elt sql "', problems[0]
    )

    assert "b: from 1 row" in project.elt("undo", "sales", "--yes").stdout
    assert "Nothing needs a person" in project.elt("status").stdout
    assert "further" not in project.elt("undo", "sales", "--yes", "--no-dbt").stdout
    assert "It has no rows now" in project.elt("status").stdout


@pytest.mark.slow
def test_on_duckdb_comments_indexes_and_views_of_others_outlast_a_build(project_on):
    import duckdb

    project = with_models(project_on("duckdb", example=False))
    load(project, sales("a", (1, 10)))
    build(project)
    with duckdb.connect(project.path / ".elt/warehouse.duckdb") as db:
        db.execute(
            "comment on table marts.revenue is 'it''s net'; comment on column marts.revenue.total is 'EUR';"
            "create index mine on marts.revenue (total); create view main.report as select total from marts.revenue"
        )
    build(project)
    kept = (
        "select t.comment, c.comment, index_name from duckdb_tables() t join duckdb_columns() c using (table_name) "
        "join duckdb_indexes() using (table_name) where table_name = 'revenue'"
    )
    assert project.sql(kept) == ["it's net,EUR,mine"]
    project.edit("dbt/models/marts/revenue.sql", "as total", "as other")
    project.write("dbt/models/marts/apart.sql", "select 7 as n")
    project.write("dbt/models/marts/after.sql", "select other from {{ ref('revenue') }}")
    said = build(project, check=False)
    assert "would lose the view main.report" in said and "marts.after, marts.revenue." in said
    assert project.sql("select * from main.report, marts.apart") == ["10,7"]


HANGING = """
create schema bi;
create view bi.report as select total from marts.big;
create view bi.rows as select id from staging.stg_sales;
create materialized view bi.summary as select count(*) from bi.report;
create index mine on marts.big (total);
comment on table marts.big is 'it''s net'; comment on column marts.big.total is 'EUR';
grant select on marts.big, bi.report to {role}; grant select (id) on marts.by_load to {role};
alter table marts.big enable row level security; create policy few on marts.big to {role} using (total < 9);
create policy few on marts.by_load using (id < 9);
alter default privileges in schema marts grant select on tables to {role}
"""
STILL_HANGING = """
select (select count(*) from bi.report), (select count(*) from bi.rows), (select * from bi.summary) > 0,
    to_regclass('marts.mine')::text, obj_description('marts.big'::regclass), relrowsecurity,
    (select description from pg_description where objoid = oid and objsubid > 0),
    (select count(*) from pg_policies), has_table_privilege(%(role)s, 'marts.big', 'select'),
    has_table_privilege(%(role)s, 'bi.report', 'select'), has_column_privilege(%(role)s, 'marts.by_load', 'id', 'select'),
    has_table_privilege(%(role)s, 'marts.by_load', 'select')
from pg_class where oid = 'marts.big'::regclass
"""
BIG = "select total from {{ ref('revenue') }}, generate_series(1, 50000) as n"


@pytest.mark.slow
def test_on_postgres_all_that_hangs_on_a_model_outlasts_a_build(pg):
    pg.write("dbt/models/marts/big.sql", BIG)
    load(pg, sales("a", (1, 10)))
    build(pg)
    role = {"role": f"bi_{os.urandom(4).hex()}"}
    kept = (True, "marts.mine", "it's net", True, "EUR", 2, True, True, True, False)
    with pg.connect() as db:
        db.execute(f"create role {role['role']}; {HANGING.format(**role)}")

        def check(rows):
            assert db.execute(STILL_HANGING, role).fetchone() == (50000, rows, *kept)

        load(pg, sales("b", (2, 5)))
        build(pg)
        check(2)
        pg.write("dbt/models/marts/added.sql", "select 1 as one")
        pg.edit("dbt/models/marts/big.sql", "select", "select n,")
        pg.edit("dbt/models/stg_sales.sql", "select *", "select 0 as first, *")
        load(pg, sales("c", (3, 0.5)))
        build(pg)
        check(3)
        assert db.execute("select max(total) from bi.report").fetchone() == (15.5,)
        assert db.execute(
            "select has_table_privilege(%(role)s, 'marts.added', 'select')", role
        ).fetchone()[0]

        db.execute("create view bi.numbers as select n from marts.big")
        pg.edit("dbt/models/marts/big.sql", "select n,", "select")
        pg.write("dbt/models/marts/apart.sql", "select 7 as n")
        assert "would lose the view bi.numbers" in build(pg, check=False)
        assert db.execute("table marts.apart").fetchone() == (7,)
        check(3)


@pytest.mark.slow
def test_what_another_role_owns_is_kept_or_named(pg):
    load(pg, sales("a", (1, 10)))
    role, given = f"elt_{os.urandom(4).hex()}", json.loads(pg.env["AIRFLOW_CONN_WAREHOUSE"])
    pg.env["AIRFLOW_CONN_WAREHOUSE"] = json.dumps(given | {"login": role, "password": "hush-hush"})
    with pg.connect() as db:
        db.execute(f"create role {role} login password 'hush-hush'")
        db.execute(
            f"grant create on database {given['schema']} to {role}; drop schema raw, raw_partitions cascade"
        )
        pg.elt("reload")
        db.execute("create schema bi; create view bi.v as select total from marts.revenue")
        pg.edit("dbt/models/marts/revenue.sql", "as total", "as total, 1 as one")
        build(pg)
        pg.edit("dbt/models/marts/revenue.sql", "select", "select 0 as first,")
        assert "would lose the view bi.v of postgres" in build(pg, check=False)
        pg.elt("build", "revenue", "--env", "mine")
        db.execute("create view bi.w as table mine_marts.revenue")
        assert "view bi.w" in pg.elt("build", "--env", "mine", "--drop", check=False).stderr
        db.execute("drop view bi.v; create unique index on marts.revenue (total)")
        db.execute("create table bi.notes (total numeric references marts.revenue (total))")
        assert "would lose the table bi.notes of postgres" in build(pg, check=False)


@contextmanager
def polling(connect, query, isolation="read committed"):
    """Gives the list of all answers, each with how long it took."""
    answers, stop = [], threading.Event()

    def poll():
        with connect() as db:
            db.execute(f"set default_transaction_isolation = '{isolation}'")
            while not stop.wait(0.01):
                began = time.monotonic()
                try:
                    answer = db.execute(query).fetchall()
                except psycopg.Error as error:
                    answer = error
                answers.append((answer, time.monotonic() - began))

    (thread := threading.Thread(target=poll)).start()
    try:
        yield answers
    finally:
        stop.set()
        thread.join()


@pytest.mark.slow
def test_an_open_transaction_keeps_no_dashboard_waiting(pg):
    pg.write("dbt/models/marts/big.sql", BIG)
    load(pg, sales("a", (1, 10)))
    build(pg)
    load(pg, sales("b", (2, 5)))
    pg.env["AIRFLOW__ELT__LOCK_WAIT_SECONDS"] = "8"
    query = "select max(total) from marts.big, (select 1 from marts.live limit 1) as live"
    with pg.connect() as db, db.transaction(), polling(pg.connect, query) as answers:
        db.execute(f"set application_name = 'reports'; {query}")
        build(pg)  # new rows need no lock
        pg.edit("dbt/models/marts/big.sql", "select", "select n,")
        named = rf"is in use by process {db.info.backend_pid} \(user \w+, program reports"
        assert re.search(f"marts.big {named}", build(pg, check=False))
        load(pg, sales("b", (2, 6)))
        with pytest.raises(AssertionError, match=f"raw.sales {named}"):
            load(pg, ("sales", "b", "id,amount,note\n2,6,new\n"))
    assert {answer[0] for answer, _ in answers} == {(10,), (15,)}
    assert max(seconds for _, seconds in answers) < 6  # it would queue for all eight


@pytest.mark.slow
def test_every_answer_is_that_of_a_build_that_passed(pg):
    chance, good, amounts = random.Random(23), {10}, {"p0": 10}
    pg.write("dbt/models/marts/big.sql", BIG)
    pg.write(
        "dbt/tests/no_refunds.sql",
        "select 1 from {{ ref('by_load') }}, {{ ref('big') }} where amount < 0 limit 1",
    )
    load(pg, sales("p0", (0, 10)))
    build(pg)
    query = "select min(total), (select sum(amount) from marts.by_load) from marts.big"
    with (
        polling(pg.connect, query) as answers,
        polling(pg.connect, query, "repeatable read") as more,
    ):
        fates = ["passes", "fails", "is killed", "is killed", "has a rival"] * 2
        for number, fate in enumerate(chance.sample(fates, len(fates)), 1):
            is_bad = fate == "fails" or (fate == "is killed" and number % 2)
            amounts["p1"] = (-1 if is_bad else 1) * number * 100
            load(pg, sales("p1", (number, amounts["p1"])))
            good |= set() if is_bad else {sum(amounts.values())}
            builds = [
                subprocess.Popen(
                    ["python", "-c", f"import logging; logging.basicConfig(level='INFO'); {BUILD}"],
                    cwd=pg.path, env=pg.env, stderr=subprocess.PIPE, text=True, start_new_session=True,
                )
                for _ in range(1 + (fate == "has a rival"))
            ]  # fmt: skip
            if fate == "is killed":
                at = f"{chance.randint(3, 8)} of 8 "
                assert any(at in line for line in builds[0].stderr)
                time.sleep(chance.random() * 0.3)
                chance.choice([os.kill, os.killpg])(builds[0].pid, signal.SIGKILL)
            for process in builds:
                said = process.communicate()[1]
                assert fate == "is killed" or bool(process.returncode) == is_bad, said
        load(pg, sales("p1", (99, 1)))
        build(pg)
        time.sleep(0.5)
    seen = {tuple(answer) if isinstance(answer, list) else answer for answer, _ in answers + more}
    assert seen <= {((total, total),) for total in good | {11}}
    assert len(seen) >= 6
