"""A Singer tap's streams. `test_new_sources.py` has the taps that others wrote."""

from datetime import timedelta
from decimal import Decimal

import pytest
from made_up_tap import made_up_tap  # noqa: F401
from source_under_test import latest

from elt.errors import EltError
from elt.pipeline.sync import engine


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
