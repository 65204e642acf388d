"""Each version of each row, from Postgres's log or from what the runs saw."""

import json
from datetime import UTC, datetime

import pytest
from tiers import quick_first
from warehouse_under_test import CLOUDS, parameters

from elt import Refused, lake, warehouse
from elt.lake import state
from elt.pipeline import undo
from elt.pipeline.sync import DatabaseSync, engine, numbered_rows
from elt.warehouse.commit import restore

LONG = "(select string_agg(md5(n::text || '{}'), '') from generate_series(1, 400) as n)"


def run(key=("id",), **options):
    options = {"history": True, "most_deleted": 1} | options
    (outcome := engine.sync(DatabaseSync("shop", "ops", {"t": key}, options, {"t": "s"}))).check()
    return outcome.synced[0]


def versions(store, columns="id, v"):
    """With whether each is current."""
    query = (
        f"select {columns}, _valid_to is null from raw.t__history as held where _elt_ends is null"
    )
    return store.rows(f"{query} order by id, _elt_version")


def as_of(store, moment, columns="id, v"):
    return store.rows(
        f"select {columns} from raw.t__history where _elt_ends is null and _valid_from <= '{moment}' "
        f"and (_valid_to is null or _valid_to > '{moment}') order by 1"
    )


def gaps(store):
    return [
        why
        for (why,) in store.rows("select _elt_gap from raw.t__history where _elt_gap is not null")
    ]


def filled(source):
    source("create table s (id int primary key, v text)", "insert into s values (1, 'a'), (2, 'a')")
    return source


@pytest.mark.parametrize("into", parameters("duckdb", "postgres", *CLOUDS, slow=CLOUDS))
def test_with_no_log_it_has_each_version_that_a_run_saw(source_of, store_of, full_run, into):
    source, store = filled(source_of("sqlite")), store_of(into)
    run()
    source("update s set v = 'unseen' where id = 1", "update s set v = 'b' where id = 1")
    source("delete from s where id = 2")
    run(), run()
    source("insert into s values (2, 'back')")
    with full_run():
        run()
    assert versions(store) == [(1, "a", False), (1, "b", True), (2, "a", False), (2, "back", True)]
    assert gaps(store) == []


@pytest.mark.parametrize("plugin", ["test_decoding", "pgoutput"])
@pytest.mark.parametrize("identity", quick_first(1, ["default", "full"]))
def test_the_log_gives_each_committed_version_with_its_large_values(
    source_of, store_of, only_pgoutput, monkeypatch, plugin, identity
):
    monkeypatch.setattr(numbered_rows, "ROWS_IN_A_PART", 3)
    source, store = source_of("postgres"), store_of("duckdb")
    only_pgoutput(source) if plugin == "pgoutput" else None
    source(
        'create table s (id int primary key, v text, "Long one" text)',
        f'alter table s replica identity {identity}, alter "Long one" set storage external',
        f"insert into s select n, 'a', {LONG.format('x')} from generate_series(1, 5) as n",
    )
    run(log=True)
    held = []
    for change in (
        "update s set v = 'still has it' where id = 1",
        "update s set v = 'it''s \\: \"x\"' where id = 2",
        "delete from s where id = 2",
        "update s set id = 30 where id = 3",
        f'update s set "Long one" = {LONG.format("y")} where id = 30',
        "update s set v = null where id = 30",
        'update s set "Long one" = null where id = 30',
        "begin; update s set v = 'never committed' where id = 4; update s set v = 'b' where id = 4; commit",
        "begin; update s set v = 'rolled back' where id = 5; rollback",
        "insert into s values (6, 'came and went', null)",
        "delete from s where id = 6",
    ):
        source(change)
        held.append(
            (source("select clock_timestamp()")[0][0], source("select * from s order by 1"))
        )
    run(log=True), run(log=True)
    for moment, rows in held:
        assert as_of(store, moment, 'id, v, "long one"') == rows
    assert "never committed" not in str(versions(store)) and gaps(store) == []


