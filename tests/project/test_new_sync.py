"""`elt new --cursor`, and the DAG and the models that it writes."""

from dataclasses import replace

import pytest
import yaml
from projects import files_of
from warehouse_under_test import CLOUDS, parameters

from elt.project.connection_formats import as_json

SHOP = (
    "create schema shop",
    "set search_path = shop",
    "create table customers (id serial primary key, email text, card text, updated_at timestamptz)",
    """create table orders (
        id int primary key, customer_id int references customers, "Amount" numeric(12, 2),
        valid_to timestamptz, updated_at timestamptz
    )""",
    "create table refunds (id int primary key, amount numeric(12, 2), updated_at timestamptz)",
    "create table countries (code text primary key, name text) partition by list (code)",
    "create table some_countries partition of countries default",
    "comment on table orders is 'One order: {{ 1 / 0 }} {% or %} \"none\"'",
    "comment on column orders.customer_id is 'Who paid'",
    "insert into customers select n, 'hush' || n, 'hush', '2024-03-01' from generate_series(1, 4) as n",
    "insert into orders select n, 1, n * 1.5, 'infinity', date '2024-03-01' + n from generate_series(1, 6) as n",
    "insert into countries values ('NO', 'Norway')",
)


@pytest.mark.slow
@pytest.mark.parametrize("kind", parameters("duckdb", "postgres", *CLOUDS))
def test_a_whole_schema_stays_equal_to_its_source(project_on, source_of, kind):
    project, source = project_on(kind, example=False), source_of("postgres")
    project.env["AIRFLOW_CONN_OPS"] = source.variable
    source(*SHOP)
    private = ("--hash-columns", "email", "--drop-columns", "card")
    flags = ("--schema", "shop", "--cursor", "updated_at", "--deletes", "--every", "hour", *private)
    said = project.elt("new", "shop", "--from", "connection:ops", *flags).stdout
    assert "gets valid_to as text" in said
    assert "some_countries" not in said and len(project.read("dags/shop.py").splitlines()) < 50
    (model,) = yaml.safe_load(project.read("dbt/models/staging/shop/stg_shop_orders.yml"))["models"]
    assert model["columns"][1]["description"] == "Who paid"
    assert model["columns"][1]["data_tests"][0]["relationships"]["config"] == {"severity": "warn"}

    said = project.elt("run", "shop").stdout
    assert "raw.shop_orders: 6 rows new or changed" in said and "4 models built" in said
    source(
        "update orders set \"Amount\" = 99.99, updated_at = '2024-04-01' where id = 1",
        "delete from orders where id = 2",
        "alter table orders add column channel text default 'web'",
        "delete from customers where id > 1",
        "alter table refunds rename to gone",
    )
    failed = project.elt("run", "shop", check=False)
    assert failed.returncode == 1 and "1 model built" in failed.stdout
    assert (
        "3 of the 4 rows of raw.shop_customers" in failed.stdout
        and "renamed refunds to gone" in failed.stdout
    )
    integer = "int64" if kind == "bigquery" else "int"
    staged = project.sql(
        f"select id, cast(amount * 100 as {integer}), channel from staging.stg_shop_orders order by 1"
    )
    expected = source('select id, ("Amount" * 100)::int, channel from orders order by 1')
    assert staged == [",".join(map(str, row)) for row in expected]
    stored = [file for file in (project.path / ".elt").rglob("*") if file.is_file()]
    assert not [file for file in stored if b"hush" in file.read_bytes()]

    if kind != "duckdb":
        source("alter table gone rename to refunds")
        said = project.elt("run", "shop", "--param", "allow_mass_delete=true").stdout
        assert (
            "raw.shop_customers: 3 rows deleted" in said and "raw.shop_orders: no changes" in said
        )
        assert project.sql("select id, length(email) from staging.stg_shop_customers") == ["1,64"]


@pytest.mark.slow
def test_each_form_runs_with_no_edit_and_passes_the_linters(make_project, source_of, mypy):
    project, source = make_project(example=False), source_of("mysql")
    project.env["AIRFLOW_CONN_OPS"] = source.variable
    source(
        "set sql_mode = ''",
        "create table `Order Lines` (id int primary key, shipped datetime, updated_at datetime)",
        "insert into `Order Lines` values (1, '0000-00-00', '2024-03-01'), (2, null, '2024-03-02')",
        "create table log (line text, updated_at datetime)",
    )
    ops, cursor = ("--from", "connection:ops"), ("--cursor", "updated_at")
    forms = {
        "one": (*ops, "--table", "Order Lines", *cursor),
        "two": (*ops, "--table", "Order Lines", "--table", "log", *cursor, "--deletes"),
        "whole": (*ops, "--schema", source.connection.schema),
        "asked": (
            *ops,
            "--query",
            "select id, updated_at from `Order Lines`",
            "--key",
            "id",
            *cursor,
        ),
        "days": (*ops, "--table", "Order Lines", "--key", "id", "--date-column", "updated_at"),
        "api": ("--from", "python", "--key", "id", *cursor, "--hash-columns", "email"),
    }
    for name, flags in forms.items():
        project.elt("new", name, *flags)
    for name in forms:
        project.elt("run", name)
    for model in ("one", "two_order_lines", "whole_order_lines", "asked", "days"):
        assert project.sql(f"select id from staging.stg_{model} order by 1") == ["1", "2"]
    assert "raw.api: no changes" in project.elt("run", "api").stdout
    project.run("ruff", "check")
    project.run("ruff", "format", "--check", "--diff")
    project.run("sqlfluff", "lint", "dbt/models")
    mypy(project)

    before = files_of(project.path)
    for flags, message in (
        (("--table", "log", *cursor), "Give --key"),
        (("--table", "order lines"), "Did you mean Order Lines?"),
        (("--schema", "nope"), "has no schema 'nope'"),
        (("--table", "log", "--drop-columns", "lien"), "No table has the column 'lien'"),
        (
            ("--query", "select 1 as k, updated_at from `Order Lines`", "--key", "k", *cursor),
            "share their k",
        ),
    ):
        assert message in project.elt("new", "bad", *ops, *flags, check=False).stderr
    assert files_of(project.path) == before


def test_new_names_what_it_leaves_out_and_gives_no_name_to_another_column(make_project, source_of):
    project, source = make_project(example=False), source_of("postgres")
    role = f"reader_{source.connection.schema}"
    source(
        'create table people (id int primary key, "teamId" int, team_id int, api_token text, pay int)',
        "create table hidden (id int primary key); alter table hidden enable row level security",
        "create table closed (id int primary key)",
        f"create role {role} login password 'x'; grant select on hidden to {role}",
        f'grant select (id, "teamId", team_id, api_token) on people to {role}',
    )
    project.env["AIRFLOW_CONN_OPS"] = as_json(replace(source.connection, login=role, password="x"))
    said = project.elt(
        "new", "hr", "--from", "connection:ops", "--schema", "public", "--cursor", "id"
    ).stdout
    for note in (
        "closed is left out",
        "BYPASSRLS",
        "credential: api_token",
        "may not read: pay",
        "'teamId' is team_id_2",
    ):
        assert note in said
    model = project.read("dbt/models/staging/hr/stg_hr_people.sql")
    assert "teamid as team_id_2,\n    team_id,\n" in model and "api_token" not in model
