"""The promises that every warehouse keeps."""

import json
import math
import random
import signal
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import pyarrow as pa
import pytest
from tiers import quick_first
from warehouse_under_test import CLOUDS, parameters

from elt import Refused, lake, testing, warehouse
from elt.tables import names
from elt.warehouse.duckdb import DIALECT, DuckDBSession
from elt.warehouse.ledger import LedgerWriter

NOON = datetime(2024, 3, 1, 12, 0, 0, 123456)
TEXTS = ["", " a ", "q\"u,o'te", "line\r\nbreak", "\\.", "\\N", "NULL", "日本語 🚕", "%s {x}"]


@pytest.fixture(params=parameters("duckdb", "postgres", *CLOUDS, slow=CLOUDS))
def store(request, store_of):
    return store_of(request.param)


def test_a_load_replaces_its_partition_and_its_ledger_row(store):
    store.load({"a": [1, 2]}, "p1")
    store.load({"a": [3]}, "p2")
    assert not store.load({"a": [4, 5, 6]}, "p1").skipped
    assert sorted(store.column("a")) == [3, 4, 5, 6]
    assert store.rows(
        "select _partition, row_count, count(*) from raw._loaded_files "
        "join raw.t using (_partition, _loaded_at) group by 1, 2 order by 1"
    ) == [("p1", 3, 3), ("p2", 1, 1)]


def test_a_prefix_has_its_own_tables_and_ledger(store_of, monkeypatch):
    for kind in ("duckdb", "postgres"):
        store = store_of(kind)
        for prefix in ("", "dev_"):
            monkeypatch.setenv("AIRFLOW__ELT__SCHEMA_PREFIX", prefix)
            assert not store.load({"a": [len(prefix)]}).skipped
        monkeypatch.delenv("AIRFLOW__ELT__SCHEMA_PREFIX")
        assert store.rows(
            "select * from (select a from raw.t) as a, (select a from dev_raw.t) as b"
        ) == [(0, 4)]


def test_a_ledger_of_a_newer_format_is_not_written_to(store, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr("elt.warehouse.ledger.FORMAT", 99)
        store.load({"a": [1]})
    with pytest.raises(Refused, match="A newer version"):
        store.load({"a": [2]})


def test_where_ddl_commits_a_failed_load_may_widen_a_column_and_changes_no_row(monkeypatch):
    monkeypatch.setattr(DuckDBSession, "dialect", replace(DIALECT, transactional_ddl=False))
    warehouse.load(lake.write([{"a": 1}], table="t"))
    ref = lake.write([{"a": 2.5, "b": 1}], table="t")
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(LedgerWriter, "record", lambda *_, **__: 1 / 0)
        warehouse.load(ref)
    assert testing.sql("select a, b from raw.t") == [(1.0, None)]
    warehouse.load(ref)
    assert testing.sql("select a, b from raw.t") == [(2.5, 1)]


def test_a_dialect_spells_names_and_text_its_own_way():
    other = replace(DIALECT, name_quote="`", backslash_escapes=True, upper_case=True)
    assert (other.quote("größe`"), other.literal("it's \\ \n")) == (r"`größe\``", r"'it\'s \\ \n'")


def test_a_file_that_is_held_changes_nothing(store):
    store.load({"a": [1]})
    before = store.everything()
    assert store.load({"a": [1]}).skipped
    assert store.everything() == before


@pytest.mark.parametrize("empty", [[], {"a": pa.array([], pa.string())}])
def test_an_empty_file_empties_the_partition(store, empty):
    store.load({"a": [1]}, "p1")
    store.load({"a": [2]}, "p2")
    store.load(empty, "p1", most_deleted=1)
    assert store.column("a") == [2]


def test_an_error_message_is_no_empty_file(store):
    store.load({"a": [1]})
    with pytest.raises(Refused, match="service unavailable"):
        store.load({"Service unavailable": pa.nulls(0)})
    assert store.column("a") == [1]


def test_an_empty_first_file_does_not_stop_the_second(store):
    store.load([], "p1")
    store.load({"a": [2]}, "p2")
    assert store.column("a") == [2]


def test_a_stale_ref_loads_what_the_lake_now_holds(store):
    stale = lake.write([{"a": 1}], table="t")
    current = lake.write([{"a": 2}, {"a": 3}], table="t")
    assert warehouse.load(stale).rows == 2
    assert warehouse.load(current).skipped


def test_drift_goes_by_name_and_is_reported(store):
    store.load({"Id": [1], "fee": [None], "gone": ["x"], "n": [3]}, "p1")
    loaded = store.load({"n": [2.7], "FRESH": [True], "FEE": [1.25], "id": [2]}, "p2", force=True)
    assert store.rows("select id, fee, gone, n, fresh from raw.t order by id") == [
        (1, None, "x", 3, None),
        (2, 1.25, None, 2.7, True),
    ]
    assert loaded.changes == [
        "widened column n from integer to double",
        "added column fresh (boolean)",
        "column fee, empty so far, is now double",
        "not in the file, so null: gone",
    ]


def test_a_column_of_nulls_fits_any_type(store):
    store.load({"a": ["text"]}, "p1")
    store.load({"a": pa.nulls(1, pa.float64())}, "p2")
    assert store.column("a") == ["text", None]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([1], ["1"]),
        (["x"], [1.5]),
        ([2**53 + 1], [0.5]),
        ([0.5], [-(2**63)]),
        ([Decimal("0.1")], [0.1]),
        ([True], [1]),
        ([NOON], [NOON.replace(tzinfo=UTC)]),
        ([Decimal(10**37)], [Decimal("0.01")]),
    ],
)
def test_what_cannot_be_kept_exactly_is_refused(store, first, second):
    store.load({"a": first}, "p1")
    before = store.everything()
    with pytest.raises(Refused, match=r"Column 'a' is \S+ in raw.t but \S+ in the file.*`types="):
        store.load({"added": [1], "a": second}, "p2")
    assert store.everything() == before