def test_a_logged_value_of_any_type_is_as_the_table_has_it(source_of, store_of):
    source, store = source_of("postgres"), store_of("duckdb")
    values = {
        "bool": "true", "float4": "0.1", "float8": "1e-300", "numeric": "1.250", "numeric(9, 2)": "2.5",
        "money": "3.5", "char(4)": "'a'", "inet": "'10.0.0.1'", "bytea": "'\\x00ff'", "jsonb": """'{"a": 1.10}'""",
        "char(3)[]": "'{ab,NULL}'", "mood[]": "'{ok}'", "mood": "'ok'", "bit(3)": "B'101'", "positive": "7",
        "interval": "'1 month 2 hours'", "date": "'2024-03-01'", "time": "'10:00:00.5'", "uuid": "gen_random_uuid()",
        "timestamp": "'2024-03-01 10:00'", "timestamptz": "'2024-03-01 10:00+02'", "int4range": "'[1,5)'",
    }  # fmt: skip
    source(
        "create type mood as enum ('ok'); create domain positive as int not null check (value > 0)",
        f"create table s (id int primary key, {', '.join(f'c{n} {kind}' for n, kind in enumerate(values))})",
    )
    run(log=True)
    source(f"insert into s values (1, {', '.join(values.values())})")
    source("insert into s (id, c14) values (2, 1)", "delete from s where id = 2")
    run(log=True)
    listed = ", ".join(["id", *(f"c{n}" for n, _ in enumerate(values))])
    assert as_of(store, datetime.now(UTC), listed) == store.rows(f"select {listed} from raw.t")
    assert gaps(store) == []


def test_a_lost_slot_is_a_gap_and_the_history_goes_on(source_of, store_of, home):
    source, store = filled(source_of("postgres")), store_of("duckdb")
    run(log=True)
    source("update s set v = 'missed' where id = 1", "update s set v = 'b' where id = 1")
    source(f"select pg_drop_replication_slot('{min(source.slots())}')")
    assert "may lack versions" in str(run(log=True))
    source("update s set v = 'c' where id = 1")
    run(log=True)
    whole = versions(store)
    assert [v for key, v, _ in whole if key == 1] == ["a", "b", "c"]
    assert gaps(store) == [state.read("t__history").last_gap.why]

    (home / "warehouse.duckdb").unlink()
    for ref in lake.contents():
        restore(ref)
    assert versions(store) == whole
    undo.plan("t__history", None).run()
    run(log=True)
    assert versions(store) == whole and len(gaps(store)) == 2


def test_it_outlasts_a_new_type_and_a_new_key(source_of, store):
    source = filled(source_of("postgres"))
    run(log=True)
    source("alter table s alter id type uuid using md5(id::text)::uuid")
    with pytest.raises(Refused, match="the key id has changed from integer to uuid"):
        run(log=True)
    run(log=True, read_again={"s": "id is text"})
    source("alter table s drop constraint s_pkey, add n serial primary key")
    run(["n"], log=True, read_again={"s": "id is text"})
    found = versions(store)
    assert [(key, is_current) for key, _, is_current in found if len(key) == 1] == [
        ("1", False),
        ("2", False),
    ]
    assert [row[:2] for row in found if row[2]] == source("select id::text, v from s order by 1")


@pytest.mark.parametrize("log", [False, True])
def test_a_private_column_is_private_in_every_version(source_of, store_of, home, log):
    source, store = source_of("postgres"), store_of("duckdb")
    source("create table s (id text primary key, v text, card text, more jsonb)")
    source(
        f"""insert into s values ('hush-1', 'hush-2', 'hush-3', '{json.dumps({"mail": "hush-4"})}')"""
    )
    run(log=log)
    before = store.rows("select _elt_key from raw.t__history")
    private = {"hash_columns": ["id", "v"], "drop_columns": ["card", "more.mail"]}
    source("update s set v = 'hush-5', card = 'hush-6'")
    run(log=log, **private)
    warehouse.connect().wipe_free_space()
    assert [is_current for *_, is_current in versions(store)] == [False, True]
    assert before[0] not in store.rows("select _elt_key from raw.t__history")
    assert not [file for file in home.rglob("*") if file.is_file() and b"hush" in file.read_bytes()]


def test_a_kill_at_any_write_loses_no_version_and_repeats_none(source_of, store_of, killed):
    source, store = filled(source_of("postgres")), store_of("duckdb")
    run(log=True)
    turns = 0
    while True:
        turns += 1
        source(*(f"update s set v = '{turns}{each}' where id = 1" for each in "xy"))
        if not killed(lambda: run(log=True), turns * 3):
            break
    expected = ["a", *(f"{n}{each}" for n in range(1, turns + 1) for each in "xy")]
    assert [v for key, v, _ in versions(store) if key == 1] == expected and gaps(store) == []
    assert turns > 5
