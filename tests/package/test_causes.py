"""Failures that are easy to mistake for another name their own cause."""

import errno
import subprocess
import sys
from types import SimpleNamespace

import pytest
from servers import sftp_server
from source_under_test import sync_table

from elt import Refused, database, lake, warehouse
from elt.airflow import internals
from elt.errors import EltError
from elt.masking import masked
from elt.project.connection_formats import as_json

WITH_NO_ROOM = """
import random, resource, signal
from elt import lake
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))
lake.write([{"a": random.randbytes(100)} for _ in range(9000)], table="t")
"""


def test_a_pgp_file(read):
    with pytest.raises(Refused, match="AIRFLOW_CONN_PGP"):
        read("-----BEGIN PGP MESSAGE-----\n\nhQEMA\n=abcd\n-----END PGP MESSAGE-----\n")


def test_a_disk_with_no_room():
    said = subprocess.run([sys.executable, "-c", WITH_NO_ROOM], capture_output=True, text=True)
    assert "EltError: The disk of" in said.stderr.splitlines()[-1]


def test_the_run_after_a_failed_load_counts_its_rows(source_of, store_of, monkeypatch):
    source, _ = source_of("sqlite"), store_of("duckdb")
    source("create table t (id integer primary key)", "insert into t values (1)")
    sync_table("t", table="t", key=["id"])
    source("insert into t values (2), (3)")

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(type(warehouse.connect()), "write", full)
        with pytest.raises((EltError, OSError), match="No space"):
            sync_table("t", table="t", key=["id"])
    assert sync_table("t", table="t", key=["id"]).changed == 2


@pytest.mark.slow
def test_the_widest_table_is_synced(source_of, store_of):
    source, store = source_of("postgres"), store_of("duckdb")
    source(f"create table t (id int primary key, {', '.join(f'c{n} int' for n in range(999))})")
    source("insert into t (id, c998) values (1, 5), (2, 6), (3, 7)")
    sync_table("t", table="t", key=["id"])
    source("delete from t where id = 3")
    assert sync_table("t", table="t", key=["id"]).deleted == 1
    assert store.rows("select c998 from raw.t where id = 1") == [(5,)]


def test_a_provider_with_no_sql(monkeypatch):
    """The hook is a mock: MongoDB's provider is not installed."""
    monkeypatch.setenv("AIRFLOW_CONN_OPS", '{"conn_type": "mongo", "host": "127.0.0.1"}')
    monkeypatch.setattr("airflow.sdk.Connection.get_hook", lambda _: SimpleNamespace())
    with pytest.raises(Refused, match="SQL"):
        lake.write(database.Rows("ops", "select 1"), table="t")


def test_an_sftp_server_that_offers_only_sha1(tmp_path, monkeypatch):
    with sftp_server(tmp_path, "rsa", HostKeyAlgorithms="ssh-rsa") as server:
        monkeypatch.setenv("AIRFLOW_CONN_BANK", as_json(server.connection))
        with pytest.raises(Refused, match="no longer safe"):
            lake.fetch("sftp://bank@/a.csv", table="t")


def test_on_an_airflow_whose_masker_has_moved_nothing_is_shown(monkeypatch):
    from airflow.sdk.log import mask_secret

    mask_secret("known only to Airflow")
    assert masked("it is known only to Airflow") == "it is ***"
    monkeypatch.setattr(internals, "MASKER", "airflow.sdk.moved")
    monkeypatch.setattr(internals, "_has_masker", internals._has_masker.__wrapped__)
    assert masked("it is known only to Airflow").startswith("(Hidden")
