"""What the ledger says of each table, and the alerts that follow from it."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from projects import REPOSITORY
from servers import alert_server, free_port, http_server
from warehouse_under_test import CLOUDS, parameters

from elt import Refused, lake, warehouse
from elt.health import alerts, freshness, report, tables
from elt.lake.state import update
from elt.project import Project
from elt.warehouse.ledger import Ledger


def ledger():
    with warehouse.connect().read_ledger() as session:
        return Ledger(session).select()


def state():
    (found,) = tables.statuses(ledger())
    return found


@pytest.mark.parametrize("kind", parameters("duckdb", "postgres", *CLOUDS, slow=CLOUDS))
def test_gaps_and_drops_stand_out_until_they_are_mended(store_of, kind):
    store = store_of(kind)
    assert ledger() == []
    for day, rows in ((1, 8), (2, 6), (4, 1)):
        store.load({"a": range(rows)}, f"2024-03-0{day}")
    found = state()
    assert (found.rows, found.partitions, found.picture) == (15, 3, "█▆·!")
    assert datetime.now(UTC) - found.loaded_at < timedelta(minutes=5)
    (gap,) = found.problems
    assert "lacks 2024-03-03" in gap

    with pytest.raises(Refused):
        store.load({"a": [1]}, "2024-03-01")
    assert "2024-03-01 is held back. It has 1 row, and would replace 8" in state().problems[1]
    store.load({"a": range(8)}, "2024-03-01")
    with pytest.raises(Refused):
        store.load({"a": ["x"]}, "2024-03-04")
    assert state().problems[0] == gap
    assert "refused versions/t/2024-03-04/" in state().problems[1]

    store.load({"a": range(7)}, "2024-03-04")
    update("t", skip=["2024-03-03"])
    assert (state().picture, state().problems) == ("█▆_▇", [])


HOLD = """
import sys
from elt import warehouse
with warehouse.connect().locked_for_dbt(), warehouse.connect().write("t", "p"):
    print(flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("kind", parameters("duckdb", "postgres", *CLOUDS, slow=CLOUDS))
def test_the_status_does_not_wait_for_a_writer(store_of, kind, monkeypatch):
    store_of(kind).load({"a": [1, 2]})
    monkeypatch.setenv("AIRFLOW__ELT__LOCK_WAIT_SECONDS", "0")
    program = (
        HOLD if kind not in CLOUDS else HOLD.replace(', warehouse.connect().write("t", "p")', "")
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as writer:
        assert writer.stdout.readline()
        found = report.gather(Project(REPOSITORY / "template"), None, [], [], None)
    assert (found["tables"][0]["rows"], bool(found["as_of"])) == (2, kind == "duckdb")


def test_the_ledger_keeps_a_files_origin_without_its_secrets(tmp_path):
    (tmp_path / "a.csv").write_text("a\n1\n")
    with http_server(tmp_path) as server:
        url = f"{server.url.replace('//', '//me:hush@')}/a.csv?token=hush"
        warehouse.load(lake.fetch(url, table="t"))
    assert "/a.csv" in state().source and "hush" not in state().source


@pytest.fixture
def project(tmp_path):
    (file := tmp_path / "dbt/models/sources.yml").parent.mkdir(parents=True)
    two_days = {"freshness": {"error_after": {"count": 2, "period": "day"}}}
    declared = [{"name": "t"}, {"name": "quiet", "config": {"freshness": None}}, {"name": "new"}]
    source = {"name": "s", "schema": "raw", "config": two_days, "tables": declared}
    file.write_text(json.dumps({"sources": [source]}))
    return Project(tmp_path)


def test_a_stale_source_is_announced_once_for_each_silence(project, monkeypatch):
    def look(days):
        at = (
            datetime(2024, 3, 1, tzinfo=UTC)
            if days is None
            else datetime.now(UTC) - timedelta(days)
        )
        loaded = [tables.TableStatus(name, 1, 1, at, None) for name in ("t", "quiet")]
        freshness.announce({"stale": list(freshness.stale(project, loaded, [])), "logs": []})

    monkeypatch.setenv("ELT_ALERT_URL", f"json://127.0.0.1:{free_port()}")
    look(None)  # nobody listens, so this one is still owed
    with alert_server() as server:
        monkeypatch.setenv("ELT_ALERT_URL", server.address)
        for days, sent in ((1, 0), (None, 1), (None, 1), (3, 2)):
            look(days)
            assert len(server.alerts) == sent
    assert server.alerts[0]["title"] == "Stale: raw.t"


@pytest.mark.parametrize("url", ["hush://hush", "json://hush:hush@127.0.0.1:{port}/hush"])
def test_an_alert_that_cannot_be_sent_only_warns_and_keeps_its_url_secret(url, monkeypatch, caplog):
    monkeypatch.setenv("ELT_ALERT_URL", url.format(port=free_port()))
    assert not alerts.send("title", "body")
    assert "could not be sent" in caplog.text and "hush" not in caplog.text
