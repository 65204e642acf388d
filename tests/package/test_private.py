"""`drop_columns` and `hash_columns`."""

import hashlib
import hmac
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import Workbook
from source_under_test import KINDS

from elt import Refused, database, lake

PRIVATE = {"drop_columns": ["Card"], "hash_columns": ["email", "customer"]}
ROWS = [
    {"id": 1, "email": "hush@example.invalid", "card": "hush-4111", "customer": 5},
    {"id": 2, "email": None, "card": "hush-4222", "customer": 5},
]


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("ELT_HASH_KEY", "ours")


def hashed(text):
    return hmac.new(b"ours", text.encode(), hashlib.sha256).hexdigest()


def as_file(kind, folder):
    file = folder / f"people.{kind}"
    if kind == "csv":
        file.write_text(
            "id,email,card,customer\n1,hush@example.invalid,hush-4111,5\n2,,hush-4222,5\n"
        )
    elif kind == "jsonl":
        file.write_text("\n".join(map(json.dumps, ROWS)))
    elif kind == "parquet":
        pq.write_table(pa.Table.from_pylist(ROWS), file)
    else:
        book = Workbook()
        for row in [ROWS[0].keys(), *map(dict.values, ROWS)]:
            book.active.append(list(row))
        book.save(file)
    return file


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "xlsx", "dicts", "arrow", *KINDS])
def test_every_source_gives_the_same_hashes_and_stores_no_value(kind, tmp_path, home, source_of):
    if kind in KINDS:
        source_of(kind)(
            "create table s (id int, email text, card text, customer int)",
            "insert into s values (1, 'hush@example.invalid', 'hush-4111', 5), (2, null, 'hush-4222', 5)",
        )
        ref = lake.write(database.Table("ops", "s"), table="t", **PRIVATE)
    elif kind in ("dicts", "arrow"):
        ref = lake.write(
            ROWS if kind == "dicts" else pa.Table.from_pylist(ROWS), table="t", **PRIVATE
        )
    else:
        ref = lake.fetch(as_file(kind, tmp_path), table="t", **PRIVATE)
    assert lake.read(ref).to_pydict() == {
        "id": [1, 2],
        "email": [hashed("hush@example.invalid"), None],
        "customer": [hashed("5")] * 2,
    }
    stored = [file for file in home.rglob("*") if file.is_file()]
    assert not [file for file in stored if b"hush" in file.read_bytes()]
    assert not [
        f for f in stored if f.suffix == ".source" and "hush" in str(pq.read_table(f).to_pydict())
    ]


def test_a_misspelt_or_renamed_column_is_refused_and_an_absent_one_is_not(home):
    with pytest.raises(Refused, match=r"no column 'emial'.*such as 'email'"):
        lake.write(ROWS, table="t", hash_columns=["emial"])
    assert lake.contents() == []
    lake.write(ROWS, table="t", **PRIVATE)
    assert lake.write([{"id": 3}], table="t", **PRIVATE).rows == 1
    with pytest.raises(Refused, match="no column 'card'"):
        lake.write([{"id": 3, "pan": "hush"}], table="t", **PRIVATE)
    assert lake.write([{"id": 3, "note": "x"}], table="t", types={"note": "text"}, **PRIVATE).rows


def test_another_key_is_refused(monkeypatch):
    lake.write(ROWS, table="t", **PRIVATE)
    monkeypatch.setenv("ELT_HASH_KEY", "another")
    with pytest.raises(Refused, match="joins would miss"):
        lake.write(ROWS, table="other", **PRIVATE)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "id,card\n1,hush\n2,hush,hush\n"),
        ("a.csv", 'id,card\n1,"hush\n2,hush\n'),
        ("a.csv", "1,hush\n2,hush\n"),
        ("a.csv", "hush,hush\nhush,hush\n"),
        ("a.jsonl", '{"card": "hush"}\n{"card": hush}\n'),
        ("a.json", '["hush"]'),
    ],
)
def test_no_refusal_quotes_a_value(tmp_path, caplog, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(Refused) as refusal:
        lake.fetch(tmp_path / name, table="t", drop_columns=["card"])
    assert "hush" not in str(refusal.value) + caplog.text
