"""Following Postgres's log, and what that leaves on the source."""

import shutil
from dataclasses import replace

import pytest
from source_under_test import latest
from tiers import quick_first

from elt import Refused
from elt.health import slots
from elt.lake import identity, pipelines, state
from elt.pipeline.sync import DatabaseSync, Declared, engine
from elt.project.connection_formats import as_json
from elt.tables import names

FOLLOWED = {"shop.load": Declared(["t"], [("shop", "ops")])}


def run(name="shop", table="s", key=("id",), log=True):
    plan = DatabaseSync(name, "ops", {"t": key}, {"log": log, "most_deleted": 1}, {"t": table})
    (outcome := engine.sync(plan)).check()
    return outcome.synced[0]


def problems(declared=FOLLOWED):
    return [each.problem for each in slots.survey(declared) if each.problem]


def filled(source):
    source("create table s (id int primary key, v text)")
    source("insert into s select n, 'a' from generate_series(1, 40) as n")
    return source


@pytest.mark.parametrize("plugin", ["test_decoding", "pgoutput"])
@pytest.mark.parametrize("identity", quick_first(1, ["default", "full"]))
def test_any_name_and_any_key_is_read_from_the_log(
    source_of, store_of, only_pgoutput, plugin, identity
):
    source, store = source_of("postgres"), store_of("duckdb")
    only_pgoutput(source) if plugin == "pgoutput" else None
    name, long = (
        '''it's: "odd"''',
        "(select string_agg(md5(n::text), '') from generate_series(1, 75) as n)",
    )
    table = '"it\'s: ""odd"""'
    source(
        f"""create table {table} ("a]: b" text[], id text, v text, "select" timestamptz, primary key ("select", id))""",
        f"alter table {table} replica identity {identity}, alter id set storage external",
        f"insert into {table} select null, n, 'a', '2024-01-01' from generate_series(1, 40) as n",
    )
    run(table=name, key=["select", "id"])
    proven = state.read("t").proven_at
    tricky = ["null", "it''s", " id[text]:''2''", "a\nb\\", "new-tuple:", "", '{"é",}']
    for change in (
        *(
            f"insert into {table} values (array['{each}'], '{each}', '{each}', now())"
            for each in tricky
        ),
        f"insert into {table} values (null, {long}, 'long', now())",
        f"update {table} set v = 'longer' where v = 'long'",
        f"update {table} set id = id || '!' where length(id) between 4 and 20",
        f"delete from {table} where id in ('', '7')",
    ):
        source(change)
        assert (done := run(table=name, key=["select", "id"])).changed + done.deleted
        assert sorted(latest(store)) == sorted(source(f"select id, v from {table}"))
    assert state.read("t").proven_at == proven and list(source.slots().values()) == [plugin]


@pytest.mark.parametrize("plugin", ["test_decoding", "pgoutput"])
@pytest.mark.parametrize("kind", ["postgres", "postgres18"])
def test_a_generated_key_is_followed(source_of, store_of, only_pgoutput, kind, plugin):
    source, store = source_of(kind), store_of("duckdb")
    only_pgoutput(source) if plugin == "pgoutput" else None
    source("create table s (a int, id int generated always as (a * 2) stored primary key, v text)")
    source("insert into s (a, v) values (1, 'a')")
    run()
    source("update s set v = 'b'", "insert into s (a, v) values (2, 'c')")
    run()
    assert latest(store) == [(2, "b"), (4, "c")]


@pytest.mark.parametrize(
    "hidden",
    [
        "alter table s rename to away; update away set v = 'b'; alter table away rename to s",
        "alter schema public rename to away; update away.s set v = 'b'; alter schema away rename to public",
        "alter table s drop constraint s_pkey; delete from s where id = 1; alter table s add primary key (id)",
        "alter table s rename id to n; update s set v = 'b'; alter table s rename n to id",
    ],
)
def test_a_change_that_the_log_cannot_name_leads_to_a_comparison(source_of, store_of, hidden):
    source, store = filled(source_of("postgres")), store_of("duckdb")
    run()
    source(hidden)
    run()
    assert latest(store) == source("select id, v from s order by id")


