"""Points a test at a warehouse: DuckDB, Postgres, a cloud's stand-in, or an account."""

import os
import re
import secrets
from contextlib import contextmanager

import pytest
from stand_ins import vendor_rules, warehouses

from elt import warehouse
from elt.project.connection_formats import as_json, parse

CLOUDS = list(warehouses.START)
# With this set, the tests of that kind of warehouse run on the account, and no others run.
ACCOUNT = os.environ.get("ACCOUNT_CONNECTION")
ACCOUNT_KIND = ACCOUNT and warehouse.kind(parse("account", ACCOUNT).conn_type).__name__.lower()


def parameters(*kinds, slow=()):
    """`slow` names those that only `make test-all` runs."""
    if ACCOUNT:
        return [pytest.param(ACCOUNT_KIND, marks=pytest.mark.account)] * (ACCOUNT_KIND in kinds)
    return [pytest.param(kind, marks=[pytest.mark.slow] * (kind in slow)) for kind in kinds]


def in_its_words(sql, kind, prefix):
    """A test's query, with this warehouse's names."""
    sql = re.sub(r"\b(?=(raw|staging|marts)\.)", prefix, sql)
    return re.sub(r"\b_partition\b", warehouse.kind(kind).dialect.partition_column, sql)


@contextmanager
def variables_for(kind, request):
    """The environment that leads to an empty warehouse. A cloud's is a new prefix in a shared one."""
    if kind == "duckdb":
        yield {}
        return
    if kind == "postgres":
        yield {
            "AIRFLOW_CONN_WAREHOUSE": as_json(request.getfixturevalue("postgres").new_database())
        }
        return
    prefix = f"elt_test_{secrets.token_hex(4)}_"
    variables = {"AIRFLOW__ELT__SCHEMA_PREFIX": prefix}
    if ACCOUNT:
        try:
            yield variables | {"AIRFLOW_CONN_WAREHOUSE": ACCOUNT}
        finally:
            drop_schemas(parse("account", ACCOUNT), prefix)
        return
    stand_in = request.getfixturevalue("stand_in")(kind)
    before = len(stand_in.statements())
    yield variables | stand_in.variables | {"AIRFLOW_CONN_WAREHOUSE": as_json(stand_in.connection)}
    assert vendor_rules.faults(kind, stand_in.statements()[before:]) == []
    drop_schemas(stand_in.connection, prefix)


def drop_schemas(connection, prefix):
    with warehouse.kind(connection.conn_type)(connection).connected() as session:
        for name in ("raw", "staging", "marts", "elt_drafts"):
            session.execute(f"drop schema if exists {prefix}{name} cascade")
