"""Each synced table and each slot has one DAG, and the status tells when that DAG, or a store, is gone."""

import shutil

import pytest

pytestmark = pytest.mark.slow

REGIONS = """
from airflow.sdk import DAG
from elt import sync_tables
with DAG("regions"):
    for region in ("eu", "us"):
        sync_tables("ops", {region: ["id"]}, into=INTO)
"""


@pytest.fixture
def shop(project_on, source_of):
    project, source = project_on("duckdb", example=False), source_of("postgres")
    project.env["AIRFLOW_CONN_OPS"], project.source = source.variable, source
    for table in ("eu", "us"):
        source(f"create table {table} (id int primary key, v text)")
        source(f"insert into {table} values (1, '{table}')")
    return project


def status(project):
    return project.elt("status", check=False).stdout


def test_a_second_sync_into_a_table_is_refused(shop):
    shop.write("dags/regions.py", REGIONS.replace("INTO", '"sales"'))
    failed = shop.elt("run", "regions", check=False)
    assert "raw.sales belongs to the task regions.load" in failed.stdout + failed.stderr
    assert len(shop.sql("select * from raw.sales")) == 1
    shop.write("dags/regions.py", REGIONS.replace("INTO", '"sales_{table}"'))
    shop.elt("run", "regions")
    assert shop.sql("select a.v, b.v from raw.sales_eu as a, raw.sales_us as b") == ["eu,us"]


def test_a_renamed_dag_takes_its_tables_along_and_its_old_slot_is_cleaned(shop):
    shop.elt("new", "shop", "--from", "connection:ops", "--schema", "public", "--log")
    shop.elt("run", "shop")
    (old,) = shop.source.slots()
    assert "Nothing needs a person" in status(shop)
    shop.edit("dags/shop.py", 'dag_id="shop"', 'dag_id="store"')
    shop.source("update eu set v = 'new'")
    shop.elt("run", "store")
    assert shop.sql("select v from staging.stg_shop_eu") == ["new"]
    assert f"slot {old}, which no DAG uses any more" in status(shop)
    assert "They stay for now" in shop.elt("clean").stdout and old in shop.source.slots()
    shop.elt("clean", "--yes")
    assert len(shop.source.slots()) == 1 and old not in shop.source.slots()
    assert "Nothing needs a person" in status(shop)


def test_the_status_tells_of_a_lost_warehouse_dag_or_lake(shop):
    shop.elt("new", "shop", "--from", "connection:ops", "--schema", "public")
    shop.write("dbt/models/marts/m.sql", "select id from {{ ref('stg_shop_eu') }}")
    shop.elt("run", "shop")
    shop.source("alter table eu drop column v")
    shop.elt("run", "shop", "--full")
    for file in shop.path.glob(".elt/*warehouse.duckdb*"):
        file.unlink()
    assert "The warehouse lacks raw.shop_eu, raw.shop_us" in status(shop)
    shop.elt("reload")
    assert shop.sql("select id, v from marts.m join staging.stg_shop_eu using (id)") == ["1,"]
    assert "Nothing needs a person" in status(shop)

    shop.edit("dags/shop.py", '"eu": ["id"],', "")
    assert "No DAG syncs raw.shop_eu any more" in status(shop)
    meta = "config:\n          meta: {frozen: true}\n"
    shop.edit("dbt/models/staging/shop/_sources.yml", "config:\n", meta)
    assert "Nothing needs a person" in status(shop)

    shutil.rmtree(shop.path / ".elt/lake")
    assert "or that lake is gone" in status(shop)
