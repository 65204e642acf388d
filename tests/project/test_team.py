"""Several people on one warehouse: environments, diffs and grants."""

import json
import os
import random
import re
import shutil
from dataclasses import replace

import psycopg
import pytest
from projects import code_blocks
from test_marts import SOURCES, load
from test_publishing import numbers, sales
from warehouse_under_test import CLOUDS, parameters

from elt.project.connection_formats import as_json, parse

MODELS = {
    "stg_sales.sql": "select id, amount from {{ source('sales', 'sales') }}",
    "marts/taxed.sql": "select id, amount * 1 as gross from {{ ref('stg_sales') }}",
    "marts/revenue.sql": "select sum(gross) as total from {{ ref('taxed') }}",
    "marts/counted.sql": "select count(*) as sales from {{ ref('stg_sales') }}",
    "marts/taxed.yml": 'models: [{name: taxed, description: "It\'s gross", columns: [{name: id, description: A sale, data_tests: [unique]}]}]',
    "sources.yml": SOURCES,
}


def with_models(project):
    for name, text in MODELS.items():
        project.write(f"dbt/models/{name}", text)
    return project


def published(project):
    load(with_models(project), sales("a", (1, 10), (2, 20), (3, 30)))
    project.elt("build")
    return project


def engineer_of(production, make_project, postgres, name):
    """A checkout with no lake, whose role reads production and makes schemas."""
    connection = parse("w", production.env["AIRFLOW_CONN_WAREHOUSE"])
    role, checkout = (
        f"{name}_{os.urandom(4).hex()}",
        with_models(make_project(warehouse="postgres", example=False)),
    )
    with postgres.connect(connection.schema) as db:
        db.execute(f"create role {role} login password 'x' in role pg_read_all_data")
        db.execute(f"grant create on database {connection.schema} to {role}")
    checkout.env["AIRFLOW_CONN_WAREHOUSE"] = as_json(replace(connection, login=role, password="x"))
    return checkout


@pytest.mark.parametrize(
    "kind", parameters("duckdb", "postgres", *CLOUDS, slow=["postgres", *CLOUDS])
)
def test_an_environment_has_only_what_differs_and_a_diff_says_what_that_does(project_on, kind):
    project = published(project_on(kind, example=False))
    prefix = project.env.get("AIRFLOW__ELT__SCHEMA_PREFIX", "")
    changed = "select id + id / 3 * 0 as id, amount * id as gross, 'x' as note from {{ ref('stg_sales') }} where id < 3 union all select 7, 1, 'y'"
    project.write("dbt/models/marts/taxed.sql", changed.replace(" + id / 3 * 0 as id", ""))

    marts = json.loads(project.elt("diff", "--json", "--env", "tax").stdout)["marts"]
    counts = {m["name"]: (m["added"], m["removed"], m["changed"]) for m in marts}
    assert counts == {"marts.revenue": (1, 1, 0), "marts.taxed": (1, 1, 1)}
    assert marts[1]["columns"]["added"] == ["note"] and list(
        map(float, marts[1]["sums"]["gross"])
    ) == [60, 51]
    both = f"select a.total, b.total as own from marts.revenue as a, {prefix}tax_marts.revenue as b"
    assert numbers(project, both) == [60, 51]
    assert project.elt("sql", f"select * from {prefix}tax_marts.counted", check=False).returncode

    status = json.loads(project.elt("status", "--json").stdout)
    assert [(each["name"], each["days"]) for each in status["environments"]] == [("tax", 0)]
    assert (
        f"Dropped {prefix}tax_marts, {prefix}tax_staging"
        in project.elt("build", "--env", "tax", "--drop").stdout
    )
    assert numbers(project, "select total from marts.revenue") == [60]


