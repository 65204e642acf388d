"""A command is killed at each of its writes in turn. Run again, it leaves the lake and the warehouse equal."""

import itertools
import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pyarrow.parquet as pq
import pytest
from servers import s3_server
from test_junk import in_lake, unloaded

from elt import Refused, lake, warehouse
from elt.lake import state, versions
from elt.pipeline import drop
from elt.pipeline.retype import retype
from elt.project.connection_formats import as_json


@pytest.fixture(scope="module")
def s3():
    with s3_server() as connection:
        yield connection


@pytest.fixture
def place(request, monkeypatch):
    if request.param == "s3":
        connection = request.getfixturevalue("s3")
        connection.extra["path"] = f"s3://lake/{random.randrange(10**9)}"
        monkeypatch.setenv("AIRFLOW_CONN_LAKE", as_json(connection))


class Table:
    """Each command gives a function that runs it, having noted in `rows` what it should leave."""

    def __init__(self, chance):
        self.chance, self.rows, self.is_text = chance, {}, False

    def load(self):
        partition, values = self.chance.choice("pq"), self.chance.sample(range(99), 2)
        self.rows[partition] = sorted(map(str, values))
        records = [{"a": value} for value in values]
        return lambda: warehouse.load(lake.write(records, table="t", partition=partition))

    def load_junk(self):
        partition = self.chance.choice("pq")

        def run():
            with pytest.raises(Refused, match="none of the columns"):
                warehouse.load(lake.write([{"error": "quota"}], table="t", partition=partition))

        return run

    def drop_partition(self):
        del self.rows[partition := self.chance.choice(sorted(self.rows))]
        return lambda: self._drop(partition)

    def drop_table(self):
        self.rows, self.is_text = {}, False
        return lambda: self._drop(None)

    def retype(self):
        self.is_text = not self.is_text
        types = {"a": "text" if self.is_text else "integer"}
        return lambda: retype("t", types, lambda _: None)

    def _drop(self, partition):
        try:
            removal = drop.plan("t", partition)
        except Refused as error:  # the killed command had done all that matters
            assert re.search("There is no table|has no partition", str(error))
            return
        removal.remove_rows()
        removal.remove_table()

    def check(self, store):
        kind, held = str if self.is_text else int, {}
        for partition, value in (
            store.rows("select _partition, a from raw.t") if warehouse.exists("t") else ()
        ):
            assert type(value) is kind
            held.setdefault(partition, []).append(str(value))
        stored = {}
        for ref in lake.contents():
            with (lake.root() / ref.path).open("rb") as file:  # as a person reads it
                values = pq.read_table(file)["a"].to_pylist()
            assert {type(value) for value in values} == {kind}
            assert not versions.read(ref).offered
            stored[ref.partition] = sorted(map(str, values))
        assert {name: sorted(values) for name, values in held.items()} == stored == self.rows
        assert warehouse.entries("t").keys() == self.rows.keys() and not state.read("t").unfinished


@pytest.mark.parametrize(
    ("place", "kind", "seed"),
    [
        ("folder", "duckdb", 1),
        pytest.param("folder", "postgres", 2, marks=pytest.mark.slow),
        pytest.param("s3", "duckdb", 3, marks=[pytest.mark.docker, pytest.mark.slow]),
    ],
    indirect=["place"],
)
def test_after_a_kill_at_any_write_the_next_run_leaves_both_equal(
    place, store_of, killed, kind, seed, monkeypatch
):
    monkeypatch.setattr("elt.lake.documents.LONGEST_LOCK", timedelta())  # only the dead hold any
    chance, store, kills = random.Random(seed), store_of(kind), Counter()
    table, commands = Table(chance), ["load", "load_junk", "drop_partition", "drop_table", "retype"]
    while commands:
        name = chance.choice(commands)
        if not table.rows:
            table.load()()
        run = getattr(table, name)()
        if killed(run, kills[name] + 1):
            kills[name] += 1
            run()
        else:  # it has been killed at each of its writes
            commands.remove(name)
        table.check(store)
    assert min(kills.values()) > 5, kills
    table.drop_table()()
    assert lake.files_under("raw") == [] and not warehouse.exists("t")


def test_junk_after_a_killed_load_leaves_the_lake_with_what_the_warehouse_has(store_of, killed):
    store = store_of("duckdb")
    store.load({"a": [0]})
    for writes in itertools.count(1):
        if not killed(lambda writes=writes: store.load({"a": [writes]}), writes):
            break
        with pytest.raises(Refused):
            store.load({"a": ["junk"]})
        assert [row["a"] for row in in_lake()] == store.column("a"), writes
    assert writes > 5


@pytest.mark.parametrize(
    "place", ["folder", pytest.param("s3", marks=pytest.mark.docker)], indirect=True
)
def test_writers_at_once_lose_no_change(place):
    def write(n):
        state.change("t", lambda known: known.hashed.add(str(n)))
        lake.write([{"a": n}], table="t")

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(write, range(24)))
    assert state.read("t").hashed == set(map(str, range(24)))
    ((ref,), (waiting,)) = lake.contents(), unloaded()
    assert len(lake.files_under("state")) == 1
    assert (lake.root() / ref.path).read_bytes() == (
        lake.root() / versions.path_of(ref, waiting.file)
    ).read_bytes()
