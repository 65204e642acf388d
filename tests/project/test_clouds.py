"""Whole projects on the cloud warehouses' stand-ins, through Airflow and dbt."""

import json
import shutil
from decimal import Decimal

import pyarrow.parquet as pq
import pytest
from warehouse_under_test import CLOUDS, parameters

from elt.project.connection_formats import Connection, as_json

GREEN = ("run", "nyc_taxi_elt", "--param", 'services=["green"]')
# Rounded, because fakesnow sums in floats.
TOTALS = "select _partition, sum(trips), round(sum(revenue), 2) from marts.daily_trips group by 1 order by 1"
every_cloud = pytest.mark.parametrize("kind", parameters(*CLOUDS, slow=CLOUDS))


def totals(project, **variables):
    return [
        (month, Decimal(trips), Decimal(revenue))
        for month, trips, revenue in (row.split(",") for row in project.sql(TOTALS, **variables))
    ]


@every_cloud
def test_real_months_give_the_known_figures_twice_and_a_reloaded_one_is_followed(
    project_on, kind, real_data, tmp_path
):
    project, source = project_on(kind), shutil.copytree(real_data / "tlc", tmp_path / "tlc")
    known = [
        ("2023-01", 68_031, Decimal("1487749.03")),
        ("2023-02", 64_600, Decimal("1419204.56")),
        ("2023-03", 71_839, Decimal("1608530.81")),
    ]
    run = (*GREEN, "--param", f"source={source}", "--from", "2023-01")
    assert "dbt: 6 models built, 15 tests passed" in project.elt(*run).stdout
    assert totals(project) == known[:1]
    assert "2023-01: 68,211 rows already loaded" in project.elt(*run, "--to", "2023-03").stdout
    assert totals(project) == known

    january = source / "trip-data/green_tripdata_2023-01.parquet"
    january.chmod(0o644)
    pq.write_table(pq.read_table(january)[:10], january)
    assert "held back" in project.elt(*run, check=False).stdout
    project.elt("status", "green_trips", "--accept", check=False)
    assert totals(project)[0][:2] == ("2023-01", 10)
    assert totals(project)[1:] == known[1:]


@pytest.mark.slow
@pytest.mark.parametrize("kind", parameters(*CLOUDS))
def test_a_project_moves_there_by_reload(project_on, kind):
    project = project_on(kind)
    on_duckdb = {"AIRFLOW_CONN_WAREHOUSE": ""}
    file = "sample/trip-data/green_tripdata_2023-01.parquet"
    project.elt("load", file, "--table", "green_trips", "--partition", "2023-01", **on_duckdb)
    assert "dbt: 6 models built, 15 tests passed" in project.elt("reload").stdout
    assert [row[:2] for row in totals(project)] == [("2023-01", 394)]


ODD = "Order ID;Größe (m²);select;oid;_table_name;row;名前;a.b;it's;source;odd;मूल्य €"


@every_cloud
def test_what_elt_new_writes_runs_there_and_keeps_each_keys_last_row(project_on, kind):
    project = project_on(kind, example=False)
    project.write("in/1.csv", f"{ODD}\n1;old;b;c;d;e;f;g;h;i;j;k\n2;kept;b;c;d;e;f;g;h;i;j;k\n")
    project.write(
        "in/2.csv", f"{ODD};late\n1;older;b;c;d;e;f;g;h;i;j;k;x\n1;new;b;c;d;e;f;g;h;i;j;k;y\n"
    )
    project.elt("new", "odd", "--from", "in/*.csv", "--key", "Order ID")
    assert "1 model built" in project.elt("run", "odd").stdout
    assert project.sql(
        "select order_id, grosse_m2, oid_value, table_name, a_b, late from staging.stg_odd order by 1"
    ) == ["1,new,c,d,g,y", "2,kept,c,d,g,"]
    project.elt("exec", "dbt", "run-operation", "drop_raw_table", "--args", "name: odd")
    assert project.sql("select count(*) from raw._loaded_files") == ["0"]


