import subprocess
import sys
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from servers import half_a_file, http_server

from elt import Missing, Refused, lake, sources
from elt.errors import EltError, Forbidden
from elt.tables.partitions import DAY, MONTH

ROWS = [{"id": 1, "name": "a"}, {"id": 2, "name": None}]


@pytest.mark.parametrize(
    "make", [list, iter, pa.Table.from_pylist, pd.DataFrame, pl.DataFrame, lambda rows: [rows]]
)
def test_write_takes_tables_and_records(make):
    ref = lake.write(make(ROWS), table="T", partition="2024-01")
    assert (ref.path, ref.table, ref.rows) == ("raw/t/2024-01.parquet", "t", 2)
    assert lake.read(ref).to_pylist() == ROWS
    assert lake.write(make(ROWS), table="T", partition="2024-01") == ref
    assert lake.contents() == [replace(ref, rows=0, checksum="")]


def test_records_are_typed_over_all_of_them(monkeypatch):
    monkeypatch.setattr("elt.readers.records.BATCH_CELLS", 10)
    rows = [{"n": 1, "mixed": 1}] * 50 + [{"n": 2.7, "mixed": "007", "late": date(2024, 1, 2)}]
    stored = lake.read(lake.write(rows, table="t")).to_pylist()
    assert (stored[0], stored[-1]) == ({"n": 1, "mixed": "1", "late": None}, rows[-1])


def test_records_keep_their_values():
    row = {
        "decimal": Decimal("0.10"),
        "huge": 2**70,
        "infinite": float("inf"),
        "zoned": datetime(2024, 1, 2, 3, tzinfo=UTC),
        "bytes": b"\0\xff",
        "digits": "123",
        "dated": "2024-01-02",
        "flag": False,
    }
    assert lake.read(lake.write([row], table="t")).to_pylist() == [row]
    span = lake.read(lake.write([{"a": timedelta(minutes=1.5)}], table="t"))
    assert span.to_pylist() == [{"a": "PT90S"}]


def test_what_pandas_puts_for_null_is_null():
    frame = pd.DataFrame({"at": pd.to_datetime(["2024-01-02", None]), "name": ["a", None]})
    records = [*frame.to_dict("records"), {"at": frame["at"].to_numpy("datetime64[ns]")[0]}]
    assert lake.read(lake.write(records, table="t")).to_pydict() == {
        "at": [datetime(2024, 1, 2), None, datetime(2024, 1, 2)],
        "name": ["a", None, None],
    }


def test_null_words_apply_to_records_and_tables():
    records = [{"a": "NA"}, {"a": 5}]
    table = pa.table({"a": ["NA", "x"]})
    for data, kept in ((records, 5), (table, "x")):
        assert lake.read(lake.write(data, table="t", null_words=["NA"]))["a"].to_pylist() == [
            None,
            kept,
        ]


def test_a_declared_column_is_read_one_way_in_all_batches():
    table = pa.table({"a": pa.chunked_array([["1.500"], ["2,5"]])})
    with pytest.raises(Refused, match="'2,5'"):
        lake.write(table, table="t", types={"a": "double"})


def test_a_named_index_is_kept():
    frame = pd.DataFrame(ROWS).set_index("id")
    assert lake.read(lake.write(frame, table="t"))["id"].to_pylist() == [1, 2]


@pytest.mark.parametrize(
    "data",
    [
        "text",
        {"a": [1]},
        [1],
        [{1: 2}],
        [{"a": object()}],
        None,
        pd.Series([1]),
        pd.DataFrame({"a": [date(2024, 1, 1), datetime(2024, 1, 1, 9)]}),
    ],
)
def test_what_is_no_table_is_refused(data):
    with pytest.raises(Refused):
        lake.write(data, table="t")


def test_names_cannot_leave_the_lake(home):
    ref = lake.write(ROWS, table="..", partition="../../x")
    assert (home / "lake" / ref.path).resolve().parent.parent == home / "lake" / "raw"
    assert [(r.table, r.partition) for r in lake.contents()] == [("..", "../../x")]


def test_a_failed_write_leaves_the_old_file():
    def breaking():
        yield {"id": 9}
        raise ConnectionError

    ref = lake.write(ROWS, table="t")
    with pytest.raises(ConnectionError):
        lake.write(breaking(), table="t")
    assert lake.read(ref).to_pylist() == ROWS


@pytest.mark.parametrize(
    ("trouble", "kind"),
    [
        (half_a_file, EltError),
        (lambda handler: handler.send_error(503), EltError),
        (lambda handler: handler.send_error(429), EltError),
        (lambda handler: handler.send_error(403), Forbidden),
        (lambda handler: handler.send_error(401), Refused),
    ],
)
def test_a_failed_download_leaves_the_old_file_and_shows_no_secret(tmp_path, trouble, kind):
    (tmp_path / "f.csv").write_text("a,b\n1,2\n")
    with http_server(tmp_path) as server:
        url = f"{server.url}/f.csv?token=hush".replace("//", "//user:hush@")
        ref = lake.fetch(url, table="t")
        server.trouble["/f.csv"] = [trouble]
        with pytest.raises(EltError) as caught:
            lake.fetch(url, table="t")
    assert type(caught.value) is kind
    assert "hush" not in str(caught.value)
    assert lake.read(ref).num_rows == 1


def test_find_gives_each_file_its_partition(tmp_path):
    folder = tmp_path / "in [x]"
    for name in ("2024/01/02_a.csv", "2024/01/02_b.csv", "2024/01/03_a.csv", "2024/13/99_a.csv"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()

    def partitions(pattern, partition=None):
        return [found for found, _ in sources.find(f"{folder}/{pattern}", partition)]

    assert partitions("{date:%Y/%m/%d}_a.csv") == ["2024-01-02", "2024-01-03"]
    assert partitions("{date:%Y/%m/%d}_*.csv", "2024-01-02") == [
        "2024-01-02/2024/01/02_a.csv",
        "2024-01-02/2024/01/02_b.csv",
    ]
    assert partitions("**/03_*.csv") == ["2024/01/03_a.csv"]
    with pytest.raises(Missing):
        partitions("{month}.csv")


def test_periods():
    assert MONTH.between("2023-11", "2024-2") == ["2023-11", "2023-12", "2024-01", "2024-02"]
    assert DAY.between("2024-02-28", "2024-03-01") == ["2024-02-28", "2024-02-29", "2024-03-01"]
    assert MONTH.up_to("2024-01", 2) == ["2023-12", "2024-01"]
    for first, last in [("2024-02", "2024-01"), ("2024-13", "2024-13"), ("2024-01-01", "2024-02")]:
        with pytest.raises(Refused):
            MONTH.between(first, last)


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import elt; from elt import lake, pool, Ref", {"airflow", "pyarrow", "duckdb"}),
        ("from elt import lake, warehouse; warehouse.load(lake.write([], table='t'))", {"airflow"}),
    ],
)
def test_imports_stay_light(code, unwanted):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    assert not unwanted & set(subprocess.check_output(command, text=True).split())


def test_a_reused_dict_may_change_its_keys_and_their_order():
    records = [{"a": n, "b": n + 0.5} for n in range(20)] + [{"b": 7, "a": 8}, {}, {"c": "x"}]

    def reusing():
        held = {}
        for record in records:
            held.clear()
            held.update(record)
            yield held

    stored = lake.read(lake.write(reusing(), table="t")).to_pylist()
    assert stored == [dict.fromkeys("abc") | record for record in records]
