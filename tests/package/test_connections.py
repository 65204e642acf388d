import json

import pytest

from elt import Refused, connections


@pytest.mark.parametrize(
    "fields",
    [
        {"conn_type": "postgresql", "host": "h", "port": "5433", "extra": '{"sslmode": "require"}'},
        {"conn_type": "aws", "login": "k", "password": "s", "extra": {"path": "s3://b"}},
        {"conn_type": "duckdb", "host": "a.duckdb", "port": None, "description": "Ours"},
    ],
)
def test_json_is_read_as_airflow_reads_it(monkeypatch, fields):
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", json.dumps(fields))
    ours = connections.get("warehouse")
    monkeypatch.setenv("ELT_SETUP", "stack")
    assert ours == connections.get("warehouse")
    assert ours.host == fields.get("host")


@pytest.mark.parametrize("text", ['{"password": "hush"', '{"password": "hush", "hots": "h"}'])
def test_a_wrong_connection_is_named_and_not_shown(monkeypatch, text):
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", text)
    with pytest.raises(Refused, match="AIRFLOW_CONN_LAKE is not a connection") as refusal:
        connections.get("lake")
    assert "hush" not in str(refusal.value)
