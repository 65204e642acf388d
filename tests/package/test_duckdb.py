import subprocess
import sys
import threading
from contextlib import contextmanager

import duckdb
import pytest

from elt import lake, warehouse
from elt.errors import EltError, Refused

HOLD = "import duckdb, sys; db = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"


@contextmanager
def held(home):
    command = [sys.executable, "-c", HOLD, home / "warehouse.duckdb"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield holder


def test_a_load_waits_for_the_lock(home):
    ref = lake.write([{"a": 1}], table="t")
    with held(home) as holder:
        threading.Timer(0.5, holder.stdin.close).start()
        assert warehouse.load(ref).rows == 1


def test_the_wait_is_bounded_and_names_the_holder(home, monkeypatch):
    monkeypatch.setenv("AIRFLOW__ELT__LOCK_WAIT_SECONDS", "1")
    ref = lake.write([{"a": 1}], table="t")
    with held(home) as holder, pytest.raises(EltError, match=f"PID {holder.pid}") as caught:
        warehouse.load(ref)
    assert not isinstance(caught.value, Refused)


def test_a_dropped_table_is_loaded_again(home):
    refs = [lake.write([{"a": 1}], table="t", partition=partition) for partition in "pq"]
    for ref in refs:
        warehouse.load(ref)
    with duckdb.connect(home / "warehouse.duckdb") as db:
        db.execute("drop table raw.t")
    assert [warehouse.load(ref).skipped for ref in refs] == [False, False]


def test_nothing_is_rounded_into_a_column_that_was_altered_by_hand(home):
    warehouse.load(lake.write([{"a": 1}], table="t", partition="x"))
    ref = lake.write([{"a": 2.7}], table="t", partition="y")
    with duckdb.connect(home / "warehouse.duckdb") as db:
        db.execute("alter table raw.t alter a type integer")
    with pytest.raises(Refused, match="INTEGER"):
        warehouse.load(ref)