@pytest.mark.parametrize("kind", CLOUDS)
@pytest.mark.slow
def test_a_new_project_runs_on_duckdb_and_is_told_what_the_stack_lacks(make_project, kind):
    project = make_project(warehouse=kind, example=False)
    assert project.sql("select 1") == ["1"]
    report = project.doctor()
    assert report["faults"] == []
    assert [kind in warning["fix"] for warning in report["warnings"]] == [True]
    assert "The stack needs AIRFLOW_CONN_WAREHOUSE" in project.elt("up", check=False).stderr


PROFILE = """
import json, os, types
from elt import warehouse
os.environ.update(warehouse.dbt_environment(warehouse.connect()))
from dbt.config.runtime import load_profile
from dbt.flags import set_from_args
from dbt_common.context import set_invocation_context
set_invocation_context(os.environ)
set_from_args(types.SimpleNamespace(profiles_dir="dbt", project_dir="dbt"), {})
print(json.dumps(load_profile("dbt", {}).credentials.to_dict()))
"""
SNOWFLAKE = {"account": "org-a", "database": "D", "warehouse": "W", "role": "R"}
REDSHIFT = {"staging_path": "s3://b", "iam": True, "region": "eu-west-1"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "connection", "expected"),
    [
        (
            "bigquery",
            Connection(
                "google_cloud_platform",
                extra={"project": "p", "impersonation_chain": "a@example.invalid"},
            ),
            {
                "method": "oauth",
                "location": None,
                "database": "p",
                "impersonate_service_account": "a@example.invalid",
                "maximum_bytes_billed": 10**12,
            },
        ),
        (
            "bigquery",
            Connection("gcpbigquery", extra={"project": "p", "location": "europe-west3"}),
            {"location": "europe-west3"},
        ),
        (
            "snowflake",
            Connection("snowflake", login="U", password="123", extra=SNOWFLAKE),
            {"user": "U", "password": "123", "private_key": None, **SNOWFLAKE},
        ),
        (
            "redshift",
            Connection(
                "redshift", "h", None, "d", "u", extra=REDSHIFT | {"cluster_identifier": "c"}
            ),
            {"method": "iam", "user": "u", "cluster_id": "c", "iam_profile": None, "port": 5439},
        ),
        (
            "redshift",
            Connection(
                "redshift",
                "h",
                None,
                "d",
                extra=REDSHIFT | {"is_serverless": True, "serverless_work_group": "g"},
            ),
            {
                "method": "iam",
                "is_serverless": True,
                "serverless_work_group": "g",
                "region": "eu-west-1",
            },
        ),
    ],
)
def test_dbt_gets_the_ways_of_signing_in_that_no_stand_in_has(
    make_project, kind, connection, expected
):
    project = make_project(warehouse=kind, example=False)
    said = project.run("python", "-c", PROFILE, AIRFLOW_CONN_WAREHOUSE=as_json(connection)).stdout
    credentials = json.loads(said.splitlines()[-1])
    assert {name: credentials.get(name) for name in expected} == expected


@pytest.mark.slow
def test_a_prefix_keeps_two_users_of_one_warehouse_apart(make_project):
    project, prefixed = make_project(example=False), {"AIRFLOW__ELT__SCHEMA_PREFIX": "dev_"}
    project.write("a.csv", "n\n1\n")
    project.elt("new", "a", "--from", "a.csv")
    project.elt("load", "a.csv", "--table", "a")
    project.elt("reload", **prefixed)
    tables = "select table_schema || '.' || table_name from information_schema.tables order by 1"
    assert project.sql(tables) == [
        "dev_raw._elt_deleted_keys",
        "dev_raw._elt_models",
        "dev_raw._loaded_files",
        "dev_raw.a",
        "dev_staging.stg_a",
        "raw._elt_deleted_keys",
        "raw._loaded_files",
        "raw.a",
    ]
    for file, refusal in (
        ("dbt/macros/generate_schema_name.sql", "in the shared `staging`"),
        ("dbt/models/staging/a/_sources.yml", "would still read the shared `raw`"),
    ):
        before = project.read(file)
        project.edit(file, "{{ env_var('ELT_SCHEMA_PREFIX', '') }}", "")
        assert refusal in project.elt("reload", check=False, **prefixed).stderr
        project.write(file, before)
