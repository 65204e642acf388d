"""Loads that are far outside their table's own history."""

import random
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from projects import REPOSITORY
from servers import alert_server
from source_under_test import sync_table

from elt.health import report, unusual
from elt.lake import activity
from elt.project import Project
from elt.tables.usual import Change, unusual_counts

MONDAY = datetime(2024, 1, 1, tzinfo=UTC)


def made_up_year(seeded, step):
    """Growth, quiet weekends and nights, busy month ends, noise, and runs that are late, missed or extra."""
    size, weekend, noise = (
        10 ** seeded.uniform(0.5, 5),
        seeded.uniform(0.05, 1),
        seeded.uniform(0.05, 0.3),
    )
    growth, at, rows, due = seeded.uniform(1, 3), MONDAY, int(size * 50), 0
    while (at := at + step) < MONDAY + timedelta(days=365):
        level = size * growth ** ((at - MONDAY).days / 365) * (weekend if at.weekday() > 4 else 1)
        due += (
            level
            * (0.1 if step < timedelta(days=1) and at.hour < 7 else 1)
            * (2 if at.day > 29 else 1)
        )
        if seeded.random() < 0.02:
            continue
        added, changed, deleted = (
            int(due * share * seeded.lognormvariate(0, noise)) for share in (1, 0.5, 0.02)
        )
        yield Change(at + timedelta(minutes=seeded.uniform(0, 9)), added, changed, deleted, rows)
        rows, due = rows + added - deleted, 0


@pytest.mark.parametrize(("step", "tables"), [(timedelta(days=1), 40), (timedelta(hours=6), 2)])
def test_ordinary_loads_give_under_one_false_alarm_in_a_thousand(step, tables):
    seeded, alarms = random.Random(38), []
    for loads in (list(made_up_year(seeded, step)) for _ in range(tables)):
        alarms += [
            any(unusual_counts(loads[max(n - 300, 0) : n], now, is_file=False))
            for n, now in enumerate(loads)
        ]
    assert len(alarms) > 2500 and sum(alarms) < len(alarms) / 1000


def test_it_knows_weekdays():
    def found(day, added, deleted=0):
        earlier = [
            Change(MONDAY + timedelta(n), (500 if n % 7 > 4 else 9000) + n, 0, 5, 10**5)
            for n in range(day)
        ]
        now = Change(MONDAY + timedelta(day), added, 0, deleted, 10**5)
        return " ".join(unusual_counts(earlier, now, is_file=False))

    assert not found(34, 500) and not found(35, 9000)
    assert found(35, 500).startswith("added 500 rows, where 9,000 to 9,028")
    assert found(34, 9000).startswith("added 9,000") and found(35, 9000, 3000).startswith(
        "deleted 3,000"
    )


def problems():
    return report.gather(Project(REPOSITORY / "template"), None, [], [], None)["problems"]


def test_a_run_that_deletes_nearly_half_is_announced_once_and_stays_until_accepted(
    source_of, store_of, monkeypatch
):
    source, _ = source_of("sqlite"), store_of("duckdb")
    source(
        "create table s (id int primary key)",
        f"insert into s values {','.join(f'({n})' for n in range(200))}",
    )
    sync_table("s", table="t", key=["id"])
    assert not problems()
    source("delete from s where id < 90")
    assert "deleted 90 of its 200 rows" in str(sync_table("s", table="t", key=["id"]))
    with alert_server() as server:
        monkeypatch.setenv("ELT_ALERT_URL", server.address)
        unusual.announce(["t"]), unusual.announce(["t"])
    (alert,), (problem,) = server.alerts, problems()
    assert problem in alert["message"] and "elt status t --accept" in problem
    assert activity.accept("t") == 1 and not problems()


def test_a_column_that_turns_to_null_is_a_problem_until_its_file_is_mended(store_of):
    def load(day, filled):
        emails = [f"{day}-{n}" if n < filled else None for n in range(200)]
        return store.load(pa.table({"id": range(200), "email": emails}), f"2024-03-0{day}").warnings

    store = store_of("duckdb")
    assert not [each for day in range(1, 6) for each in load(day, 190 + day)]
    assert "null in 90% of email" in load(6, 20)[0] and "2024-03-06" in problems()[0]
    assert not load(6, 195) and not problems()