@pytest.mark.parametrize("columns", [["a", "A"], ["_partition"], ["_Loaded_At"]])
def test_names_that_collide_are_refused(store, columns):
    with pytest.raises(Refused, match=columns[-1]):
        store.load({column: [1] for column in columns})


EXACT = {
    "int8": pa.array([-128, None], pa.int8()),
    "int64": pa.array([2**63 - 1, -(2**63)]),
    "uint32": pa.array([2**32 - 1, 0], pa.uint32()),
    "uint64": pa.array([2**64 - 1, 0], pa.uint64()),
    "float32": pa.array([0.1, 3.4e38], pa.float32()),
    "float64": pa.array([5e-324, -math.inf]),
    "digits": pa.array([0.1 + 0.2, 1.7976931348623157e308]),
    "decimal": pa.array([Decimal("1234567890123456789012345678.0123456789"), Decimal("1E-10")]),
    "binary": pa.array([b"\0\xff\\", b""]),
    "day": pa.array([date(1, 1, 1), date(9999, 12, 31)]),
    "clock": pa.array([time(23, 59, 59, 999999), None]),
    "nanos": pa.array([NOON, None], pa.timestamp("ns")),
    "seconds": pa.array([datetime(1900, 1, 1), None], pa.timestamp("s")),
    "zoned": pa.array([NOON.replace(tzinfo=timezone(timedelta(hours=5.5))), None]),
    "category": pa.array(["b", "a"]).dictionary_encode(),
}


def test_values_come_back_exactly(store):
    store.load(EXACT)
    for name, values in EXACT.items():
        stored = store.column(store.dialect.quote(name))
        if (name, store.kind) == ("binary", "redshift"):  # its driver gives hex
            stored = [bytes.fromhex(value.removeprefix("\\x")) for value in stored]
        assert stored == values.to_pylist(), name


def test_decimals_of_every_shape_come_back_exactly(store):
    chance, columns = random.Random(0), {}
    for precision in (*range(1, 10), 18, 19, 37, 38):
        for scale in {0, precision // 2, precision - 1, min(precision, store.dialect.max_scale)}:
            numbers = [0, 1, 10**precision - 1, 10 ** (precision - 1)]
            numbers += [chance.randrange(10 ** chance.randint(1, precision)) for _ in range(8)]
            values = [Decimal(f"{sign}{number}E-{scale}") for number in numbers for sign in "+-"]
            kind = pa.decimal128(precision, scale)
            columns[f"d_{precision}_{scale}"] = pa.array([None, *values], kind)
    store.load(columns)
    stored = store.rows(f"select {', '.join(columns)} from raw.t {store.in_order}")
    assert stored == [tuple(row.values()) for row in pa.table(columns).to_pylist()]


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        (0.5, 2**53),
        (0.5, Decimal(-(2**53))),
        (Decimal("0.25"), -(2**63)),
        (Decimal("10.125"), Decimal("-0.5")),
        (NOON, date(1, 1, 1)),
    ],
)
def test_a_narrower_value_goes_into_a_wider_column(store, wide, narrow):
    store.load({"a": [wide]}, "p1")
    store.load({"a": [narrow, None]}, "p2")
    assert store.column("a") == [wide, comparable(narrow), None]


