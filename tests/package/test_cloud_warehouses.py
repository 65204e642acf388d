"""What only BigQuery, Snowflake and Redshift must do. test_conformance.py has the rest."""

import os
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from decimal import Decimal

import pyarrow.parquet as pq
import pytest
import test_conformance as conformance
from stand_ins import vendor_rules
from tiers import quick_first
from warehouse_under_test import CLOUDS, parameters

from elt import Refused, lake, warehouse
from elt.errors import EltError
from elt.lake import identity
from elt.project.connection_formats import Connection, as_json
from elt.warehouse import lease, staging_copy


@pytest.fixture(params=parameters(*CLOUDS))
def store(request, store_of):
    return store_of(request.param)


def test_the_heart_of_the_conformance_suite_which_is_slow_here(store):
    conformance.test_drift_goes_by_name_and_is_reported(store)
    store.load(conformance.EXACT, table="exact")
    assert store.load(conformance.EXACT, table="exact").skipped


BARRED = {
    "bigquery": {"_Partition_Time": "_elt_partition_time", "a.b": "a_b", "_elt_row": "_elt_row_"},
    "snowflake": {"_elt_row": "_elt_row_"},
    "redshift": {"OID": "oid_", "_elt_row": "_elt_row_"},
}


def test_a_barred_name_is_changed_and_reported(store):
    given = {name: [1] for name in ("_Partition_Time", "a.b", "OID", "_elt_row")}
    assert store.load(given).changes[1:] == [
        f"column {name!r} is named {new}" for name, new in BARRED[store.kind].items()
    ]
    assert [store.column(name) for name in BARRED[store.kind].values()] == [[1]] * len(
        BARRED[store.kind]
    )


