"""The lake keeps a replaced file for a while, but never a value that has become private."""

from datetime import UTC, datetime, timedelta

import pyarrow.parquet as pq
import pytest
import time_machine

from elt import Refused, lake, warehouse
from elt.lake import state, versions


@pytest.fixture
def store(store_of):
    return store_of("duckdb")


def kept(home, column="a"):
    files = (home / "lake/versions").rglob("*.parquet")
    return sorted(value for file in files for value in pq.read_table(file)[column].to_pylist())


def test_a_replaced_file_is_kept_until_it_is_old(store, home):
    for value in (1, 2, 2, 3):
        store.load({"a": [value]})
    assert (kept(home), versions.clean(dry_run=False)) == ([1, 2, 3], 0)
    with time_machine.travel(datetime.now(UTC) + timedelta(days=31)):
        assert (versions.clean(dry_run=True), kept(home)) == (3, [1, 2, 3])
        assert (versions.clean(dry_run=False), kept(home)) == (3, [])
    with pytest.raises(Refused):
        store.load({"a": ["x"]})
    assert lake.read(*lake.contents())["a"].to_pylist() == [3]
    store.load({"a": [4]})
    assert kept(home) == [3, 4]


@pytest.mark.parametrize("option", ["hash_columns", "drop_columns"])
def test_plain_values_go_when_their_column_becomes_private(store, home, monkeypatch, option):
    monkeypatch.setenv("ELT_HASH_KEY", "k" * 32)
    for value in (1, 2):
        store.load([{"a": value, "mail": "plain@example.com"}])
    store.load([{"a": 3, "mail": "plain@example.com"}], **{option: ["mail"]})
    assert kept(home) == [3]


def test_a_file_in_raw_that_was_damaged_is_put_right(store, home):
    store.load({"a": [1]})
    (file := home / "lake/raw/t/p.parquet").unlink()
    file.write_text("not Parquet")
    assert warehouse.restore(*lake.contents()).skipped
    assert pq.read_table(file)["a"].to_pylist() == [1]


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format": 2}', "newer version"), ('{"format": 1, "value": {"skip": 1}}', "damaged")],
)
def test_a_state_that_cannot_be_read_is_refused(home, text, message):
    (folder := home / "lake/state/t").mkdir(parents=True)
    (folder / "7.json").write_text(text)
    with pytest.raises(Refused, match=message):
        state.read("t")
