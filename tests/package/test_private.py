"""`drop_columns` and `hash_columns`."""

import hashlib
import hmac
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import Workbook
from projects import wait_for
from source_under_test import KINDS

from elt import Refused, database, lake, warehouse
from elt.lake import private_columns, state
from elt.masking import masked_file
from elt.pipeline.sync import DatabaseSync, checking, engine
from elt.project import paths

PRIVATE = {"drop_columns": ["Card"], "hash_columns": ["email", "customer"]}
ROWS = [
    {"id": 1, "email": "hush@example.invalid", "card": "hush-4111", "customer": 5},
    {"id": 2, "email": None, "card": "hush-4222", "customer": 5},
]


def hashed(text):
    return hmac.new(b"ours", text.encode(), hashlib.sha256).hexdigest()


def as_file(kind, folder):
    file = folder / f"people.{kind}"
    if kind == "csv":
        file.write_text(
            "id,email,card,customer\n1,hush@example.invalid,hush-4111,5\n2,,hush-4222,5\n"
        )
    elif kind == "jsonl":
        file.write_text("\n".join(map(json.dumps, ROWS)))
    elif kind == "parquet":
        pq.write_table(pa.Table.from_pylist(ROWS), file)
    else:
        book = Workbook()
        for row in [ROWS[0].keys(), *map(dict.values, ROWS)]:
            book.active.append(list(row))
        book.save(file)
    return file


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "xlsx", "dicts", "arrow", *KINDS])
def test_every_source_gives_the_same_hashes_and_stores_no_value(kind, tmp_path, home, source_of):
    if kind in KINDS:
        source_of(kind)(
            "create table s (id int, email text, card text, customer int)",
            "insert into s values (1, 'hush@example.invalid', 'hush-4111', 5), (2, null, 'hush-4222', 5)",
        )
        ref = lake.write(database.Table("ops", "s"), table="t", **PRIVATE)
    elif kind in ("dicts", "arrow"):
        ref = lake.write(
            ROWS if kind == "dicts" else pa.Table.from_pylist(ROWS), table="t", **PRIVATE
        )
    else:
        ref = lake.fetch(as_file(kind, tmp_path), table="t", **PRIVATE)
    assert lake.read(ref).to_pydict() == {
        "id": [1, 2],
        "email": [hashed("hush@example.invalid"), None],
        "customer": [hashed("5")] * 2,
    }
    stored = [file for file in home.rglob("*") if file.is_file()]
    assert not [file for file in stored if b"hush" in file.read_bytes()]
    assert not [
        f for f in stored if f.suffix == ".source" and "hush" in str(pq.read_table(f).to_pydict())
    ]


def test_a_misspelt_or_renamed_column_is_refused_and_an_absent_one_is_not(home):
    with pytest.raises(Refused, match=r"no column 'emial'.*such as 'email'"):
        lake.write(ROWS, table="t", hash_columns=["emial"])
    assert lake.contents() == []
    lake.write(ROWS, table="t", **PRIVATE)
    assert lake.write([{"id": 3}], table="t", **PRIVATE).rows == 1
    with pytest.raises(Refused, match="no column 'card'"):
        lake.write([{"id": 3, "pan": "hush"}], table="t", **PRIVATE)
    assert lake.write([{"id": 3, "note": "x"}], table="t", types={"note": "text"}, **PRIVATE).rows


