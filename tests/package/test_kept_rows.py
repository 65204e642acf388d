"""The rows of a model that cannot make them again move with the project to another warehouse."""

from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace

import pytest

from elt import Refused, warehouse
from elt.transform import kept_rows

VALUES = {
    "cast(9007199254740993 as bigint)": 2**53 + 1,
    "cast(12.50 as numeric(10, 2))": Decimal("12.50"),
    "cast(0.1 as double precision)": 0.1,
    "cast('00501' as varchar(9))": "00501",
    "cast('' as text)": "",
    "cast(null as int)": None,
    "true": True,
    "date '2024-03-01'": date(2024, 3, 1),
    "timestamptz '2024-03-01 10:00:00.5+02'": datetime(2024, 3, 1, 8, 0, 0, 500_000, UTC),
}


@pytest.fixture
def move(store_of, monkeypatch):
    def moved(values, old, new):
        store_of(old).load({"a": [1]})
        save(values)
        monkeypatch.delenv("AIRFLOW_CONN_WAREHOUSE", raising=False)
        store = store_of(new)
        kept_rows.bring_back(warehouse.connect())
        assert type(warehouse.connect()).__name__.lower() == new
        return store.rows("select * from marts.m")

    return moved


def save(values):
    listed = ", ".join(f"{value} as v{n}" for n, value in enumerate(values))
    (target := warehouse.connect()).administer(
        "create schema marts", f"create table marts.m as select {listed}"
    )
    kept_rows.save(target, [SimpleNamespace(relation="marts.m", keeps_its_rows=True)], is_due=True)


@pytest.mark.parametrize(("old", "new"), [("duckdb", "postgres"), ("postgres", "duckdb")])
def test_each_value_arrives(move, old, new):
    assert move(VALUES, old, new) == [tuple(VALUES.values())]


@pytest.mark.parametrize("value", ["array[1]", "round(1 / 3.0, 30)::numeric + 0"])
def test_what_would_change_is_named(move, value):
    with pytest.raises(Refused, match=r"cannot hold exactly: v1\. "):
        move(["1", value], "postgres", "duckdb")
