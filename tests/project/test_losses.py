"""Each row of the page on recovery, on the embedded set-up. `test_stack.py` loses a whole stack."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from test_erase import places_with

GONE = "wanted-gone@example.com"
# Its rows of earlier days are nowhere else.
DIARY = """{{ config(materialized='incremental') }}
select id, email, tier, cast(1.5 as numeric(4, 2)) as weight from {{ ref('stg_shop_people') }}
{% if is_incremental() %} where concat(id, tier) not in (select concat(id, tier) from {{ this }}) {% endif %}"""
SNAPSHOT = """snapshots:
  - name: tiers
    relation: ref('stg_shop_people')
    config: {schema: snapshots, unique_key: id, strategy: check, check_cols: [tier]}
"""
ALL = """select 'now', id, tier from staging.stg_shop_people union all select 'diary', id, tier || weight from marts.diary
union all select 'history', id, tier from staging.stg_shop_people_history union all select 'snapshot', id, tier from snapshots.tiers order by 1, 2, 3"""


@pytest.fixture
def shop(project_on, tmp_path, request):
    def write(*statements):
        with closing(sqlite3.connect(tmp_path / "shop.db")) as db, db:
            list(map(db.execute, statements))

    project = project_on(getattr(request, "param", "duckdb"), example=False)
    write(
        "create table people (id int primary key, email text, tier text)",
        f"insert into people values (1, 'a@example.com', 'a'), (2, '{GONE}', 'a'), (3, 'c@example.com', 'a')",
    )
    project.write(
        ".env",
        f"AIRFLOW_CONN_SHOP='{json.dumps({'conn_type': 'sqlite', 'host': str(tmp_path / 'shop.db')})}'\n",
    )
    project.elt("new", "shop", "--from", "connection:shop", "--schema", "main", "--history")
    project.write("dbt/models/marts/diary.sql", DIARY)
    project.write("dbt/snapshots/tiers.yml", SNAPSHOT)
    project.elt("run", "shop")
    write("update people set tier = 'b' where id = 1")
    project.elt("run", "shop")
    project.change, project.backups = write, tmp_path / "my backups"
    return project


def key_of(project):
    return next(
        line for line in project.read(".env").split() if line.startswith("ELT_BACKUP_KEY")
    ).partition("=")[2]


def lose_the_machine(project):
    key = key_of(project)
    shutil.rmtree(project.path / ".elt")
    (project.path / ".env").unlink()
    return {"ELT_BACKUP_KEY": key}


def test_the_whole_machine(shop):
    before, secrets = shop.sql(ALL), shop.read(".env")
    shop.elt("backup", shop.backups)
    assert "has data" in shop.elt("restore", shop.backups, check=False).stderr
    key = lose_the_machine(shop)
    assert "ELT_BACKUP_KEY" in shop.elt("restore", shop.backups, check=False).stderr
    shop.elt("restore", shop.backups, **key)
    assert (shop.sql(ALL), shop.read(".env")) == (before, secrets)
    assert shop.metadata("select count(*) from dag_run") == [(2,)]
    shop.change("update people set tier = 'c' where id = 3")
    assert "1 row new or changed" in shop.elt("run", "shop").stdout
    assert len(shop.sql(ALL)) == len(before) + 3


@pytest.mark.slow
def test_an_older_backup_brings_back_nobody_whom_a_later_one_has_erased(shop):
    first = shop.elt("backup", shop.backups).stdout.split()[2]
    shop.elt("export", "diary", "--to", "out/{date}.csv")
    assert "the export of marts.diary" in shop.elt("erase", f"email={GONE}", "--yes").stdout
    erased = shop.sql(ALL)
    shop.elt("backup", shop.backups)
    assert "The last backup" in shop.elt("status").stdout
    shop.elt("restore", shop.backups, "--at", first, **lose_the_machine(shop))
    assert shop.sql(ALL) == erased
    shop.elt("run", "shop")
    assert not places_with(shop, GONE) and "PROBLEM" not in shop.elt("status").stdout


@pytest.mark.slow
@pytest.mark.parametrize("shop", ["duckdb", "postgres"], indirect=True)
def test_the_lake_and_then_the_warehouse(shop, postgres):
    is_postgres = "AIRFLOW_CONN_WAREHOUSE" in shop.env
    shop.elt("erase", f"email={GONE}", "--yes")
    shutil.rmtree(shop.path / ".elt/lake")
    shop.elt("reload", "--take-over")
    shop.change("update people set tier = 'c' where id = 3")
    shop.elt("run", "shop")
    before = shop.sql(ALL)
    assert len(before) == 14 and "PROBLEM" not in shop.elt("status").stdout

    if is_postgres:
        shop.elt("grant", "pg_monitor")
        shop.use_postgres(postgres)
    else:
        (shop.path / ".elt/warehouse.duckdb").unlink()
    shop.elt("reload")
    assert shop.sql(ALL) == before
    assert not is_postgres or shop.sql(
        "select has_table_privilege('pg_monitor', 'marts.diary', 'select')"
    ) == ["true"]


@pytest.mark.slow
def test_one_part_comes_back_from_a_backup(shop):
    shop.elt("backup", shop.backups)
    shop.change("update people set tier = 'c' where id = 3")
    shop.elt("run", "shop")
    before, key, secrets = shop.sql(ALL), key_of(shop), shop.read(".env")

    (shop.path / ".env").unlink()
    shop.elt("status", check=False)  # which makes new secrets
    shop.elt("restore", shop.backups, "--only", "secrets", ELT_BACKUP_KEY=key)
    assert shop.read(".env") == secrets

    shutil.rmtree(shop.path / ".elt/airflow")
    shop.elt("restore", shop.backups, "--only", "airflow")
    assert shop.metadata("select count(*) from dag_run") == [(2,)]

    shutil.rmtree(shop.path / ".elt/lake")
    shop.elt("restore", shop.backups, "--only", "lake")
    shop.elt("run", "shop")
    assert shop.sql(ALL) == before and "PROBLEM" not in shop.elt("status").stdout
