"""MongoDB, MySQL's log and Singer taps that others wrote, each two commands from tested models."""

import json
import re
from dataclasses import replace

import pytest
from bson import Decimal128, ObjectId
from test_new_api import passes_its_linters

from elt.project.connection_formats import as_json

pytestmark = pytest.mark.slow


def test_mongodb(make_project, mongo_of, replica_set):
    project, shop = make_project(example=False), mongo_of("replica_set")
    project.env["AIRFLOW_CONN_MONGO"] = f"mongodb://127.0.0.1:{replica_set.connection.port}"
    items = [{"sku": "a", "price": Decimal128("1.25")}, {"sku": "b", "price": Decimal128("2.00")}]
    shop.orders.insert_many(
        {"buyer": {"id": ObjectId(), "password": "hush"}, "items": items, "email": "a@b.c"}
        for _ in range(9)
    )
    shop.create_collection("empty")
    shop.command(
        "create", "buyers", viewOn="orders", pipeline=[{"$project": {"_id": 0, "email": 1}}]
    )
    new = ["new", "app", "--from", "connection:mongo", "--schema", shop.name, "--log", "--history"]
    assert (
        "No table has the field 'emial'"
        in project.elt(*new, "--hash-columns=emial", check=False).stderr
    )
    project.elt(*new, "--hash-columns=email")
    assert "mongodb" in project.read("pyproject.toml")
    passes_its_linters(project)
    project.elt("run", "app")
    assert project.sql("select sum(price)::double from staging.stg_app_orders_items") == ["29.25"]
    assert not re.search("hush|a@b", str(project.sql("from raw.app_orders, raw.app_buyers")))

    assert project.sql("select distinct length(email) from staging.stg_app_buyers") == ["64"]

    shop.orders.update_one({}, {"$set": {"note": "new", "buyer.vip": True}})
    shop.refunds.insert_one({"amount": 1})
    project.elt("run", "app")
    project.elt("new", "app", "--update")
    project.elt("run", "app")
    assert project.sql(
        "select note, amount from staging.stg_app_orders, staging.stg_app_refunds where buyer_vip"
    ) == ["new,1"]
    assert project.sql("select count(*) from staging.stg_app_orders_history") == ["10"]
    project.elt("verify", "app")
    assert "PROBLEM" not in project.elt("status").stdout


def test_the_binary_log(make_project, source_of):
    project, source = make_project(example=False), source_of("mysql9")
    project.env["AIRFLOW_CONN_OPS"] = source.variable
    source(
        "create table people (id int primary key, v text)",
        "insert into people values (1, 'a'), (2, 'a')",
    )
    project.elt(
        "new",
        "crm",
        "--from",
        "connection:ops",
        "--schema",
        source.connection.schema,
        "--log",
        "--history",
    )
    project.elt("run", "crm")
    source("update people set v = 'between' where id = 1", "update people set v = 'b' where id = 1")
    project.elt("run", "crm")
    assert project.sql(
        "select v from staging.stg_crm_people_history where id = 1 order by _valid_from"
    ) == ["a", "between", "b"]
    assert "PROBLEM" not in project.elt("status").stdout


@pytest.mark.parametrize(
    ("kind", "package"),
    [("postgres", "meltanolabs-tap-postgres"), ("mysql", "pipelinewise-tap-mysql")],
)
def test_a_tap(make_project, source_of, kind, package):
    project, source = make_project(example=False), source_of(kind)
    source(
        f"create table orders (id int primary key, zip varchar(9), total decimal(20, 2), changed {source.timestamp})",
        "create table notes (text varchar(9))",
        "insert into orders values "
        + ", ".join(f"({n}, '00501', 12.25, '2024-03-0{n} 10:00:00')" for n in range(1, 7)),
    )
    schema = "public" if kind == "postgres" else source.connection.schema
    new = [
        "new",
        "sales",
        "--from",
        f"singer:{package}",
        "--table",
        f"{schema}-orders",
        "--cursor",
        "changed",
    ]
    assert "AIRFLOW_CONN_SALES" in project.elt(*new, check=False).stderr
    given = json.loads(as_json(replace(source.connection, conn_type="singer")))
    given["extra"] = (
        {"filter_schemas": [schema]}
        if kind == "postgres"
        else {"filter_dbs": schema, "password": source.connection.password or ""}
    )
    project.env["AIRFLOW_CONN_SALES"] = json.dumps(given)
    project.elt(*new)
    assert re.search(rf"(?m)^{package}==\d", project.read("config/tap_sales.txt"))
    passes_its_linters(project)
    project.elt("run", "sales")
    source(
        "update orders set total = 1, changed = '2024-04-01' where id = 1",
        "delete from orders where id = 2",
    )
    project.elt("new", "sales", "--update", "--table", f"{schema}-notes")
    project.elt("run", "sales")
    totals = f"select count(*), sum(total)::double, min(zip), max(year(changed)) from staging.stg_sales_{schema}_orders"
    assert project.sql(totals) == ["6,62.25,00501,2024"]
    project.elt("verify", "sales", "--repair")
    assert project.sql(totals) == ["5,50.0,00501,2024"]
