"""What a run does after a migration of its source."""

import pyarrow as pa
import pytest
from source_under_test import latest, sync_records

from elt import Refused
from elt.lake import erasures, state
from elt.pipeline import undo
from elt.pipeline.sync import DatabaseSync, engine
from elt.readers.erasure import rule_for


def run(key=("id",), **options):
    plan = DatabaseSync("shop", "ops", {"t": key}, options, {"t": "s"}, "public")
    (outcome := engine.sync(plan)).check()
    return outcome.synced[0]


@pytest.fixture
def source(source_of):
    source = source_of("postgres")
    source("create table s (id int primary key, v text, w text)")
    source("insert into s select n, 'v' || n, 'w' from generate_series(1, 4) as n")
    return source


@pytest.mark.parametrize("log", [False, True])
def test_a_renamed_key_column_and_table_keep_their_names_and_their_secrets(source, store_of, log):
    store, options = store_of("duckdb"), {"log": log, "hash_columns": ["s.w"]}
    run(**options)
    source("alter table s rename v to a; alter table s rename w to b; alter table s rename id to n")
    done = run(**options)
    assert not done.changed and "renamed v to a" in str(done)
    source(
        "alter table s rename to other; alter table other rename a to c; update other set c = 'new', b = 'x' where n = 1"
    )
    assert run(**options).changed == 1
    proven = state.read("t").proven_at
    source("update other set c = 'newer' where n = 2")
    run(**options)
    assert latest(store, "id, v, length(w)") == source("select n, c, 64 from other order by 1")
    assert (state.read("t").proven_at == proven) == log and not state.read("t").gone


def test_a_name_outranks_a_number(source, store_of):
    store = store_of("duckdb")
    run()
    source("alter table s rename v to v_old; alter table s add v text default 'new'")
    source("alter table s drop w; alter table s add other int default 1")
    run()
    assert latest(store, "v, v_old, w, other")[0] == ("new", "v1", None, 1)
    assert state.read("t").gone.keys() == {"w"}

    source(
        "create table copy as select id, v, v_old, other from s; drop table s; alter table copy rename to s"
    )
    assert not run().changed


def test_a_private_column_that_makes_way_for_its_namesake_is_not_stored(source, store_of):
    store_of("duckdb")
    run(hash_columns=["v"])
    source("alter table s rename v to kept; alter table s add v text")
    with pytest.raises(Refused, match="renamed the private column v to kept"):
        run(hash_columns=["v"])


@pytest.mark.parametrize(
    ("migration", "message", "mended"),
    [
        ("alter table s alter id type uuid using md5(id::text)::uuid", "the key id has changed from integer to uuid", {"read_again": {"s": "x"}}),
        ("alter table s alter w type int using 1", "the column w has changed from text to integer", {"read_again": {"s": "x"}}),
        ("alter table s drop id, add primary key (v)", "the primary key is now v, and was id", {"key": ["v"]}),
        ("alter table s drop constraint s_pkey, add primary key (id, v); insert into s values (1, 'x', 'w')", "the primary key is now id, v, and was id", {"key": ["id", "v"]}),
    ],
)  # fmt: skip
def test_a_refusal_names_the_change_and_the_table_is_then_read_again_once(
    source, store_of, migration, message, mended
):
    store = store_of("duckdb")
    run()
    source(migration)
    with pytest.raises(Refused, match=f"{message}.*elt new shop --update"):
        run()
    assert "read again, because" in str(run(**mended)) and not run(**mended).changed
    assert latest(store, "v, w", order="order by v") == source("select v, w from s order by v")


def test_rows_that_are_kept_on_purpose_are_not_lost_to_a_new_key(source, store_of):
    store_of("duckdb")
    run(deletes=False)
    with pytest.raises(Refused, match="would lose the deleted rows"):
        run(["v"], deletes=False)


def test_a_table_is_gone_until_it_is_back(source, store_of):
    store_of("duckdb")
    run()
    source("create schema archive; alter table s set schema archive")
    with pytest.raises(Refused, match="no longer has the table s"):
        run()
    assert state.read("t").is_gone
    source("alter table archive.s set schema public")
    run()
    assert not state.read("t").is_gone


def test_only_the_newest_file_says_which_columns_are_gone(store):
    def gone_after(partition, *columns):
        store.load(pa.table({name: [1] for name in columns}), partition)
        return set(state.read("t").gone)

    assert gone_after("2024-02", "a", "b") == gone_after("2024-01", "a") == set()
    assert gone_after("2024-03", "a") == gone_after("2024-04", "a") == {"b"}
    assert gone_after("2023-12", "a", "b") == {"b"}
    assert gone_after("2024-05", "a", "b") == set()
    assert gone_after("2024-06", "a") == {"b"}
    undo.plan("t", None).run()
    assert not state.read("t").gone


def test_a_field_is_gone_if_most_records_had_it_and_none_has(store_of):
    store_of("duckdb")

    def gone_after(record):
        sync_records(lambda _: map(record, range(20)), table="t", key=["id"])
        return set(state.read("t").gone)

    gone_after(lambda n: {"id": n, "usual": 1} | ({"rare": 1} if n == 3 else {}))
    assert gone_after(lambda n: {"id": n}) == gone_after(lambda n: {"id": n}) == {"usual"}
    assert gone_after(lambda n: {"id": n, "usual": None}) == set()


def test_a_name_outranks_a_number_also_after_an_earlier_rename(source, store_of):
    store = store_of("duckdb")
    run()
    source("alter table s rename v to amount")
    run()
    source("alter table s rename amount to amount_old; alter table s add amount text default 'new'")
    run(), run(renamed={"s.amount": "v"})
    assert latest(store, "v, amount_old")[0] == ("new", "v1")


def test_a_column_that_takes_anothers_name_and_not_its_type_leaves_a_gap_in_the_history(
    source, store_of
):
    store, options = store_of("duckdb"), {"log": True, "history": True}
    run(**options)
    source(
        "alter table s add n int",
        "update s set n = id",
        "alter table s drop v",
        "alter table s rename n to v",
    )
    assert "may lack versions" in str(run(**options, read_again={"s": "v is integer"}))
    assert latest(store) == source("select id, v from s order by id")


def test_no_erased_person_comes_back_under_a_new_kind_of_key(source, store_of):
    store, rule = store_of("duckdb"), rule_for(["id"], ["2"])
    erasures.change(
        lambda known: known.entries.append(erasures.Entry("t", ["id"], {*rule.digests}))
    )
    run()
    source("alter table s alter id type bigint")
    run()
    source("alter table s alter id type uuid using md5(id::text)::uuid")
    with pytest.raises(Refused, match="People were erased by its old values"):
        run(read_again={"s": "id is uuid"})
    assert [key for key, _ in latest(store)] == [1, 3, 4]
