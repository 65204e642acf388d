"""A published model, sent out as one file."""

import json
from argparse import Namespace
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import pyarrow.parquet as pq
import pytest
from servers import sftp_server
from stand_ins import lakes
from warehouse_under_test import CLOUDS, parameters

from elt import Refused, sources, warehouse
from elt.cli import sql
from elt.lake import exports
from elt.pipeline.export import export
from elt.project import settings
from elt.project.connection_formats import as_json
from elt.sources import folders
from elt.warehouse import published

NOW, EXACT = datetime(2024, 3, 1, 10, tzinfo=UTC), Decimal("12345678901234567890.120")
ROWS = {
    "id": [2**53 + 1, 2, 3],
    "said": ["=1+1", "", None],
    "odd": ['a,"b"\n\\é', "007", "<r>x</r>"],
    "paid": [EXACT, Decimal("0.500"), None],
    "ratio": [0.1 + 0.2, 1e300, None],
    "is_on": [True, False, None],
    "day": [date(2024, 3, 1), None, None],
    "moment": [NOW, None, None],
}


def publish(store, inputs="first"):
    """A raw table stands for a mart."""
    store.load(ROWS)
    with warehouse.connect().write() as session:
        published.prepare(session)
        row = published.Published("model.p.t", f"{settings.raw_schema()}.t", "", "logic", inputs)
        for statement in published.replacing(session.dialect, [row]):
            session.execute(statement)


@pytest.mark.parametrize("kind", parameters("duckdb", "postgres", *CLOUDS, slow=CLOUDS))
def test_each_format_has_the_exact_values(store_of, tmp_path, kind):
    publish(store_of(kind))
    for ending in ("parquet", "csv", "jsonl", "xlsx"):
        assert "3 rows sent" in export("raw.t", f"{tmp_path}/out/{{date}}.{ending}", NOW)
    out = tmp_path / "out/2024-03-01"
    assert len(list(out.parent.iterdir())) == 4

    table = pq.read_table(out.with_suffix(".parquet"))
    assert {name: table[name].to_pylist() for name in ROWS} == ROWS
    text = out.with_suffix(".csv").read_text()
    assert (
        f'{2**53 + 1},=1+1,"a,""b""\n\\é",{str(EXACT)[:-1]}' in text
        and "0.30000000000000004,true,2024-03-01,2024-03-01 10:00:00+00," in text
    )
    assert '\n2,"",007,0.5' in text and "\n3,,<r>x</r>,,,,,," in text
    records = [
        json.loads(line, parse_float=Decimal)
        for line in out.with_suffix(".jsonl").read_text().splitlines()
    ]
    assert all(
        [each[name] for each in records] == ROWS[name]
        for name in ("id", "said", "odd", "paid", "is_on")
    )
    _, *cells = openpyxl.load_workbook(out.with_suffix(".xlsx")).active.iter_rows(max_col=8)
    assert [cell.value for cell in cells[0]][:3] == [str(2**53 + 1), "=1+1", ROWS["odd"][0]]
    assert Decimal(cells[0][3].value) == EXACT and [c.value for c in cells[0][4:6]] == [
        0.1 + 0.2,
        True,
    ]
    assert [cell.value for cell in cells[1]][:4] == [2, "", "007", 0.5] and cells[2][
        2
    ].value == "<r>x</r>"
    assert cells[2][1].value is None and cells[0][1].data_type == "s"


def test_a_retry_sends_nothing_twice_even_if_the_partner_has_taken_the_file(
    store_of, tmp_path, monkeypatch, killed
):
    store, inbox, received = store_of("duckdb"), tmp_path / "in", []
    with sftp_server(tmp_path) as server:
        server.connection.extra["host_key"] = server.known_hosts.partition(" ")[2]
        monkeypatch.setenv("AIRFLOW_CONN_PARTNER", as_json(server.connection))

        def send():
            export("t", f"sftp://partner@{inbox}/t.csv", NOW)

        for writes in (1, 2, 3):
            publish(store, inputs=str(writes))
            for attempt in (lambda: killed(send, writes), send, send):  # noqa: B023
                attempt()
                with suppress(FileNotFoundError):
                    received.append((inbox / "t.csv").read_text())
                    (inbox / "t.csv").unlink()
            assert len(received) == writes and "<r>" in received[-1] and not list(inbox.iterdir())
    assert [len(each.files) for each in exports.read_all()] == [1]


@pytest.mark.slow
def test_into_a_bucket(store_of, tmp_path, monkeypatch):
    publish(store_of("duckdb"))
    with lakes.gs() as connection:
        monkeypatch.setenv("AIRFLOW_CONN_OUT", as_json(connection))
        export(
            "t", address := f"{connection.extra['path'].replace('://', '://out@')}/t.parquet", NOW
        )
        assert pq.read_table(sources.download(address, tmp_path)).num_rows == 3


def test_only_what_is_published_goes_and_no_password_is_taken(store_of, tmp_path):
    store_of("duckdb").load(ROWS)
    with pytest.raises(Refused, match="no published model"):
        export("raw.t", f"{tmp_path}/t.csv", NOW)
    with pytest.raises(Refused, match="CONN_ID"):
        folders.at("sftp://me:hush@host/in")


def test_what_python_or_parquet_cannot_hold_of_postgres_is_never_changed(pg, tmp_path, capsys):
    odd = """select '{"a": 0.12345678901234567890123}'::jsonb, 'null'::jsonb, array[1.10], 'infinity'::timestamptz"""
    sql.main(Namespace(query=odd, csv=True))
    assert capsys.readouterr().out.endswith(
        '"{""a"": 0.12345678901234567890123}",null,[1.10],infinity\n'
    )
    publish(pg)
    warehouse.connect().administer("update raw.t set moment = 'infinity' where id = 2")
    export("t", f"{tmp_path}/t.xlsx", NOW)
    assert "infinity" in [
        cell.value for cell in openpyxl.load_workbook(tmp_path / "t.xlsx").active["H"]
    ]
    with pytest.raises(Refused, match=r"The column moment .* Cast it to text"):
        export("t", f"{tmp_path}/t.parquet", NOW)


def test_the_csv_of_a_query_tells_null_from_empty_text():
    assert ",".join(map(sql._field, [None, "", 'a"', "b\r", 0])) == ',"","a""","b\r",0'


def test_a_query_that_fails_after_many_rows_sends_nothing(pg, tmp_path):
    publish(pg)
    warehouse.connect().administer(
        "drop table raw.t",
        "create view raw.t as select 1 / (90000 - n) as x from generate_series(1, 90000) as n",
    )
    with pytest.raises(Refused, match="division by zero"):
        export("t", f"{tmp_path}/out/t.csv", NOW)
    assert not (tmp_path / "out").exists()