def test_a_file_of_many_batches_keeps_its_rows_together(store, monkeypatch):
    monkeypatch.setattr("elt.readers.columns.BATCH_ROWS", 3)
    rows = [(None, None, None)] * 3 + [(n, "x" * n, n % 2 == 0) for n in range(7)]
    rows[7] = (None, "", None)
    store.load(dict(zip("abc", zip(*rows, strict=True), strict=True)))
    assert store.rows(f"select a, b, c from raw.t {store.in_order}") == rows


def test_text_comes_back_exactly(store):
    store.load({"a": [*TEXTS, None]})
    assert store.column("a") == [*TEXTS, None]


def test_nested_values_arrive_as_json(store):
    # BigQuery refuses a number that a double cannot hold, and fakesnow rounds it.
    price = Decimal(
        "19.99" if store.kind in ("bigquery", "snowflake") else "12345678901234567890.12"
    )
    nested = {"tags": ["é", None], "price": price, "at": {"x": 1}}
    store.load({"a": [nested]}, "arrow")
    store.load([{"a": nested}], "records")
    as_text, inner = {
        "bigquery": ("to_json_string(a)", "json_value(a, '$.at.x')"),
        "snowflake": ("to_json(a)", "a:at.x::varchar"),
        "redshift": ("json_serialize(a)", "json_extract_path_text(json_serialize(a), 'at', 'x')"),
    }.get(store.kind, ("cast(a as text)", "a -> 'at' ->> 'x'"))
    assert [json.loads(text, parse_float=Decimal) for text in store.column(as_text)] == [nested] * 2
    assert store.column(inner) == ["1", "1"]


def test_nanoseconds_are_refused_or_kept_as_text(store):
    fine = {"a": pa.array([1_700_000_000_123_456_789], pa.timestamp("ns"))}
    with pytest.raises(Refused, match=r"'a' is timestamp\[ns\].*'text'"):
        store.load(fine)
    store.load(fine, types={"a": "text"})
    assert store.column("a") == ["2023-11-14 22:13:20.123456789"]


AWKWARD = [
    "two words",
    'a "quote"',
    "it's",
    "select",
    "Größe",
    "名前",
    "मूल्य €",
    "t",  # as its table
    "a.b",
    "%s",
    "xmin",
    "rowid",
    "x); drop table t; --",
    "é" * 40 + "1",
    "é" * 40 + "2",
]


def test_awkward_column_names(store):
    store.load({name: [index] for index, name in enumerate(AWKWARD)}, "p1")
    store.load({name: [index + 0.5] for index, name in enumerate(AWKWARD)}, "p2")
    for index, name in enumerate(AWKWARD):
        assert store.column(store.dialect.quote(store.dialect.column(names.column_name(name)))) == [
            index,
            index + 0.5,
        ]


def test_awkward_table_and_partition_names(store):
    for index, name in enumerate([*AWKWARD, "../up"]):
        table = name
        if store.kind == "bigquery" and not name.replace(" ", "").isalnum():
            with pytest.raises(Refused, match="cannot name a table"):
                store.load({"a": [index]}, table=name)
            table = f"t{index}"
        if (store.kind, name) == ("snowflake", "it's"):  # fakesnow cannot make that table
            table = f"t{index}"
        store.load({"a": [index]}, partition=name, table=table)
        assert store.load({"a": [index]}, partition=name, table=table).skipped
        quoted = store.dialect.quote(names.table_name(table))
        assert store.rows(f"select a, _partition from raw.{quoted}") == [(index, name)]


