"""A backup of the lake is of one moment, copies only what is new, and is checked when it comes back."""

import shutil
import threading
from datetime import UTC, datetime, timedelta

import pyrage
import pytest
from servers import s3_server, sftp_server
from source_under_test import latest, sync_table

from elt import Refused, backups, lake
from elt.backups import lake_copy, secrets
from elt.backups.vault import Vault
from elt.project.connection_formats import as_json
from elt.warehouse.commit import restore

KEY = str(pyrage.x25519.Identity.generate())


@pytest.fixture
def vault(tmp_path, monkeypatch):
    monkeypatch.setattr(secrets, "text", lambda: "SECRET=hush\n")
    return lambda key=KEY: Vault(str(tmp_path / "backups"), key)


def put_back(vault, name, home):
    shutil.rmtree(home)
    (scratch := home / "scratch").mkdir(parents=True)
    lake_copy.put_back(vault, vault.read(name).files, scratch)
    lake_copy.finish()


def test_each_backup_that_is_taken_during_runs_is_one_that_a_run_goes_on_from(
    vault, source_of, store_of, home
):
    source, store, done = source_of("postgres"), store_of("duckdb"), threading.Event()
    source(
        "create table s (id int primary key, v int)",
        "insert into s select generate_series(1, 9), 0",
    )
    sync_table("s", table="t", key=["id"])

    def back_up():
        while not done.wait(0.15):
            backups.take(vault())

    (taking := threading.Thread(target=back_up)).start()
    try:
        for _ in range(6):
            source("update s set v = v + 1")
            sync_table("s", table="t", key=["id"])
    finally:
        done.set()
        taking.join()
    listed = vault().backups()
    assert len(listed) > 1
    for name in listed[:6]:
        put_back(vault(), name, home)
        list(map(restore, lake.contents()))
        assert len({v for _, v in latest(store)}) == 1
        sync_table("s", table="t", key=["id"])
        assert latest(store) == source("select id, v from s order by id")


def test_only_what_is_new_is_copied_nothing_is_plain_and_damage_is_found(
    vault, store_of, home, tmp_path
):
    store = store_of("duckdb")
    store.load({"a": [f"hush {n * 7919 % 99991}" for n in range(50_000)]}, "first")
    backups.take(first := vault())
    store.load({"a": ["hush"]}, "second")
    backups.take(second := vault())
    files = sorted(
        (f for f in (tmp_path / "backups").rglob("*") if f.is_file()),
        key=lambda f: f.stat().st_size,
    )
    assert second.bytes_added * 10 < first.bytes_added and not [
        f for f in files if b"hush" in f.read_bytes()
    ]
    with pytest.raises(Refused, match="is not the key"):
        backups.take(vault(str(pyrage.x25519.Identity.generate())))

    (foreign := tmp_path / "backups/files/theirs").touch()
    vault().remove_before(datetime.now(UTC) + timedelta(days=1))
    (name,) = vault().backups()
    put_back(vault(), name, home)
    assert [ref.partition for ref in lake.contents()] == ["first", "second"] and foreign.exists()
    files[-1].write_bytes(files[-1].read_bytes()[:-9])
    with pytest.raises(Refused, match="is damaged"):
        put_back(vault(), name, home)
    assert lake_copy.is_empty()
    shutil.rmtree(home)
    store.load({"a": ["another lake"]})
    with pytest.raises(Refused, match="backups of another lake"):
        backups.take(vault())


def test_to_an_sftp_server(vault, store_of, home, tmp_path, monkeypatch):
    store, address = store_of("duckdb"), f"sftp://out@{tmp_path}/backups"
    with sftp_server(tmp_path) as server:
        server.connection.extra["host_key"] = server.known_hosts.partition(" ")[2]
        monkeypatch.setenv("AIRFLOW_CONN_OUT", as_json(server.connection))
        for value in (1, 2):
            store.load({"a": [value]})
            backups.take(Vault(address, KEY))
        source = Vault(address, KEY)
        put_back(source, source.backups()[0], home)
    list(map(restore, lake.contents()))
    assert store.column("a") == [1] and len(vault().backups()) == 2


@pytest.mark.docker
@pytest.mark.slow
def test_from_a_lake_on_s3_to_a_bucket(vault, store_of, home, monkeypatch):
    store = store_of("duckdb")
    with s3_server() as bucket:
        for name, path in (("LAKE", "s3://lake/first"), ("OUT", "")):
            bucket.extra["path"] = path
            monkeypatch.setenv(f"AIRFLOW_CONN_{name}", as_json(bucket))
        for value in (1, 2):
            store.load({"a": [value]})
            backups.take(Vault("s3://out@lake/backups", KEY))
        bucket.extra["path"] = "s3://lake/second"
        monkeypatch.setenv("AIRFLOW_CONN_LAKE", as_json(bucket))
        put_back(source := Vault("s3://out@lake/backups", KEY), source.backups()[-1], home)
        list(map(restore, lake.contents()))
        assert store.column("a") == [2]