def test_a_log_that_cannot_be_read_is_passed_over(source_of, store_of):
    source, store = filled(source_of("postgres")), store_of("duckdb")
    run()
    name = source.connection.schema
    source(
        "create table others as select repeat('x', 999) from generate_series(1, 3000); update s set v = 'b'",
        f"alter database {name} set temp_file_limit = '1MB'; alter database {name} set work_mem = '1MB'",
    )
    assert run().changed == 40
    source("update s set v = 'c' where id = 1")
    run(), run()
    proven = state.read("t").proven_at
    source("update s set v = 'd' where id = 2")
    run()
    assert state.read("t").proven_at == proven and latest(store) == source(
        "select id, v from s order by id"
    )


@pytest.mark.parametrize(
    "migration",
    [
        "alter table s drop constraint s_pkey",
        "alter table s replica identity nothing",
        "alter table s replica identity full, add n int generated always as (length(v)) stored",
    ],
)
def test_where_a_publication_is_needed_a_run_takes_out_what_it_harms(
    source_of, store_of, only_pgoutput, migration
):
    source, store = filled(source_of("postgres18")), store_of("duckdb")
    only_pgoutput(source)
    run()
    source(migration)
    assert "makes all updates and deletes of s fail" in problems()[0]
    run()
    source("update s set v = 'b' where id = 1")
    run()
    assert problems() == [] and latest(store)[0] == (1, "b")


def as_the_last_release_left_it(source):
    slot = f"elt_shop_{names.digest(identity.names()[0] + ' ', 10)}"
    source(
        "create publication elt_shop for table s; create publication elt_shop_theirs",
        f"select pg_create_logical_replication_slot('{slot}', 'pgoutput')",
    )
    pipelines.update("shop", conn_id="ops", slot=slot, tables=["t"])


def test_the_first_run_after_an_update_removes_our_publication(source_of, store_of):
    source, _ = filled(source_of("postgres")), store_of("duckdb")
    as_the_last_release_left_it(source)
    run()
    assert source("select pubname from pg_publication") == [("elt_shop_theirs",)]
    assert list(source.slots().values()) == ["test_decoding"]
    assert problems() == [] and pipelines.read("shop").retired == []


def test_a_publication_that_an_administrator_made_is_theirs_to_drop(
    source_of, store_of, monkeypatch
):
    source, store = filled(source_of("postgres")), store_of("duckdb")
    as_the_last_release_left_it(source)
    user = f"reader_{source.connection.schema}"
    source(f"create role {user} login replication password 'x'; grant select on s to {user}")
    monkeypatch.setenv(
        "AIRFLOW_CONN_OPS", as_json(replace(source.connection, login=user, password="x"))
    )
    run()
    assert len(latest(store)) == 40 and "no longer needed" in problems()[0]
    source("alter table s drop constraint s_pkey")
    with pytest.raises(Refused, match="makes all updates and deletes of s fail") as refused:
        run()
    source(str(refused.value).splitlines()[1])
    run()
    assert problems() == []


def test_a_slot_goes_with_the_option_and_follows_a_renamed_connection(
    source_of, store_of, monkeypatch
):
    source, _ = filled(source_of("postgres")), store_of("duckdb")
    monkeypatch.setenv("AIRFLOW_CONN_OLD", source.variable)
    engine.sync(DatabaseSync("shop", "old", {"t": ["id"]}, {"log": True}, {"t": "s"})).check()
    monkeypatch.delenv("AIRFLOW_CONN_OLD")
    run()
    assert len(source.slots()) == 1 and problems() == []
    run(log=False)
    assert source.slots() == {}


def test_only_our_own_slots_count_as_abandoned(source_of, store_of, home, monkeypatch):
    source, _ = filled(source_of("postgres")), store_of("duckdb")
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("ELT_HOME", str(home.with_name("another copy")))
        run()
    theirs = set(source.slots())

    def abandoned(declared):
        return {each.held.slot for each in slots.survey(declared) if each.is_abandoned}

    run()
    first = set(source.slots()) - theirs
    assert abandoned(FOLLOWED) == abandoned(None) == set()
    assert abandoned({"renamed.load": Declared(["t"], [("renamed", "ops")])}) == first
    shutil.rmtree(home)
    assert abandoned(FOLLOWED) == first
    run()
    assert abandoned(FOLLOWED) == first and "whose lake is gone" in problems()[0]
