"""The same tables in several schemas or databases."""

from dataclasses import replace

import pytest
from warehouse_under_test import CLOUDS, parameters

from elt import Refused, lake
from elt.errors import EltError
from elt.lake import erasures, pipelines, state
from elt.pipeline import undo
from elt.pipeline.sync import DatabaseSync, ShardedSync, checking, engine, shards
from elt.project.connection_formats import as_json
from elt.readers.erasure import rule_for
from elt.warehouse.commit import restore


def plan(connections="ops", schema="t_*", key=("id",), **options):
    return ShardedSync("shop", connections, {"t": key}, options, {"t": "s"}, schema)


def run(given, only=(), **overrides):
    """Returns the errors."""
    errors = []
    for batch in shards.batches(given, only):
        try:
            errors += shards.sync(given, batch, **overrides).errors
        except EltError as error:
            errors.append(error)
    return " ".join(map(str, errors))


def add(source, *names):
    for name in names:
        source(f"create schema {name}; create table {name}.s (id int primary key, v text)")
        source(f"insert into {name}.s select n, 'a' from generate_series(1, 4) as n")
    return source


def held(store, columns="_shard, id, v"):
    return sorted(store.rows(f"select {columns} from raw.t as held"))


def theirs(source, *names, columns="id, v"):
    return sorted(
        (name, *row) for name in names for row in source(f"select {columns} from {name}.s")
    )


@pytest.mark.parametrize("key", [["id"], None])
@pytest.mark.parametrize("into", parameters("duckdb", "postgres", *CLOUDS, slow=CLOUDS))
def test_each_shard_is_followed_guarded_and_taken_back_alone(
    source_of, store_of, full_run, into, key
):
    source, store, given = (
        add(source_of("postgres"), "t_a", "t_b", "other"),
        store_of(into),
        plan(key=key),
    )
    assert not run(given)
    add(source, "t_new")(
        "update t_a.s set v = 'b' where id = 1; delete from t_a.s where id = 2; delete from t_b.s"
    )
    assert "4 of the 4 rows of raw.t[t_b] have vanished" in run(given)
    assert [row for row in held(store) if row[0] != "t_b"] == theirs(
        source, "t_a", "t_new"
    ) and len(held(store)) == 11
    assert [name for name, each in pipelines.read("shop").shards.items() if each.problem] == ["t_b"]
    (part,) = shards.parts(given)
    assert [checking.compare(part, name).is_equal for name in part.keys] == [True, False, True]

    undo.plan("t", None, "t_a").run()
    assert ("t_a", 2, "a") in held(store) and len(held(store)) == 12
    assert not run(given, ["t_b"], most_deleted=1)
    with full_run():
        assert not run(given, ["t_a"])
    assert held(store) == theirs(source, "t_a", "t_b", "t_new")

    source("drop schema t_new cascade")
    assert "t_new: It is no longer in the source" in run(given) and len(held(store)) == 7
    assert not run(given, most_deleted=1)
    assert held(store) == theirs(source, "t_a", "t_b") and state.read("t").shards.keys() == {
        "t_a",
        "t_b",
    }


def test_one_that_is_down_keeps_its_rows_and_stops_no_other(source_of, store_of, monkeypatch, home):
    store, sources = store_of("duckdb"), {"eu": source_of("postgres"), "us": source_of("postgres")}
    for name, source in sources.items():
        monkeypatch.setenv(f"AIRFLOW_CONN_{name.upper()}", add(source, "t_a", "t_b").variable)
    given = plan(["eu", "us"], log=True, history=True)
    assert not run(given) and [len(each.slots()) for each in sources.values()] == [1, 1]
    for source in sources.values():
        source("update t_a.s set v = 'b'; update t_b.s set v = 'b'")
    with monkeypatch.context() as meanwhile:
        meanwhile.setenv("AIRFLOW_CONN_EU", as_json(replace(sources["eu"].connection, port=1)))
        assert "Cannot reach eu" in run(given)
    assert {*held(store, "_shard, v")} == {
        ("eu.t_a", "a"),
        ("eu.t_b", "a"),
        ("us.t_a", "b"),
        ("us.t_b", "b"),
    }
    assert "Cannot reach eu" in pipelines.read("shop").shards["eu.t_b"].problem
    assert not run(given, ["eu.t_a"]) and not run(given)
    assert {*held(store, "v")} == {("b",)} and not state.read("t__history").last_gap

    queries = [
        "select _shard, id, v from raw.t order by all",
        "select * exclude (_loaded_at) from raw.t__history order by all",
    ]
    before = list(map(store.rows, queries))
    (home / "warehouse.duckdb").unlink()
    for ref in lake.contents():
        restore(ref)
    assert list(map(store.rows, queries)) == before


def test_a_new_key_holds_the_models_until_every_shard_is_read_again(source_of, store):
    source = add(source_of("postgres"), "t_a", "t_b")
    run(plan())
    source("alter table t_a.s add n serial")
    assert "t[t_b] has no column 'n'" in run(plan(key=["n"]))
    assert "has yet to read t_b again" in state.read("t").incomplete
    source("alter table t_b.s add n serial")
    assert not run(plan(key=["n"])) and not state.read("t").incomplete
    assert held(store) == theirs(source, "t_a", "t_b")


def test_a_new_shard_follows_a_rename_that_it_never_saw(source_of, store_of):
    source, store = add(source_of("postgres"), "t_a"), store_of("duckdb")
    run(plan())
    add(source, "t_0")("alter table t_a.s rename v to w; alter table t_0.s rename v to w")
    assert "t[t_0] has lost v, and has gained w" in run(plan())
    assert not run(plan()) and held(store) == theirs(source, "t_0", "t_a", columns="id, w")


def test_a_table_that_gains_shards_counts_no_row_twice(source_of, store_of):
    source, store = add(source_of("postgres"), "t_a", "t_b"), store_of("duckdb")
    engine.sync(
        DatabaseSync("shop", "ops", {"t": ["id"]}, {"history": True}, {"t": "s"}, "t_a")
    ).check()
    assert not run(plan(history=True)) and held(store) == theirs(source, "t_a", "t_b")
    current = (
        "select _shard, id, v from raw.t__history where _valid_to is null and _elt_ends is null"
    )
    assert sorted(store.rows(current)) == held(store)
    with pytest.raises(Refused, match="all that are have new names"):
        run(plan(["ops"]))


def test_a_renamed_schema_keeps_its_erased_people_out_and_an_empty_one_may_go(source_of, store_of):
    source, store, rule = (
        add(source_of("postgres"), "t_a", "t_b"),
        store_of("duckdb"),
        rule_for(["id"], ["2"]),
    )
    erasures.change(
        lambda known: known.entries.append(
            erasures.Entry("t", ["id"], {*rule.digests}, shard="t_a")
        )
    )
    source("create schema t_empty")
    assert run(plan())
    source("drop schema t_empty")
    assert not run(plan())
    source("alter schema t_a rename to t_one")
    assert not run(plan(), most_deleted=1)
    assert [shard for shard, key in held(store, "_shard, id") if key == 2] == ["t_b"]
