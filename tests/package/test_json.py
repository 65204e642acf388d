import gzip
import json
from datetime import date
from decimal import Decimal

import pytest

from elt import Refused

RECORDS = [{"id": 1, "zip": "00501", "day": "2024-01-02"}, {"id": 2, "zip": "12345", "n": 2.7}]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("f.jsonl", LINES),
        ("f.ndjson", "\ufeff" + LINES.replace("\n", "\r\n\r\n")),
        ("f.json", json.dumps(RECORDS, indent=2)),
        ("f.json.gz", gzip.compress(json.dumps(RECORDS).encode(), mtime=0)),
        ("export", LINES),
    ],
)
def test_saved_forms_give_the_same_table(read, name, content):
    assert read(content, name) == {
        "id": [1, 2],
        "zip": ["00501", "12345"],
        "day": [date(2024, 1, 2), None],
        "n": [None, 2.7],
    }


def test_numbers_keep_their_digits(read):
    found = read('{"a": 18446744073709551615, "b": 0.12345678901234567891, "c": [1.10]}', "f.json")
    assert found == {"a": [2**64 - 1], "b": [Decimal("0.12345678901234567891")], "c": ["[1.10]"]}


def test_a_column_that_is_sometimes_nested_is_json(read):
    assert read('[{"a": "1"}, {"a": 1}, {"a": {"b": null}}]', "f.json")["a"] == [
        '"1"',
        "1",
        '{"b":null}',
    ]


def test_records_that_span_the_reads(read):
    records = [{"n": n, "text": "é" * 70_001, "flag": True} for n in range(40)]
    assert read(json.dumps(records), "f.json")["n"] == list(range(40))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LINES + '{"id": 3,,}\n', "Line 3: this is not JSON"),
        (LINES + '{"id": "cut', r"Line 3: this is not JSON \(Unterminated string\)"),
        ('[{"a": 1}', "cut off"),
        ("[1, 2]", "expected a JSON object"),
        ('{"a": 1, "a": 2}', "key 'a' twice"),
        ('{"a": 1}\n{"A": 2}', "'a' and 'A'"),
        ('{"a": "\\ud800"}', "half a character"),
        ('{"a":' + "[" * 65 + "]" * 65 + "}", "64 levels"),
        ('{"a":' + "[" * 100_000, "64 levels"),
        ('{"a": "' + "x" * 18 * 2**20, "the limit"),
        ('{"a": "é"}'.encode("cp1252"), "Line 1.*encoding"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_file_is_refused(read, content, message):
    with pytest.raises(Refused, match=message):
        read(content, "f.json")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("fault", ['{"n": 1,,}', '{"n": "\0"}'])
def test_a_late_fault_is_named_by_its_line_whatever_ends_the_lines(read, monkeypatch, end, fault):
    monkeypatch.setattr("elt.readers.json_file.READ_CHARACTERS", 97)
    with pytest.raises(Refused, match=r"Line 301\b"):
        read(f'{{"n": 1}}{end}' * 300 + fault + end, "f.jsonl")


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
def test_commas_and_nulls_in_some_batches_change_no_value(read, monkeypatch, separators):
    monkeypatch.setattr("elt.readers.json_file.READ_CHARACTERS", 300)
    monkeypatch.setattr("elt.readers.inference.table.BATCH_BYTES", 500)
    texts = ["plain"] * 30 + ["a, b", None, 'c,"d', "null", "é"] * 9 + [None] * 30
    lines = (
        json.dumps({"größe": text, "n": n}, separators=separators, ensure_ascii=False)
        for n, text in enumerate(texts)
    )
    assert read("\n".join(lines), "f.jsonl") == {"größe": texts, "n": list(range(len(texts)))}