@pytest.mark.slow
def test_the_page_on_working_as_a_team(project_on, make_project, postgres):
    production = published(project_on("postgres", example=False))
    mine = engineer_of(production, make_project, postgres, "one")
    mine.edit("dbt/models/marts/taxed.sql", "* 1", "* 1.19")
    first, granting = (
        "".join(block.replace("uv run ", "")) for block in code_blocks("docs/team.md", "sh")
    )
    said = mine.run("bash", "-euc", first).stdout
    for line in "".join(code_blocks("docs/team.md", "text")).splitlines():
        assert line in said
    markdown = mine.elt("diff", "--markdown").stdout
    assert "| marts.taxed | 3 | 3 | 0 | 0 | 3 |" in markdown and "+19.00%" in markdown
    assert not re.search(r"11\.9|71\.4", markdown)
    assert "--env NAME" in mine.elt("build", check=False).stderr

    connection = parse("w", production.env["AIRFLOW_CONN_WAREHOUSE"])
    with postgres.connect(connection.schema) as db:
        db.execute("drop role if exists dashboards; create role dashboards")
        production.run("bash", "-euc", granting)
        production.write("dbt/models/marts/later.sql", "select 1 as one")
        production.elt("build")
        comments = "select obj_description('marts.taxed'::regclass), col_description('marts.taxed'::regclass, 1)"
        assert db.execute(comments).fetchall() == [("It's gross", "A sale")]
        assert db.execute(
            "select count(*) from pg_namespace where nspname ~ '^(diff|tax)_'"
        ).fetchone() == (0,)
        db.execute("set role dashboards; table marts.later; table marts.taxed")
        for hidden in ("raw.sales", "staging.stg_sales"):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                db.execute(f"table {hidden}")


@pytest.mark.slow
def test_productions_marts_only_ever_hold_what_the_scheduler_built(
    project_on, make_project, postgres
):
    chance, production = random.Random(25), published(project_on("postgres", example=False))
    engineers = {
        name: engineer_of(production, make_project, postgres, name) for name in ("one", "two")
    }
    engineers["two"].env["AIRFLOW_CONN_WAREHOUSE"] = production.env[
        "AIRFLOW_CONN_WAREHOUSE"
    ]  # may write anything
    total, commands = (
        60,
        [
            ("build", "--env"),
            ("diff", "--env"),
            ("build", "--env"),
            ("build", "--drop", "--env"),
            (),
        ],
    )
    turns = [(name, command) for name in engineers for command in commands]
    chance.shuffle(turns)
    for number, (name, command) in enumerate(turns, 4):
        own = engineers[name]
        own.write(
            "dbt/models/stg_sales.sql",
            MODELS["stg_sales.sql"].replace("amount", f"amount + {number} as amount"),
        )
        with own.start(*((*command, name) if command else ("build",))) as theirs:
            # The amounts become decimals halfway, which no engineer's view may prevent.
            amount = number + 0.5 * (number > 8)
            load(production, sales(f"p{number}", (number, amount)))
            production.elt("build")
            said = theirs.communicate()[0]
        assert theirs.returncode == (not command), said
        total += amount
        assert (
            numbers(
                production, "select total, (select sum(gross) from marts.taxed) from marts.revenue"
            )
            == [total] * 2
        )


@pytest.mark.slow
def test_old_environments_and_marts_with_no_model_are_cleaned_away(project_on):
    project = published(project_on("duckdb", example=False))
    project.edit("dbt/models/marts/taxed.sql", "* 1", "* 2")
    project.elt("build", "--env", "old")
    shutil.move(project.path / "dbt/models/marts/counted.sql", project.path)
    import duckdb

    with duckdb.connect(project.path / ".elt/warehouse.duckdb") as db:
        db.execute(
            "create table marts.by_hand as select 1; create schema bi_marts; create table bi_marts.t as select 1"
        )
        for schema, mark in db.execute(
            "select schema_name, table_name from duckdb_tables() where table_name like '_elt_env%'"
        ).fetchall():
            db.execute(f"alter table {schema}.{mark} rename to _elt_env_20200101000000_old")
    assert "bi_marts is in use" in project.elt("build", "--env", "bi", check=False).stderr
    assert "No model makes marts.counted any more" in project.elt("status").stdout
    assert "Dropped the environment old" in project.elt("clean").stdout
    project.elt("clean", "--models", "--yes")
    left = "select schema_name || '.' || table_name from duckdb_tables() where schema_name <> 'raw' order by 1"
    assert project.sql(left) == ["bi_marts.t", "marts.by_hand", "marts.revenue", "marts.taxed"]


@pytest.mark.slow
def test_a_projects_tests_use_its_own_kind_of_warehouse(make_project, postgres):
    project = make_project(warehouse="postgres", example=False)
    project.write("dbt/models/marts/m.sql", "select to_char(date '2024-03-01', 'YYYY') as year")
    assert "The models were not checked, since that needs postgres" in project.run("pytest").stdout
    project.env["ELT_TEST_WAREHOUSE"] = as_json(postgres.new_database())
    assert "3 passed" in project.run("pytest").stdout
    project.write("dbt/models/marts/m.sql", "select round(sum(1.5::float8), 2) as budget")
    assert (
        "function round(double precision, integer) does not exist"
        in project.run("pytest", check=False).stdout
    )
