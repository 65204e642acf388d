"""Junk never replaces data, in the warehouse or in the lake."""

import gzip
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from servers import http_server

from elt import Refused, lake, sources, warehouse
from elt.errors import EltError
from elt.lake import documents, versions


def in_lake(partition="p"):
    (ref,) = [ref for ref in lake.contents() if ref.partition == partition]
    return lake.read(ref).to_pylist()


def unloaded():
    """The files that wait for a load, or that one has refused."""
    records = documents.read_all("versions", versions.Record).values()
    return [version for record in records if (version := record.offered or record.refused)]


def test_an_error_body_is_refused_unless_forced(store, fetch):
    warehouse.load(fetch('[{"id": 1}, {"id": 2}]', name="f.json"))
    with pytest.raises(Refused, match=r"none of the columns of raw.t.*message.*force=True"):
        warehouse.load(fetch('{"message": "Quota exceeded"}', name="f.json"))
    assert store.column("id") == [1, 2]
    assert in_lake() == [{"id": 1}, {"id": 2}]
    warehouse.load(fetch('{"message": "Meant"}', name="f.json", force=True))
    assert store.column("message") == ["Meant"]


def test_an_error_body_is_refused_also_if_the_table_has_a_status(store):
    store.load([{"id": 1, "status": "paid"}])
    with pytest.raises(Refused, match="may be an error message"):
        store.load([{"status": "error", "message": "Quota exceeded"}])
    store.load([{"id": 2, "status": "error", "message": "Card declined"}])


def test_a_refused_file_leaves_the_good_copy_and_can_be_tried_again(store, fetch):
    warehouse.load(fetch("a\n1\n"))
    fetch("a\nfirst junk\n")
    junk = fetch("a\nsecond junk\n")
    for _ in range(2):  # as when the task is cleared
        with pytest.raises(Refused, match="Column 'a' is integer"):
            warehouse.load(junk)
        assert in_lake() == [{"a": 1}]
    warehouse.load(fetch("a\n2\n"))
    assert (store.column("a"), in_lake()) == ([2], [{"a": 2}])
    assert unloaded() == []


def test_a_refused_first_file_of_a_partition_is_not_kept_as_its_data(store, fetch):
    warehouse.load(fetch("a\n1\n"))
    with pytest.raises(Refused, match=r"in the lake, at versions/t/q/.*\.parquet"):
        warehouse.load(fetch("a\njunk\n", "q"))
    assert [ref.partition for ref in lake.contents()] == ["p"]


@pytest.mark.parametrize("kept", [0, 5, 400, -4])
def test_a_cut_gzip_body_is_a_failed_download(kept):
    body = gzip.compress(b"a\n" + b"".join(b"%d\n" % n for n in range(5000)))

    def answer(length):
        def send(handler):
            handler.send_response(200)
            handler.send_header("Content-Encoding", "gzip")
            handler.end_headers()
            handler.wfile.write(body[:length])

        return send

    with http_server() as server:
        server.trouble["/f.csv"] = [answer(kept), answer(None)]
        with pytest.raises(EltError, match="cut off") as caught:
            lake.fetch(f"{server.url}/f.csv", table="t")
        assert not isinstance(caught.value, Refused)
        assert lake.fetch(f"{server.url}/f.csv", table="t").rows == 5000


KILLED_AT_THE_LAKE = """
import os, sys
from elt import lake, warehouse
from elt.lake import storage
put = storage.put
def put_and_die(*given):
    if not given[0].startswith("raw/"):
        return put(*given)
    if sys.argv[2] == "after":
        put(*given)
    os.kill(os.getpid(), 9)
storage.put = put_and_die
warehouse.load(lake.fetch(sys.argv[1], table="t", partition="p"))
"""


@pytest.mark.parametrize("when", ["before", "after"])
def test_the_warehouse_is_never_newer_than_the_lake(store, tmp_path, when):
    store.load({"a": [1]})
    (tmp_path / "f.csv").write_text("a\n2\n")
    done = subprocess.run([sys.executable, "-c", KILLED_AT_THE_LAKE, tmp_path / "f.csv", when])
    assert done.returncode == -signal.SIGKILL
    assert (store.column("a"), in_lake()) == ([1], [{"a": 2}])