@pytest.mark.slow
def test_a_value_past_the_limit_is_refused_by_name(store):
    limit = {"bigquery": 50_000_000, "snowflake": 2**24, "redshift": 65_535}[store.kind]
    store.load({"note": ["é" * 32_767 + "x"]})
    with pytest.raises(Refused, match=rf"'note' holds a value of .* takes {limit:,}"):
        store.load({"note": ["é" * (limit // 2 + 1)]})
    assert store.column("note") == ["é" * 32_767 + "x"]


def test_more_decimal_places_than_redshift_takes_are_refused_by_name(store_of):
    with pytest.raises(Refused, match="'share' has 38 decimal places"):
        store_of("redshift").load({"share": [Decimal("1E-38")]})


@pytest.mark.parametrize("kind", CLOUDS)
def test_one_more_partition_reads_no_other(store_of, stand_in, kind):
    store = store_of(kind)
    store.load({"a": [1], "b": ["x"]}, "p1")
    before = len(stand_in(store.kind).statements())
    store.load({"a": [2], "b": ["y"]}, "p2")
    sent = [
        part
        for each in stand_in(store.kind).statements()[before:]
        for part in vendor_rules.split(each["sql"])
    ]
    table, column = store.dialect.raw("t"), store.dialect.partition_column
    deletes = [] if kind == "bigquery" else [f"delete from {table} where {column} = 'p2'"]
    assert [sql for sql in sent if f"from {table}" in sql] == deletes


RIVAL = """
import sys
from elt import lake, warehouse
from elt.lake import identity
identity.names = lambda: [sys.argv[2]]  # as if they shared a lake
ref = lake.write([{"a": int(sys.argv[1])}] * 3, table="t", partition="same")
print(flush=True)
input()
warehouse.load(ref)
"""


@pytest.mark.slow
def test_rivals_on_other_machines_all_succeed_and_leave_one_file_loaded(store, tmp_path):
    store.load({"a": [0]}, "first")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    rivals = [
        subprocess.Popen(
            [sys.executable, "-c", RIVAL, n, *identity.names()],
            env=os.environ | {"ELT_HOME": str(tmp_path / n)},
            **pipes,
        )
        for n in "123"
    ]
    for rival in rivals:
        rival.stdout.readline()
    for rival in rivals:
        print(file=rival.stdin, flush=True)
    assert [(rival.communicate(), rival.returncode)[1] for rival in rivals] == [0, 0, 0]
    assert store.column("a") in ([0, 1, 1, 1], [0, 2, 2, 2], [0, 3, 3, 3])
    assert store.rows("select count(*) from raw._loaded_files") == [(2,)]


def test_a_bulk_load_that_skips_rows_swaps_nothing_in(store, monkeypatch):
    store.load({"a": [1]})
    write_copy = staging_copy.write_copy

    def with_one_row(file, target, *more):
        types = write_copy(file, target, *more)
        pq.write_table(pq.read_table(target)[:1], target)
        return types

    monkeypatch.setattr(staging_copy, "write_copy", with_one_row)
    with pytest.raises(EltError, match="took 1 of the 2 rows"):
        store.load({"a": [2, 3]})
    assert store.column("a") == [1]


@pytest.mark.parametrize("kind", quick_first(1, ["snowflake", "bigquery"]))
def test_a_writer_on_another_machine_is_waited_for(store_of, kind, monkeypatch):
    store = store_of(kind)
    monkeypatch.setenv("AIRFLOW__ELT__LOCK_WAIT_SECONDS", "0")
    with ExitStack() as rival:
        with monkeypatch.context() as elsewhere:
            elsewhere.setattr("socket.gethostname", lambda: "elsewhere")
            session = rival.enter_context(warehouse.connect().connected())
            session.prepare()
            rival.enter_context(lease.held(session))
        with pytest.raises(EltError, match="on another machine"):
            store.load({"a": [1]})
    assert store.load({"a": [1]}).rows == 1


def test_a_masked_table_is_not_replaced_on_snowflake(store_of):
    store = store_of("snowflake")
    store.load({"a": [1], "masked": ["x"]}, "p1")
    with pytest.raises(Refused, match="would not outlast that: its masking policy"):
        store.load({"a": [2.5], "masked": ["y"]}, "p2")


@pytest.mark.slow
def test_bigquery_keeps_descriptions_and_does_not_replace_a_tagged_table(store_of):
    store = store_of("bigquery")
    store.load({"a": [1], "b": [1]}, "p1")
    with warehouse.connect().connected() as session:

        def change(**details):
            table = session.client.get_table(session.dataset.table("t"))
            table.schema = [table.schema[0].to_api_repr() | details, *table.schema[1:]]
            return session.client.update_table(table, ["schema"]).schema[0]

        change(description="kept")
        store.load({"a": [2.5], "b": [1]}, "p2")
        assert change(policyTags={"names": ["secret"]}).description == "kept"
    with pytest.raises(Refused, match="the policy on a"):
        store.load({"a": [1], "b": [2.5]}, "p3")


def test_bigquery_takes_ordinary_numbers_in_json_and_rounds_none(store_of):
    store = store_of("bigquery")
    store.load([{"a": {"n": 67.174118, "id": 2**63, "text": "1" * 30}}])
    with pytest.raises(Refused, match=r"number 0\.12345678901234567890 in JSON"):
        store.load([{"a": {"n": Decimal("0.12345678901234567890")}}])


def test_a_row_past_redshifts_limit_is_refused(store_of):
    with pytest.raises(Refused, match="A row holds"):
        store_of("redshift").load({f"c{n}": ["x" * 65_000] for n in range(70)})


SNOWFLAKE = {"account": "a", "database": "d", "warehouse": "w"}
REDSHIFT = Connection("redshift", "127.0.0.1", 1, "d", "elt", "hush", {"staging_path": "s3://b"})


@pytest.mark.parametrize(
    ("connection", "message"),
    [
        (Connection("gcpbigquery"), "has no project"),
        (Connection("gcpbigquery", extra={"project": "p", "keyfile_dict": "hush"}), "not JSON"),
        (
            Connection("gcpbigquery", extra={"project": "p", "keypath": "k"}),
            "Did you mean key_path",
        ),
        (
            Connection("snowflake", login="u", password="hush", extra={"account": "a"}),
            "has no database",
        ),
        (Connection("snowflake", login="u", extra=SNOWFLAKE), "has no private_key_content"),
        (
            Connection("snowflake", login="u", extra=SNOWFLAKE | {"private_key_content": "hush"}),
            "PEM",
        ),
        (
            Connection("gcpbigquery", extra={"project": "p", "locaton": "EU"}),
            "Did you mean location",
        ),
        (Connection("gcpbigquery", extra={"project": "p", "key_path": {"a": "hush"}}), "no path"),
        (
            Connection(
                "snowflake", login="u", password="hush", extra=SNOWFLAKE | {"private_key": "hush"}
            ),
            "not read",
        ),
        (
            replace(REDSHIFT, password=None, extra={"staging_path": "s3://b", "iam": "false"}),
            "no password",
        ),
        (replace(REDSHIFT, extra={}), "has no staging_path"),
        (replace(REDSHIFT, extra={"staging_path": "gs://b"}), "s3://bucket/folder"),
        (replace(REDSHIFT, password=None), "has no password"),
    ],
)
def test_a_connection_is_told_what_it_lacks(connection, message, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", as_json(connection))
    for use in (
        lambda: warehouse.load(lake.write([{"a": 1}], table="t")),
        warehouse.connect().dbt_environment,
    ):
        with pytest.raises(Refused, match=message) as refusal:
            use()
        assert "hush" not in str(refusal.value)


@pytest.mark.parametrize(
    ("kind", "sql"),
    [
        ("bigquery", "create table t (`_partition` string)"),
        ("bigquery", "select _partition from t"),
        ("bigquery", "select cast(a as numeric(18, 2))"),
        ("bigquery", "begin transaction; alter table t add column a int64; commit transaction"),
        ("bigquery", "alter table t alter column a set data type datetime"),
        ("snowflake", 'select "amount" from t'),
        ("snowflake", "begin; /* ; */ create table t (a int)"),
        ("snowflake", "alter table t alter column a type float"),
        ("redshift", "create table t (oid_ bigint, a text)"),
        ("redshift", 'select "oid" from t'),
        ("redshift", "create view v as (select 1)"),
    ],
)
def test_the_rules_catch_what_the_stand_ins_allow(kind, sql):
    assert len(vendor_rules.faults(kind, [{"session": 1, "sql": sql}])) == 1
    assert vendor_rules.faults(kind, [{"session": 1, "sql": f"select '{sql}'"}]) == []


def test_no_test_reaches_another_machine():
    with pytest.raises(PermissionError):
        sys.audit("socket.getaddrinfo", "example.invalid", 443, 0, 0, 0)
