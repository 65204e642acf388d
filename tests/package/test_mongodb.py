"""MongoDB's collections, on a lone server and on a replica set."""

import json
import random
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from bson import Binary, DatetimeMS, DBRef, Decimal128, Int64, ObjectId, Regex
from source_under_test import latest
from test_sync import Killed, kill_after, meanwhile, small  # noqa: F401
from tiers import quick_first

from elt import Refused
from elt.lake import erasures, state
from elt.pipeline import undo
from elt.pipeline.sync import DatabaseSync, checking, engine
from elt.readers.erasure import rule_for

OID, AT = ObjectId("65e1a0000000000000000001"), datetime(2024, 3, 1, 10, 0, 0, 123000, UTC)
KEY = UUID("00000000-0000-4000-8000-000000000001")


def plan(**options):
    return DatabaseSync("shop", "ops", {"t": ["_id"]}, options, {"t": "s"})


def sync(**options):
    """Returns whether it had to compare."""
    before = state.read("t").proven_at
    engine.sync(plan(**options)).check()
    return state.read("t").proven_at != before


def test_each_value_is_kept(mongo_of, store):
    exact = "1234567890123456789012345678.123456"
    plain = {"big": Int64(2**63 - 1), "paid": Decimal128(exact), "at": AT, "raw": b"\0\xff"}
    plain |= {"uuid": Binary.from_uuid(KEY), "ratio": 0.1}
    inside = plain | {"id": OID, "nan": float("nan"), "ref": DBRef("c", 1), "list": [{"a": None}]}
    odd = {
        "far": DatetimeMS(2**62),
        "nan": Decimal128("NaN"),
        "like": Regex("^a", "i"),
        "Name": "a",
        "name": "b",
    }
    mongo_of("lone_mongo").s.insert_many(
        [{"_id": OID, **plain, "inside": inside, **odd}, {"ratio": 2}]
    )
    sync()
    columns = '_id, big, paid, "at", raw, uuid, ratio, cast(inside as text), far, nan, "like", cast(name as text)'
    *values, nested, far, nan, like, name = latest(store, columns, order="order by _id")[0]
    assert values == [str(OID), 2**63 - 1, Decimal(exact), AT, b"\0\xff", str(KEY), 0.1]
    assert json.loads(nested, parse_float=Decimal) == {
        **{
            "big": 2**63 - 1,
            "paid": Decimal(exact),
            "at": "2024-03-01T10:00:00.123000Z",
            "raw": "AP8=",
        },
        **{"uuid": str(KEY), "ratio": Decimal("0.1"), "id": str(OID), "nan": "NaN"},
        **{"ref": {"$ref": "c", "$id": 1}, "list": [{"a": None}]},
    }
    assert str(2**62) in far and nan == "NaN" and "^a" in like
    assert json.loads(name) == {"Name": "a", "name": "b"}
    assert checking.compare(plan(), "t").is_equal


@pytest.mark.parametrize("log", [False, True])
def test_a_field_that_turns_mixed_loses_nothing(mongo_of, store_of, log):
    source, store = mongo_of("replica_set").s, store_of("duckdb")
    source.insert_many({"_id": n, "v": 5, "w": n} for n in range(1, 10))
    sync(log=log, history=True)
    source.insert_many(
        [
            {"_id": "1", "v": "5", "w": {"a": 1}},
            {"_id": OID, "v": 2**60 + 1},
            {"_id": "a", "v": 0.5},
        ]
    )
    sync(log=log, history=True)
    rows = latest(
        store, "_id, v, v__type, w::text", order="where _id not between '2' and '5' order by _id"
    )
    assert [row for row in rows if row[0] not in "6789"] == [
        ('"1"', "5", "string", '{"a":1}'),
        ('"a"', "0.5", "double", None),
        ("1", "5", "int", "1"),
        (str(OID), str(2**60 + 1), "long", None),
    ]
    source.delete_one({"_id": "1"})
    sync(log=log, history=True)
    assert checking.compare(plan(), "t").is_equal
    assert store.rows(
        "select count(*) from raw.t__history where _valid_to is null and _elt_ends is null"
    ) == [(11,)]


