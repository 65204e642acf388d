"""The lake and file sources on stand-ins for GCS and Azure."""

import random
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from stand_ins import lakes

from elt import Missing, Refused, lake, sources, testing, warehouse
from elt.errors import EltError
from elt.lake import storage
from elt.project.connection_formats import Connection, as_json
from elt.sources import stores
from elt.warehouse.commit import restore


@pytest.fixture(params=lakes.START)
def connection(request, monkeypatch):
    with lakes.START[request.param]() as connection:
        monkeypatch.setenv("AIRFLOW_CONN_LAKE", as_json(connection))
        yield connection


def test_files_go_through_the_lake_and_a_refused_one_leaves_the_good_copy(connection, home):
    warehouse.load(lake.write([{"a": 1}], table="t", partition="50% é/x"))
    good = lake.write([{"a": 2}], table="t", partition="50% é/x")
    warehouse.load(good)
    with pytest.raises(Refused, match="Column 'a'"):
        warehouse.load(lake.write([{"a": True}], table="t", partition="50% é/x"))
    (home / "warehouse.duckdb").unlink()
    (ref,) = lake.contents()
    restore(ref)
    assert testing.sql("select a, _partition from raw.t") == [(2, "50% é/x")]
    assert not (home / "lake").exists()


def test_a_file_of_many_blocks_comes_back_whole(connection):
    rows = pa.table({"a": [random.Random(n).randbytes(2**20) for n in range(70)]})
    assert lake.read(lake.write(rows, table="t")) == rows


def test_a_source_is_listed_with_its_times_and_fetched(connection, tmp_path):
    (tmp_path / "day.csv").write_text("a\n1\n")
    for name in ("2024-01-01.csv", "2024-01-02.csv", "2024-01-02.csv.txt"):
        storage.put(f"in/{name}", tmp_path / "day.csv")
    folder = connection.extra["path"].replace("://", "://lake@") + "/in"
    files = sources.listing(f"{folder}/{{date}}.csv")
    assert [file.partition for file in files] == ["2024-01-01", "2024-01-02"]
    assert abs(files[0].modified - datetime.now(UTC)) < timedelta(minutes=5)
    assert lake.read(lake.fetch(files[1].path, table="t")).to_pylist() == [{"a": 1}]
    with pytest.raises(Missing, match="There is no file"):
        lake.fetch(f"{folder}/2024-01-03.csv", table="t")


def test_a_missing_bucket_is_named(monkeypatch):
    with lakes.gs() as connection:
        connection.extra["path"] = "gs://nope/lake"
        monkeypatch.setenv("AIRFLOW_CONN_LAKE", as_json(connection))
        with pytest.raises(Refused, match="gs://nope/lake, does not exist"):
            lake.write([{"a": 1}], table="t")


def test_a_clients_error_is_one_line_with_no_signature():
    with (
        pytest.raises(EltError, match=r"Cannot use it \(ValueError: 403 at https://a/b\)"),
        stores.explained("it"),
    ):
        raise ValueError("403 at https://a/b?sig=hush\nmore")


@pytest.mark.parametrize("scheme", ["gs", "abfs", "s3"])
def test_a_connection_that_does_not_exist_is_an_error(scheme):
    with pytest.raises(Refused, match="no connection 'lkae'"):
        lake.fetch(f"{scheme}://lkae@bucket/a.csv", table="t")


@pytest.mark.parametrize(
    ("connection", "message"),
    [
        (Connection("aws", extra={"path": "gs://b"}), "gs:// needs 'google_cloud_platform'"),
        (Connection("wasb", extra={"path": "s3://b"}), "s3:// needs 'aws'"),
        (
            Connection("gcpbigquery", extra={"path": "gs://b", "keyfile_dcit": "{}"}),
            "keyfile_dict?",
        ),
        (Connection("gcpbigquery", extra={"path": "gs://b", "keyfile": "k.json"}), "'keyfile'"),
        (
            Connection("gcpbigquery", extra={"path": "gs://b", "key_path": "gone"}),
            "Cannot read the key",
        ),
        (
            Connection("gcpbigquery", extra={"path": "gs://b", "keyfile_dict": {"a": 1}}),
            "cannot sign in",
        ),
        (Connection("wasb", extra={"path": "abfs://b", "sas-token": "x"}), "sas_token?"),
        (
            Connection("gcpbigquery", extra={"path": "gs://b", "credentials": "x"}),
            "It takes key_path",
        ),
        (Connection("wasb", login="a", extra={"path": "abfs://b", "account_key": "x"}), "not read"),
        (Connection("wasb", extra={"path": "bucket/lake"}), "must start with abfs://"),
        (Connection("wasb", extra={"path": "abfs://b"}), "how to reach Azure"),
        (
            Connection("wasb", login="id", extra={"path": "abfs://b", "tenant_id": "t"}),
            "how to reach Azure",
        ),
        (Connection("gcpbigquery", extra={"path": "gc://b"}), "s3://, gs://, abfs:// or sftp://"),
    ],
)
def test_a_mistyped_connection_never_falls_back_on_the_machines_credentials(
    connection, message, monkeypatch
):
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", as_json(connection))
    with pytest.raises(Refused, match=message.replace("?", r"\?")):
        lake.write([{"a": 1}], table="t")