def test_of_racing_loads_the_lakes_final_file_stays_loaded(pg):
    def race(n):
        pg.load({"a": [n] * (1 + 50_000 * (n % 2))}, most_deleted=1)

    with ThreadPoolExecutor(4) as pool:
        for start in range(0, 16, 4):
            list(pool.map(race, range(start, start + 4)))
            assert pg.rows("select distinct a from raw.t") == [(in_lake()[0]["a"],)]


def test_a_load_that_waited_takes_the_file_that_came_meanwhile(pg):
    stale = lake.write([{"a": 1}], table="t", partition="p")
    with ThreadPoolExecutor() as pool:
        with warehouse.connect().write("t", "p"):
            waiting = pool.submit(warehouse.load, stale)
            lake.write([{"a": 2}], table="t", partition="p")
        waiting.result()
    assert pg.column("a") == [2]


@pytest.mark.parametrize("value", ["12", "12.50", "2024-03-01", "31.01.2024", "01/02/2024", "TRUE"])
def test_a_text_column_stays_text_as_it_was_spelled(store, fetch, value):
    warehouse.load(fetch("id,note\n1,call back\n", "p1"))
    warehouse.load(fetch(f"id,note\n2,{value}\n", "p2"))
    assert store.column("note") == ["call back", value]
    assert in_lake("p2") == [{"id": 2, "note": value}]
    assert warehouse.load(fetch(f"id,note\n2,{value}\n", "p2")).skipped


def test_a_text_column_stays_text_for_records(store):
    store.load([{"note": "call back"}], "p1")
    store.load([{"note": 12}], "p2")
    assert store.column("note") == ["call back", "12"]


def test_what_an_earlier_file_showed_reads_a_later_one(store, fetch):
    with pytest.raises(Refused, match=r"decimal|date_order"):
        fetch("day;amount\n01/02/2024;1.500\n", "p2")
    warehouse.load(fetch("day;amount\n31/01/2024;2,5\n", "p1"))
    warehouse.load(fetch("day;amount\n01/02/2024;1.500\n", "p2"))
    assert store.column("day") == [date(2024, 1, 31), date(2024, 2, 1)]
    assert store.column("amount") == [2.5, 1500]


def test_a_date_order_that_flips_is_refused_if_a_file_was_read_by_the_old_one(fetch):
    fetch("day\n25/01/2024\n", "p1")
    fetch("day\n04/05/2024\n", "p2")
    with pytest.raises(Refused, match=r"so p2 of raw.t may have been misread.*date_order='mdy'"):
        fetch("day\n01/30/2024\n", "p3")
    assert [ref.partition for ref in lake.contents()] == ["p1", "p2"]
    fetch("day\n01/30/2024\n", "p3", date_order="mdy")


def test_files_that_disagree_settle_nothing(fetch):
    fetch("day\n31/01/2024\n", "p1")
    fetch("day\n01/31/2024\n", "p2")
    with pytest.raises(Refused, match="day first or month first"):
        fetch("day\n01/02/2024\n", "p3")


def test_a_decimal_mark_that_flips_is_refused(fetch):
    fetch("k;n\na;2,5\n", "p1")
    with pytest.raises(Refused, match=r"p1 of raw.t may have been misread.*decimal='.'"):
        fetch("k;n\na;2.5\n", "p2")


def test_none_is_no_partition():
    with pytest.raises(Refused, match="partition is None"):
        lake.write([{"a": 1}], table="t", partition=None)


@pytest.mark.parametrize("password", ["hu/sh", "hu?sh", "hu#sh", "hu@sh", "12/hush"])
def test_no_password_survives_in_a_message(password):
    url = f"http://user:{password}@127.0.0.1:1/f.csv"
    assert sources.without_secrets(url) == "http://127.0.0.1:1/f.csv"