def test_what_the_stream_cannot_vouch_for_is_compared(mongo_of, store_of):
    database, store = mongo_of("replica_set"), store_of("duckdb")
    admin = database.client.admin

    def replace_the_collection():
        database.other.insert_many({"_id": n, "v": "swapped"} for n in range(40))
        database.other.rename("s", dropTarget=True)

    def lose_the_token():  # as the server answers once its log no longer reaches back
        failing = {"failCommands": ["aggregate"], "errorCode": 286}
        admin.command("configureFailPoint", "failCommand", mode={"times": 1}, data=failing)

    database.s.insert_many({"_id": n, "v": "a"} for n in range(40))
    assert sync(log=True)
    for number, event in enumerate([replace_the_collection, lose_the_token]):
        database.s.update_one({"_id": 9}, {"$set": {"v": f"followed {number}"}})
        database.s.delete_one({"_id": number})
        assert not sync(log=True) and checking.compare(plan(), "t").is_equal
        event()
        database.s.update_one({"_id": 8}, {"$unset": {"v": 1}})
        assert sync(log=True) and checking.compare(plan(), "t").is_equal
    database.s.drop()
    with pytest.raises(Refused, match="has no collection"):
        sync(log=True)
    assert len(latest(store, "_id", order="")) == 39


def test_a_reserved_name_an_undo_and_two_spellings_of_an_erased_field(mongo_of, store_of):
    source, store, rule = (
        mongo_of("lone_mongo").s,
        store_of("duckdb"),
        rule_for(["mail"], ["a@b.c"]),
    )
    erasures.change(
        lambda known: known.entries.append(erasures.Entry("t", ["mail"], {*rule.digests}))
    )
    source.insert_many(
        [
            {"_id": 1, "n": 1, "_partition": "p", "mail": "x"},
            {"_id": 2, "mail": "a@b.c", "Mail": "y"},
        ]
    )
    sync()
    source.insert_many([{"_id": 3, "n": "one"}, {"_id": 4, "mail": "a@b.c"}])
    sync(), undo.plan("t", None).run(), sync()
    assert latest(store, "_id, n, _partition_", order="order by 1") == [
        (1, "1", "p"),
        (3, "one", None),
    ]


def test_a_lone_server_has_no_log(mongo_of, store_of):
    store_of("duckdb"), mongo_of("lone_mongo").s.insert_one({})
    with pytest.raises(Refused, match="only a replica set"):
        sync(log=True)


@pytest.mark.parametrize(
    "case",
    quick_first(
        1,
        [
            ("replica_set", True, 1),
            ("lone_mongo", False, 2),
            ("replica_set", False, 3),
            ("replica_set", True, 4),
        ],
    ),
)
def test_random_writes_beside_runs_and_kills_end_equal(mongo_of, store_of, kill_after, small, case):  # noqa: F811
    (kind, log, seed), store = case, store_of("duckdb")
    source, seeded = mongo_of(kind).s, random.Random(seed)
    source.insert_many({"_id": n, "v": "a"} for n in range(200))

    def write(done, own):
        while not done.wait(0.01):
            key = {"_id": own.randrange(220)}
            if own.random() < 0.1:
                source.delete_one(key)
            else:
                source.replace_one(
                    key, {"v": str(own.random()), f"f{own.randrange(3)}": 1}, upsert=True
                )

    for _ in range(3):
        with meanwhile(write, random.Random(seeded.random())):
            for writes in (seeded.randrange(1, 25), -1):
                kill_after(writes)
                with suppress(Killed):
                    sync(log=log)
        sync(log=log)
        assert latest(store, "_id, v", order="order by 1") == [
            (d["_id"], d["v"]) for d in source.find().sort("_id")
        ]
