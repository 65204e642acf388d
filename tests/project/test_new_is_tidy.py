"""Whatever `elt new` writes passes the project's own linters and tests, on each warehouse."""

import csv
import json
import random

import pytest
from projects import commit
from sqlfluff.core.dialects import dialect_selector
from warehouse_under_test import CLOUDS, parameters

from elt.cli.new.dbt_files import reserved_words

NAMES = [
    *("Order ID", "select", "user", "2nd", "Größe (m²)", "source", "renamed", "date", "type"),
    *("name", "value", "customerID", "group", "item", "timestamp", "total %", "no", "a.b"),
    "a rather long heading, as those of a survey's questions tend to be",
]
VALUES = [7, 2.5, "text", "2024-03-01", "2024-03-01T10:00:00Z", True, "00501"]


def made_up_rows(seeded, *, is_nested=False):
    row = {name: seeded.choice(VALUES) for name in seeded.sample(NAMES, seeded.randint(2, 6))}
    if is_nested:
        row |= {seeded.choice(NAMES): made_up_rows(seeded)[0]}
        row |= {seeded.choice(NAMES): made_up_rows(seeded)}
    return [{"id": number, **row} for number in (1, 2)]


def write_csv(file, rows):
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows([rows[0], *(row.values() for row in rows)])


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "kind", parameters("postgres", "duckdb", *CLOUDS, slow=["duckdb", *CLOUDS])
)
def test_what_it_writes_passes(project_on, source_of, kind, seed):
    seeded, source = random.Random(f"{kind} {seed}"), source_of("sqlite")
    project = project_on(kind, example=False)
    project.env["AIRFLOW_CONN_OPS"] = source.variable
    project.env["ELT_TEST_WAREHOUSE"] = project.env.get("AIRFLOW_CONN_WAREHOUSE", "")
    write_csv(project.path / "budget.txt", made_up_rows(seeded))
    write_csv(project.path / "sales_2024-03-01.csv", made_up_rows(seeded))
    project.write("events.json", json.dumps(made_up_rows(seeded, is_nested=True)))
    for table in ("order", "Line Items"):
        columns = ", ".join(f'"{name}" text' for name in seeded.sample(NAMES, 4))
        source(f'create table "{table}" (id int {seeded.choice(["", "primary key"])}, {columns})')
    for name, where in (
        ("budget", "budget.txt"),
        ("sales", "sales_{date}.csv"),
        ("events", "events.json"),
    ):
        project.elt("new", name, "--from", where, *seeded.choice([[], ["--key", "id"]]))
    project.elt("new", "shop", "--from", "connection:ops", "--schema", "main")

    project.run("ruff", "check")
    project.run("ruff", "format", "--check", "--diff")
    project.run("sqlfluff", "lint", "dbt/models")
    if kind in CLOUDS:  # there, the models are built on what has been loaded
        prefix = project.env["AIRFLOW__ELT__SCHEMA_PREFIX"]
        project.edit("config/airflow.cfg", "[elt]\n", f"[elt]\nschema_prefix = {prefix}\n")
        assert "Run a DAG first" in project.run("pytest", "-rs", "-k", "model_builds").stdout
        for name, file in (("budget", "budget.txt"), ("events", "events.json")):
            project.elt("load", file, "--table", name)
    assert "3 passed in" in project.run("pytest").stdout
    commit(project.path)
    tracked = project.run("git", "ls-files").stdout.split()
    assert "dbt/models/marts/.gitkeep" in tracked
    assert not {"budget.txt", "sales_2024-03-01.csv", "events.json"} & {*tracked}


@pytest.mark.parametrize("kind", ["postgres", "duckdb", *CLOUDS])
def test_it_knows_each_word_that_a_warehouse_reserves(kind):
    theirs = {word.lower() for word in dialect_selector(kind).sets("reserved_keywords")}
    assert theirs <= reserved_words()
