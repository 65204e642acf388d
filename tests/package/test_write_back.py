"""A lost lake comes back from the warehouse, and the next run goes on."""

import shutil
from decimal import Decimal

import pytest
from source_under_test import latest
from test_history import gaps, versions
from test_shards import add, held, plan, run, theirs
from warehouse_under_test import CLOUDS, parameters

from elt import lake, warehouse
from elt.pipeline.sync import DatabaseSync, engine
from elt.pipeline.write_back import write_back
from elt.warehouse import ownership
from elt.warehouse.commit import restore


def lose_the_lake(home):
    shutil.rmtree(home / "lake")
    ownership.take_over(warehouse.connect())
    assert list(write_back()) and not list(write_back())


@pytest.mark.parametrize("kind", parameters("duckdb", "postgres", *CLOUDS, slow=CLOUDS))
def test_files_come_back_with_their_values_and_are_not_loaded_again(store_of, home, tmp_path, kind):
    store = store_of(kind)
    rows = {
        "a": [1, None],
        "b": ["007", ""],
        "c": [Decimal("1234567890123456789.5"), None],
        "d": [b"\0", None],
    }
    store.load(rows, "2024-03")
    (tmp_path / "x.jsonl").write_text('{"a": 2, "e": {"f": [1, "é"]}}')
    warehouse.load(lake.fetch(tmp_path / "x.jsonl", table="t", partition="2024-04", force=True))
    times = {name: entry.loaded_at for name, entry in warehouse.entries("t").items()}
    lose_the_lake(home)
    first, second = (lake.read(ref).to_pydict() for ref in lake.contents())
    assert {name: first[name] for name in rows} == rows and '"é"' in second["e"][0]
    assert all(restore(ref).skipped for ref in lake.contents())
    assert {name: entry.loaded_at for name, entry in warehouse.entries("t").items()} == times


@pytest.mark.parametrize("key", [["id"], None])
def test_a_sync_goes_on_with_its_history_and_its_hashes(source_of, store, home, key):
    source, options = (
        source_of("postgres"),
        {"log": True, "history": True, "hash_columns": ["w", "more.mail"]},
    )
    source("create table s (id int primary key, v text, w text, more jsonb)")
    source("""insert into s select n, 'a', 'x', '{"mail": "m"}' from generate_series(1, 4) as n""")
    given = DatabaseSync("shop", "ops", {"t": key}, options, {"t": "s"})
    engine.sync(given).check()
    source("update s set v = 'b' where id = 1")
    engine.sync(given).check()
    hashes = set(latest(store, "w, more::text"))
    lose_the_lake(home)
    source("update s set v = 'c' where id = 1", "delete from s where id = 2")
    for _ in range(2):
        engine.sync(given).check()
    assert (
        latest(store) == source("select id, v from s order by id")
        and set(latest(store, "w, more::text")) == hashes
    )
    if key:
        assert versions(store)[:4] == [
            (1, "a", False),
            (1, "b", False),
            (1, "c", True),
            (2, "a", False),
        ]
        assert versions(store, "id, w, more::text")[0][1:3] in hashes and len(gaps(store)) == 1


def test_each_shard_goes_on(source_of, store_of, home):
    source, store = add(source_of("postgres"), "t_a", "t_b"), store_of("duckdb")
    assert not run(plan(history=True))
    lose_the_lake(home)
    source("delete from t_a.s where id = 1")
    assert not run(plan(history=True)) and held(store) == theirs(source, "t_a", "t_b")
    assert store.rows(
        "select count(*) from raw.t__history where _valid_to is null and _elt_ends is null"
    ) == [(7,)]