def test_another_key_is_refused(monkeypatch):
    lake.write(ROWS, table="t", **PRIVATE)
    monkeypatch.setenv("ELT_HASH_KEY", "another")
    with pytest.raises(Refused, match="joins would miss"):
        lake.write(ROWS, table="other", **PRIVATE)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "id,card\n1,hush\n2,hush,hush\n"),
        ("a.csv", 'id,card\n1,"hush\n2,hush\n'),
        ("a.csv", "1,hush\n2,hush\n"),
        ("a.csv", "hush,hush\nhush,hush\n"),
        ("a.jsonl", '{"card": "hush"}\n{"card": hush}\n'),
        ("a.json", '["hush"]'),
    ],
)
def test_no_refusal_quotes_a_value(tmp_path, caplog, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(Refused) as refusal:
        lake.fetch(tmp_path / name, table="t", drop_columns=["card"])
    assert "hush" not in str(refusal.value) + caplog.text


def test_a_new_column_that_repeats_a_private_one_is_refused(source_of):
    source = source_of("postgres")
    source("create table s (id int, card text)", "insert into s values (1, 'hush-4111')")
    lake.write(database.Table("ops", "s"), table="s", drop_columns=["card"])
    source("alter table s add pan text", "update s set pan = card")
    with pytest.raises(Refused, match="'pan' holds the same values as 'card'"):
        lake.write(database.Table("ops", "s"), table="s", drop_columns=["card"])

    lake.write([row | {"other": None} for row in ROWS], table="t", **PRIVATE)
    for private in ("email", "card"):
        more = [row | {"other": row[private]} for row in ROWS]
        for data in (more, pa.Table.from_pylist(more)):
            with pytest.raises(Refused, match=f"'other' holds the same values as '{private}'"):
                lake.write(data, table="t", **PRIVATE)
    with pytest.raises(Refused, match="'work_email' is named like 'email'"):
        lake.write([ROWS[0] | {"work_email": "x"}], table="t", **PRIVATE)
    assert lake.write(more, table="t", keep_columns=["other"], **PRIVATE).rows


def test_a_column_is_never_left_half_hashed(store):
    def write(partition, **options):
        return lake.write([{"mail": "hush"}], table="t", partition=partition, **options)

    warehouse.load(write("1"))
    warehouse.load(write("2", hash_columns=["mail"]))
    assert store.column("mail") == [hashed("hush")] * 2
    with pytest.raises(Refused, match="would store it as it is"):
        write("3")


def test_credentials_are_left_out_until_the_dag_names_them(store_of):
    store, row = store_of("duckdb"), {"id": 1, "password_hash": "hush", "apiToken": "hush"}
    store.load([row])
    store.load([row | {"mfa_secret": "hush"}], "later")
    assert [lake.read(ref).column_names for ref in lake.contents()] == [["id"]] * 2
    assert private_columns.credentials(state.read("t")) == (
        [],
        ["apitoken", "mfa_secret", "password_hash"],
    )
    store.load([row], keep_columns=["apitoken"])
    store.load([row], "later")  # a table that holds one goes on
    assert store.column("apitoken") == ["hush"] * 2
    assert private_columns.credentials(state.read("t"))[0] == ["apitoken"]


def test_a_table_whose_files_hold_a_credential_goes_on(store_of, home):
    store = store_of("duckdb")
    store.load([{"id": 1, "token": "a"}], "1", keep_columns=["token"])
    shutil.rmtree(home / "lake/state")
    state.update("t", credentials={"pwd": "left out"})
    store.load([{"id": 2, "token": "b"}], "2")
    assert store.column("token") == ["a", "b"]


def prefs(store):
    return [json.loads(text) for text in store.column("prefs")]


@pytest.mark.parametrize("key", ["apiToken", "Password-Hash", "client secret", "x_pw", "API key"])
def test_a_credential_that_appears_inside_json_is_left_out(store_of, home, tmp_path, key):
    store, file = store_of("duckdb"), tmp_path / "t.jsonl"
    store.load([{"id": 1, "prefs": {"a": 1}}], "1")
    later = {key: "hush", "sessions": {"7": [{"token": "hush", "next_token": 1.10}]}}
    file.write_text(json.dumps({"id": 2, "prefs": later}))
    warehouse.load(lake.fetch(file, table="t", partition="2"))
    assert prefs(store) == [{"a": 1}, {"sessions": {"7": [{"next_token": 1.1}]}}]
    left_out = private_columns.credentials(state.read("t"))[1]
    assert sorted(left_out) == ["prefs.*.token", f"prefs.{key.lower()}"]
    for each in filter(Path.is_file, (home / "lake").rglob("*")):
        held = pq.read_table(each).to_pylist() if each.suffix == ".parquet" else each.read_bytes()
        assert "hush" not in str(held), each


def test_a_credential_inside_json_stays_if_it_is_named_or_held_already(store_of, home):
    store, row = store_of("duckdb"), {"prefs": {"token": "a", "b": {"pwd": "b"}, "c": {"pwd": "c"}}}
    store.load([row], "1", keep_columns=["prefs.token", "prefs.b.pwd"])
    assert prefs(store) == [row["prefs"] | {"c": {}}]
    store.load([{"prefs": {}}], "2")
    shutil.rmtree(home / "lake/state")
    store.load([{"prefs": {"token": "a", "secret": "hush"}}], "3")
    assert prefs(store)[-1] == {"token": "a"}


def test_naming_a_field_inside_json_decides_for_that_field_alone(store_of):
    store, hashing = store_of("duckdb"), {"hash_columns": ["prefs.a.token"]}
    store.load([{"prefs": {"a": {"token": "x"}, "secret": True}}], "1", **hashing)
    store.load([{"prefs": {"b": {"token": "hush"}}, "note": "new"}], "2", **hashing)
    assert prefs(store) == [{"a": {"token": hashed("x")}, "secret": True}, {"b": {}}]
    with pytest.raises(Refused, match="under another name"):
        store.load([{"prefs": {}, "token_of_a": "x"}], "3", **hashing)
    with pytest.raises(Refused, match="whole path"):
        store.load([{"prefs": {}}], "3", hash_columns=["prefs.*.token"])


def test_the_status_follows_what_becomes_of_a_field(store_of):
    store, rows = store_of("duckdb"), [{"p": {"token": "a", "b": {"pwd": "b"}, "c": {"jwt": "c"}}}]
    store.load(rows)
    assert private_columns.credentials(state.read("t")) == ([], ["p.*.jwt", "p.*.pwd", "p.token"])
    store.load(rows, hash_columns=["p.token"], keep_columns=["p.b.pwd", "p.*.jwt"])
    stored, left_out = private_columns.credentials(state.read("t"))
    assert (sorted(stored), left_out) == (["p.*.jwt", "p.b.pwd"], [])


def test_hashing_a_field_adds_no_version_to_a_history(source_of, store_of):
    source, store = source_of("postgres"), store_of("duckdb")
    source(
        "create table s (id int primary key, prefs json)",
        """insert into s values (1, '{"a": 1}'), (2, '{"twice": 1, "twice": 2}'), (3, null)""",
    )
    hashing = {"hash_columns": ["prefs.mail"]}
    for more in ({}, hashing):
        plan = DatabaseSync("t", "ops", {"t": ["id"]}, {"history": True} | more, {"t": "s"})
        engine.sync(plan).check()
        source("""update s set prefs = '{"mail": "x"}' where id = 1""")
    assert store.rows("select id, prefs from raw.t__history order by id, _valid_from") == [
        (1, '{"a":1}'),
        (1, f'{{"mail":"{hashed("x")}"}}'),
        (2, '{"twice":2}'),
        (3, None),
    ]


@pytest.mark.parametrize("log", [False, True])
def test_a_credential_that_a_database_gains_inside_json(source_of, store_of, log):
    source, store = source_of("postgres"), store_of("duckdb")
    source("create table s (id int primary key, prefs jsonb)", "insert into s values (1, '{}')")
    plan = DatabaseSync("t", "ops", {"t": ["id"]}, {"log": log, "history": True}, {"t": "s"})
    for value in ('{"a": 1}', '{"a": 2, "token": "hush"}', '{"a": 3, "token": "hush!"}'):
        source(f"update s set prefs = '{value}'")
        engine.sync(plan).check()
    assert prefs(store) == [{"a": 3}] and checking.compare(plan, "t").is_equal
    held = [lake.read(ref).to_pylist() for ref in lake.contents()]
    assert "hush" not in str(held) and '"a":2' in str(held)


@pytest.mark.parametrize(
    "name",
    [
        "password_changed_at",
        "salt",
        "has_password",
        "token_count",
        "secretary",
        "next_page_token",
        "key",
    ],
)
def test_an_ordinary_name_is_no_credential(name):
    assert lake.read(lake.write([{name: "x"}], table="t")).column_names == [name]


KILLED = """
import os, sys
from elt import lake
from elt.readers import private
private.without_private_values = lambda *_: (print(flush=True), input(), os.kill(os.getpid(), 9))
lake.fetch(sys.argv[1], table="t", drop_columns=["card"])
"""


def test_plain_values_do_not_outlive_a_killed_task(tmp_path, home):
    def plain_files():
        return list(home.glob("plain/*/**/*.*"))

    command = [sys.executable, "-c", KILLED, as_file("csv", tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as task:
        task.stdout.readline()
        (home / "plain/of-a-machine-that-stopped").mkdir()
        (home / "plain/of-a-machine-that-stopped/left").write_text("hush")
        paths.remove_abandoned_values()
        assert plain_files() and len(list(home.glob("plain/*"))) == 1
        task.communicate(b"\n")
    wait_for(lambda: not list(home.glob("plain/*")), "the plain values to go", 20)
    assert home.stat().st_mode & 0o777 == 0o700


def test_no_secret_reaches_a_commands_log(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_A", "postgres://me:hush%2F1@localhost/db?sslpassword=hush-2")
    monkeypatch.setenv("AIRFLOW_CONN_B", '{"password": "hush-3", "extra": {"api_key": "hush-4"}}')
    with masked_file(tmp_path / "log") as log:
        subprocess.run(["echo", "hush/1 hush%2F1 hush-2 hush-3 hush-4 localhost"], stdout=log)
    assert (tmp_path / "log").read_text() == "*** *** *** *** *** localhost\n"
