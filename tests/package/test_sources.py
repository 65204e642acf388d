"""What holds for every kind of source. A new kind needs only a line in `KINDS`."""

import json
import random
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest
from made_up_api import api_server
from made_up_tap import made_up_tap  # noqa: F401
from projects import code_blocks
from source_under_test import latest
from test_sync import Killed, kill_after, small  # noqa: F401

from elt import Refused, lake, warehouse
from elt.pipeline import undo
from elt.pipeline.sync import ApiSync, DatabaseSync, RecordsSync, checking, engine
from elt.sources.api import Resource
from elt.warehouse.commit import restore

DAILY = {"verify": timedelta(days=1)}


def database(kind, **options):
    @contextmanager
    def start(request):
        source = request.getfixturevalue("source_of")(kind)
        source(f"create table s (id int primary key, v text, updated_at {source.timestamp})")

        def write(key, row):
            source(f"delete from s where id = {key}")
            if row:
                source(f"insert into s values ({key}, '{row['v']}', '{row['updated_at'][:-1]}')")

        yield DatabaseSync("shop", "ops", {"t": ["id"]}, options, {"t": "s"}), write

    return start


def collection(kind, **options):
    @contextmanager
    def start(request):
        source = request.getfixturevalue("mongo_of")(kind).s

        def write(key, row):
            source.delete_one({"_id": key})
            if row:
                source.insert_one({"_id": key, **row})

        yield DatabaseSync("shop", "ops", {"t": ["_id"]}, options, {"t": "s"}), write

    return start


@contextmanager
def tap(request):
    made = request.getfixturevalue("made_up_tap")
    replace = _replacing_in(made.records)

    def write(key, row):
        replace(key, row)
        made.save()

    yield made.plan(**DAILY), write


def _replacing_in(records):
    def write(key, row):
        records[:] = [each for each in records if each["id"] != key] + [row] * bool(row)

    return write


@contextmanager
def generator(request):
    def read(since):
        return [each for each in records if each["updated_at"] >= (since or "")]

    records = []
    yield (
        RecordsSync(read, {"t": ["id"]}, {"cursor": "updated_at", **DAILY}),
        _replacing_in(records),
    )


@contextmanager
def api(request):
    with api_server([]) as server:
        connection = json.dumps({"conn_type": "http", "host": server.url})
        request.getfixturevalue("monkeypatch").setenv("AIRFLOW_CONN_API", connection)
        resource = Resource(
            "url", ["id"], "url:next", "results", cursor="updated_at", since_param="since", item=""
        )
        yield ApiSync("api", {"t": resource}, DAILY), _replacing_in(server.records)


@contextmanager
def of_the_manual(request):
    exec(code_blocks("docs/extending.md", "python")[0], names := {"__name__": __name__})
    (journal := request.getfixturevalue("tmp_path") / "journal.jsonl").touch()

    def write(key, row):
        with journal.open("a") as stream:
            print(json.dumps(row or {"id": key, "gone": True}), file=stream)

    yield names["JournalSync"](journal, {"t": ["id"]}, DAILY), write


KINDS = {
    "comparison": database("sqlite"),
    "cursor": database("mysql", cursor="updated_at", **DAILY),
    "log": database("postgres", log=True, **DAILY),
    "binlog": database("mysql", log=True, **DAILY),
    "collection": collection("lone_mongo"),
    "change stream": collection("replica_set", log=True, **DAILY),
    "tap": tap,
    "generator": generator,
    "api": api,
    "manual": of_the_manual,
}


class Synced:
    def __init__(self, plan, write, store):
        self.plan, self.write, self.store = plan, write, store
        self.rows, self.clock = {}, datetime(2024, 3, 1, tzinfo=UTC)

    def put(self, value, *keys):
        for key in keys:
            self.clock += timedelta(hours=1)
            stamp = self.clock.isoformat().replace("+00:00", "Z")
            self.write(key, value and {"id": key, "v": value, "updated_at": stamp})
            self.rows[key] = value

    def run(self, **overrides):
        (outcome := engine.sync(self.plan, **overrides)).check()
        return outcome.synced[0].changed, outcome.synced[0].deleted

    def prove(self, **overrides):
        return self.run(verify=timedelta(0), **overrides)

    @property
    def is_equal(self):
        return latest(self.store) == sorted(each for each in self.rows.items() if each[1])


@pytest.fixture(params=KINDS)
def synced(request, store_of, small):  # noqa: F811
    with KINDS[request.param](request) as (plan, write):
        found = Synced(plan, write, store_of("duckdb"))
        found.put("a", *range(1, 9))
        yield found


def test_a_run_takes_what_has_changed_and_a_proof_what_is_gone(synced, home):
    assert synced.run() == (8, 0) and synced.is_equal
    ledger = warehouse.entries("t")
    assert synced.run() == (0, 0) and warehouse.entries("t") == ledger
    synced.put("b", 2, 9)
    assert not checking.compare(synced.plan, "t").is_equal
    assert synced.run() == (2, 0) and synced.is_equal

    undo.plan("t", None).run()
    assert not synced.is_equal and synced.run() == (2, 0) and synced.is_equal
    (home / "warehouse.duckdb").unlink()
    for ref in lake.contents():
        restore(ref)
    assert synced.is_equal and synced.run() == (0, 0)

    synced.put(None, 3)
    assert synced.prove() == (0, 1) and synced.is_equal
    assert checking.compare(synced.plan, "t").is_equal
    synced.put(None, 1, 2, 4, 5, 6)
    with pytest.raises(Refused, match="5 of the 8 rows"):
        synced.prove()
    assert synced.prove(most_deleted=1) == (0, 5) and synced.is_equal


def test_no_change_is_lost_to_a_kill(synced, kill_after):  # noqa: F811
    seeded = random.Random(34)
    for turn in range(3):
        synced.put(f"v{turn}", *seeded.sample(range(1, 14), 6))
        kill_after(seeded.randrange(1, 25))
        with suppress(Killed):
            synced.run()
        kill_after(-1)
        synced.put(f"w{turn}", seeded.randrange(1, 14))
        synced.run()
        assert synced.is_equal, turn
