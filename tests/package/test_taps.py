"""A Singer tap's streams. `test_new_sources.py` has the taps that others wrote."""

import random
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal

import pytest
from made_up_tap import made_up_tap  # noqa: F401
from source_under_test import latest
from test_sync import Killed, kill_after, meanwhile, small  # noqa: F401

from elt.errors import EltError
from elt.pipeline.sync import TapSync, engine
from elt.pipeline.sync import tap as syncing
from elt.project.connection_formats import as_json
from elt.sources.singer import environment
from elt.sources.singer import tap as singer


@pytest.fixture
def tap(made_up_tap, store_of):  # noqa: F811
    def run(**options):
        engine.sync(made_up_tap.plan(**options)).check()
        return [key for key, _ in latest(made_up_tap.store)]

    made_up_tap.save(records=[record(n) for n in range(1, 7)])
    made_up_tap.run, made_up_tap.store = run, store_of("duckdb")
    return made_up_tap


def record(key, day=None, **more):
    return {"id": key, "v": "007", "updated_at": f"2024-03-{day or key:02}T00:00:00Z", **more}


@pytest.mark.parametrize("fault", [{"exit": 1}, {"last_words": '{"type": "RECORD", "str'}])
def test_a_tap_that_fails_or_is_cut_short_deletes_nothing_and_moves_no_state(tap, fault):
    tap.run()
    tap.save(records=[*tap.records, record(7), record(8)], stops_after=7, **fault)
    for options in ({}, {"verify": timedelta(0)}):
        with pytest.raises(EltError, match=r"nothing .*was loaded"):
            tap.run(**options)
    tap.save(stops_after=None, exit=0, last_words="")
    assert tap.run() == list(range(1, 9))
    assert tap.calls()[-1][3] == {"since": "2024-03-06T00:00:00Z"}


def test_no_secret_is_shown_passed_on_or_left_behind(tap, home):
    tap.save(rotates=True)
    tap.run()
    tap.save(exit=1)
    with pytest.raises(EltError, match=r"(?s)It said last.*'api_token': '\*\*\*'") as raised:
        tap.run()
    arguments, variables, settings, _ = tap.calls()[-1]
    assert settings["api_token"] == "hush-hush+"
    assert (
        "hush" not in str([raised.value, arguments, variables]) and "ELT_HASH_KEY" not in variables
    )
    assert not [file for file in home.rglob("*") if file.is_file() and b"hush" in file.read_bytes()]


def test_the_schema_gives_each_column_its_type_even_before_it_has_a_value(tap):
    tap.fields |= {
        "paid": {"type": "string", "format": "singer.decimal"},
        "later": {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}]},
        "ratio": {"type": "number"},
    }
    tap.save(records=[record(1), record(2, paid="12345678901234567890.25", ratio=float("inf"))])
    tap.run()
    assert tap.store.rows("select v, paid, typeof(later), ratio::text from raw.t where id = 2") in (
        [("007", Decimal("12345678901234567890.25"), "DATE", text)] for text in ("Infinity", "inf")
    )


def test_records_are_typed_as_one_though_they_are_cut_in_pieces(tap, monkeypatch):
    monkeypatch.setattr(syncing, "PIECE_BYTES", 0)
    monkeypatch.setattr(singer, "PIPE_BYTES", 2**12)
    records = [record(n, day=1, size=n, about={"n": [n]}) for n in range(1, 300)]
    tap.fields |= {"about": {"type": "object"}}
    tap.save(records=[*records, record(300, day=2, size=2.5, late="é")])
    assert tap.run() == list(range(1, 301))
    assert tap.store.rows("select size, about, late from raw.t where id > 298 order by id") == [
        (299, '{"n":[299]}', None),
        (2.5, None, "é"),
    ]
    tap.save(last_words='{"type": "RECORD", "stream": "s", "record": {"id": 1, "id": 2}}')
    with pytest.raises(EltError, match=r"Line 301: .* twice"):
        tap.run(verify=timedelta(0))


@pytest.mark.slow
@pytest.mark.parametrize(("into", "seed"), [("duckdb", 1), ("postgres", 2)])
def test_random_writes_beside_a_real_taps_runs_and_kills_end_equal(
    source_of,
    store_of,
    kill_after,  # noqa: F811
    small,  # noqa: F811
    monkeypatch,
    tmp_path,
    into,
    seed,
):
    source, store, seeded = source_of("postgres"), store_of(into), random.Random(seed)
    source(
        "create table s (id int primary key, v text, updated_at timestamptz default clock_timestamp())",
        "insert into s (id, v) select n, 'a' from generate_series(0, 199) as n",
    )
    given = replace(source.connection, conn_type="singer", extra={"filter_schemas": ["public"]})
    monkeypatch.setenv("AIRFLOW_CONN_TAP", as_json(given))
    (pins := tmp_path / "pins.txt").write_text(environment.pin("meltanolabs-tap-postgres"))
    kills = 0

    def sync(**options):
        options["cursor"] = "updated_at"
        plan = TapSync("tap-postgres", "tap", str(pins), {"t": ["id"]}, options, {"t": "public-s"})
        engine.sync(plan).check()
        return latest(store)

    def write(done, own):
        with closing(source.server.connect(source.connection.schema)) as db:
            while not done.wait(0.02):
                key, value = own.randrange(220), own.choice([None, "", "007", str(own.random())])
                if own.random() < 0.1:
                    db.execute("delete from s where id = %s", [key])
                else:
                    db.execute(
                        "insert into s (id, v) values (%s, %s) on conflict (id) "
                        "do update set v = excluded.v, updated_at = excluded.updated_at",
                        [key, value],
                    )

    for _ in range(4):
        with meanwhile(write, random.Random(seeded.random())):
            for writes in (seeded.randrange(1, 12), -1):
                kill_after(writes)
                try:
                    sync(**seeded.choice([{}, {"verify": timedelta(0)}]))
                except Killed:
                    kills += 1
        rows = source("select id, v from s order by id")
        assert {*rows} <= {*sync()}  # a cursor shows no delete
        assert sync(verify=timedelta(0)) == rows
    assert kills