def test_a_failure_before_the_commit_leaves_everything(store, monkeypatch):
    store.load({"a": [1]})
    before = store.everything()
    monkeypatch.setattr(LedgerWriter, "record", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        store.load({"a": [2.5], "b": [1]})
    assert store.everything() == before


KILLED_LOAD = """
import os
from elt import lake, warehouse
from elt.warehouse.ledger import LedgerWriter
record = LedgerWriter.record
LedgerWriter.record = lambda *given, **named: (record(*given, **named), os.kill(os.getpid(), 9))
warehouse.load(lake.contents()[0])
"""


def test_a_killed_load_loses_nothing_and_the_next_completes_it(store):
    store.load({"a": [1]})
    before = store.everything()
    ref = lake.write(pa.table({"a": [0.5] * 300_000}), table="t", partition="p")
    assert subprocess.run([sys.executable, "-c", KILLED_LOAD]).returncode == -signal.SIGKILL
    assert store.everything() == before
    warehouse.load(ref)
    assert store.rows("select count(*), sum(a) from raw.t") == [(300_000, 150_000)]


@pytest.mark.parametrize(
    "sql",
    [
        "delete from raw.t",
        "select 1; drop table raw.t",
        "explain select 1; commit; drop table raw.t",
        "explain analyze delete from raw.t",
        "copy raw.t to 'out.csv'",
        "explain analyze copy raw.t to 'out.csv'",
        "EXPLAIN (ANALYZE, FORMAT json) copy raw.t to 'out.csv'",
        "/* a comment */ explain analyze copy raw.t to 'out.csv'",
    ],
)
def test_a_query_cannot_write(store, sql, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store.load({"a": [1]})
    with pytest.raises(Refused):
        store.rows(sql)
    assert store.column("a") == [1]
    assert not (tmp_path / "out.csv").exists()


KINDS = [
    (pa.null(), [None]),
    (pa.int32(), [0, -7, 2**31 - 1]),
    (pa.int64(), [3, 2**53, 2**53 + 1, -(2**63)]),
    (pa.uint64(), [5, 2**64 - 1]),
    (pa.float32(), [0.1, 2.0]),
    (pa.float64(), [2.7, 1e300, 4.0]),
    (pa.decimal128(6, 2), [Decimal("2.70"), Decimal("-9999.99")]),
    (pa.decimal128(38, 0), [Decimal(7), Decimal(10**37)]),
    (pa.decimal128(38, 30), [Decimal("0.000000000000000000000000000001")]),
    (pa.string(), ["2.7", "00501", ""]),
    (pa.bool_(), [True, False]),
    (pa.date32(), [date(2024, 2, 29)]),
    (pa.timestamp("us"), [NOON]),
]


def comparable(value):
    if type(value) is date:
        return datetime.combine(value, time())
    return ("boolean", value) if isinstance(value, bool) else value  # True == 1 in Python


def kind_of(values):
    return pa.array([Decimal(value) if type(value) is int else value for value in values]).type


def fit_together(old_kind, old, new_kind, new):
    """Whether one column holds both lists of values exactly, by the rules in docs/loading.md."""
    old, new = ([value for value in values if value is not None] for values in (old, new))
    types = {type(value) for value in old + new}
    if not (old and new) or (len(types) == 1 and Decimal not in types) or types == {date, datetime}:
        return True
    if not types <= {int, float, Decimal}:
        return False
    scale = max(getattr(kind, "scale", 0) for kind in (old_kind, new_kind))
    exact = [abs(value) for value in old + new if not isinstance(value, float)]
    return scale == 0 and max(exact) <= 2**53 if float in types else max(exact) < 10 ** (38 - scale)


@pytest.mark.parametrize("seed", quick_first(4, range(12)))
def test_any_sequence_of_drifting_files_reads_back_exactly_or_is_refused(store, seed):
    chance, expected, stored = random.Random(seed), {}, []
    usual = {"a": KINDS[:6], "b": KINDS[:4] + KINDS[6:9], "c": KINDS[:1] + KINDS[-2:]}
    for _ in range(8):
        count = chance.randrange(4)
        columns = {"row": pa.array(range(count), pa.int64())}
        for name in chance.sample("abc", chance.randrange(1, 4)):
            kind, values = chance.choice(usual[name] if chance.random() < 0.85 else KINDS)
            columns[chance.choice([name, name.upper()])] = pa.array(
                chance.choices([*values, None], k=count), kind
            )
        partition = chance.choice("pqr")
        held = {name: [row.get(name) for row in stored] for name in map(str.lower, columns)}
        if all(
            fit_together(kind_of(held[name.lower()]), held[name.lower()], new.type, new.to_pylist())
            for name, new in columns.items()
        ):
            store.load(columns, partition, force=True)
            expected[partition] = pa.table(columns).to_pylist()
        else:
            with pytest.raises(Refused, match=r"Column '[abc]' is"):
                store.load(columns, partition, force=True)
        with store.query(f"select * from raw.t {store.in_order}") as found:
            stored = [dict(zip(found[0], row, strict=True)) for row in found[1]]
        wanted = [row for key in sorted(expected) for row in expected[key]]
        for name in "abc":
            assert [comparable(row.get(name)) for row in stored] == [
                comparable(row.get(name, row.get(name.upper()))) for row in wanted
            ]
