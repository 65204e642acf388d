"""Other people's tables, files and XCom values look like ours, and outlast every command that deletes."""

import json
import os
import time
from contextlib import nullcontext

import pytest
from projects import commit
from servers import s3_server

from elt.project.connection_formats import as_json

ADDRESS = "wanted-gone@example.com"
TABLES = (
    "finance_dbt_test__audit.keep",
    "dbt_test__audit.keep",
    "staging_dbt_test__audit.unique_stg_shop_customers_id",
    "raw.shop_customers_old",
    "raw.shop_refunds",
    "staging.stg_shop_refunds",
    "marts.people_2023",
    "finance_marts.people",
    "finance_staging.stg_shop_customers",
    "elt_drafts_old.people",
    "elt_drafts_2.people",
)
FILES = (
    "raw/shop_customers/notes.txt",
    "raw/shop_customers/archive/2023.parquet",
    "versions/shop_customers/all/copy.parquet",
    "versions/contracts/2023/signed.pdf",
    "state/shop_customers/terraform.tfstate",
    "snapshots/history/manual.parquet",
    "pipelines/shop/diagram.json",
    "reports/dbt/finance/manifest.json",
    "reports/quarterly.json",
    "xcom/their_dag/their_run/task/value.json",
    "logs/dag_id=their_dag/run_id=1/task_id=t/attempt=1.log",
    "exports/people.csv",
)
PUT = """
import pathlib, sys
from elt.lake import storage
(file := pathlib.Path(".elt/theirs")).write_text(sys.argv[1])
for path in sys.argv[2:]:
    storage.put(path, file)
"""
GET = "import sys; from elt.lake import storage; print(sorted(storage.read_many(sys.argv[1:]).items()))"
UNRELATED = """
from airflow.sdk import DAG, task
with DAG("unrelated"):
    @task
    def count():
        return {"id": 7}
    count()
"""
SNAPSHOT = """snapshots:
  - name: history
    relation: ref('stg_shop_customers')
    config: {unique_key: id, strategy: check, check_cols: [email]}
"""
LONG_AGO = {
    f"AIRFLOW__ELT__{name}_KEEP_DAYS": "0" for name in ("LAKE", "LOG", "DBT", "ENVIRONMENT")
}


class Neighbour:
    def __init__(self, project, postgres):
        self.project = project
        self.db = postgres.connect(json.loads(project.env["AIRFLOW_CONN_WAREHOUSE"])["schema"])
        for name in TABLES:
            self.db.execute(f"create schema if not exists {name.partition('.')[0]}")
            self.db.execute(
                f"create table {name} as select 7 as id, '{ADDRESS}' as email, 'all' as _partition, now() as _loaded_at"
            )
        project.run("python", "-c", PUT, f"id 7, {ADDRESS}", *FILES)
        for file in filter(os.path.exists, (project.path / ".elt/lake" / name for name in FILES)):
            os.utime(file, (time.time() - 10**8,) * 2)
        self.before = self.belongings()

    def belongings(self):
        tables = [self.db.execute(f"select * from {name}").fetchall() for name in TABLES]
        return tables, self.project.run("python", "-c", GET, *FILES).stdout.splitlines()[-1]

    def is_spared_by(self, command, **variables):
        said = self.project.elt(*command.split(), **variables).stdout
        assert self.belongings() == self.before, command
        return said


@pytest.fixture
def shop(project_on, source_of):
    project, source = project_on("postgres", example=False), source_of("sqlite")
    project.env["AIRFLOW_CONN_OPS"], project.source = source.variable, source
    source(
        "create table customers (id integer primary key, email text, phone text)",
        f"insert into customers values (7, '{ADDRESS}', '555'), (8, 'stays@example.com', '556')",
    )
    project.elt("new", "shop", "--from", "connection:ops", "--schema", "main")
    project.write("dbt/models/marts/people.sql", "select id from {{ ref('stg_shop_customers') }}")
    return project


def test_erasing_and_cleaning_spare_them(shop, postgres):
    neighbour = Neighbour(shop, postgres)
    shop.elt("run", "shop")
    neighbour.is_spared_by("erase shop_customers.id=7 --yes")
    neighbour.is_spared_by("clean --older-than 0 --yes", **LONG_AGO)
    assert shop.sql("select id from marts.people") == ["8"]


@pytest.mark.slow
@pytest.mark.parametrize("lake", ["folder", pytest.param("s3", marks=pytest.mark.docker)])
def test_every_command_that_deletes_spares_them(shop, postgres, lake):
    with s3_server() if lake == "s3" else nullcontext() as bucket:
        shop.env |= {"AIRFLOW_CONN_LAKE": as_json(bucket)} if bucket else {}
        neighbour = Neighbour(shop, postgres)
        spared_by = neighbour.is_spared_by
        shop.write("dags/unrelated.py", UNRELATED)
        shop.write("dbt/snapshots/history.yml", SNAPSHOT)
        shop.write("dbt/models/marts/old.sql", "select * from {{ ref('people') }}")
        shop.elt("run", "unrelated")
        spared_by("run shop")

        spared_by("erase shop_customers.id=7 --yes")
        spared_by(f"erase email={ADDRESS} --yes")
        assert shop.metadata("select count(*) from xcom where dag_id = 'unrelated'") == [(1,)]
        shop.edit("dags/shop.py", "into=", 'drop_columns=["phone"], into=')
        spared_by("run shop")
        shop.source("insert into customers values (9, 'new@example.com', '')")
        spared_by("run shop --full")
        spared_by("undo shop_customers --yes")
        spared_by("verify shop --repair")
        spared_by("build --env finance_2")
        spared_by("build --env finance_2 --drop")
        for command in ("build --env finance --drop", "drop shop_refunds --yes"):
            shop.elt(*command.split(), check=False)
            assert neighbour.belongings() == neighbour.before, command

        for name in ("models/marts/old.sql", "snapshots/history.yml"):
            (shop.path / "dbt" / name).unlink()
        assert "marts.old" in spared_by("clean --models --yes")
        spared_by("clean --older-than 0 --yes", **LONG_AGO)
        spared_by("reload --take-over")

        (shop.path / "dbt/models/marts/people.sql").unlink()
        commit(shop.path)
        neighbour.db.execute("create view finance_marts.mine as select id from raw.shop_customers")
        for command in ("drop shop_customers --yes", "remove shop --yes"):
            assert "finance_marts.mine" in shop.elt(*command.split(), check=False).stderr
        neighbour.db.execute("drop view finance_marts.mine")
        spared_by("drop shop_customers --yes")
        spared_by("remove shop --yes")
        assert shop.sql("select to_regclass('raw.shop_customers') is null") == ["true"]
