"""The DAG that `elt new` writes. Text from the user enters it only through `repr`."""

import re
import subprocess
import sys
from string import Template

from elt import settings
from elt.partitions import MONTH
from elt.scaffold.survey import Survey
from elt.sources import period_of_pattern

FILE = '''"""Loads raw.$name $what, then builds the models that read it."""

$imports

$constants


@dag(
    dag_id="$name",
    schedule=$schedule,
    start_date=datetime(1990, 1, 1, tzinfo=UTC),  # how far back a run may reach; there is no catch-up
    max_active_runs=1,
    default_args=RETRIES,
)
def pipeline() -> None:
$tasks

    $flow >> dbt_build("source:$name+")


pipeline()
'''
EXTRACT = '    @task(pool=pool("extract", source="$name"))\n'
ONE_FILE = (
    EXTRACT
    + """    def extract() -> Ref:
        return lake.fetch(SOURCE, table="$name"$options)"""
)
BY_DATE = (
    EXTRACT
    + """    def extract() -> Ref:
        # A run that is started by hand with no date loads the default.
        partition = current_partition(default=$partition)
"""
)
URL_BY_DATE = (
    BY_DATE
    + """        url = sources.fill(SOURCE, partition)
        return lake.fetch(url, table="$name", partition=partition$options)"""
)
QUERY_BY_DATE = (
    BY_DATE
    + """        rows = database.Rows(CONNECTION, QUERY, date_column=$date_column, partition=partition)
        return lake.write(rows, table="$name", partition=partition$options)"""
)
QUERY = (
    EXTRACT
    + """    def extract() -> Ref:
        return lake.write(database.Rows(CONNECTION, QUERY), table="$name"$options)"""
)
PYTHON = (
    EXTRACT
    + """    def extract() -> Ref:
        # Each run replaces the table. To keep earlier runs' rows, give a `partition`.
        return lake.write(records(), table="$name")"""
)
FILES = (
    """    @task
    def find() -> list[list[list[str]]]:
$find

"""
    + EXTRACT
    + """    def extract(files: list[list[str]]) -> list[Ref]:
        return [lake.fetch(file, table="$name", partition=partition$options) for partition, file in files]"""
)
FIND_ALL = "        return batches(sources.find(SOURCE))"
FIND_DATED = """        # A run that is started by hand with no date loads every file.
        return batches(sources.find(SOURCE, chosen_partition()))"""
RECORDS = '''

def records() -> Iterator[dict[str, Any]]:
    """Yield a dict for each row, in place of this one. Then name its keys in stg_$name.sql."""
    yield $record'''

KINDS = {
    "file": ("from a file", ONE_FILE),
    "url_by_date": ("from one file for each $period", URL_BY_DATE),
    "files": ("from many files, each a partition", FILES),
    "query": ("with a snapshot of a database", QUERY),
    "query_by_date": ("from a database, one $period at a time", QUERY_BY_DATE),
    "python": ("from Python code", PYTHON),
}
FROM_ELT = ("batches", "chosen_partition", "current_partition", "database", "sources")


def render(name: str, found: Survey) -> str:
    what, tasks = KINDS[found.kind]
    find = FIND_DATED if period_of_pattern(found.source) else FIND_ALL
    values = {
        "name": name,
        "period": found.period.name,
        "schedule": "monthly" if found.period == MONTH else "daily",
        "options": ", **OPTIONS" if found.options else "",
        "partition": repr(found.partition),
        "date_column": repr(found.date_column),
    }
    code = tasks.replace("$find", find)
    used = [word for word in FROM_ELT if re.search(rf"\b{word}[.(]", code)]
    text = Template(FILE).substitute(
        values,
        what=Template(what).substitute(values),
        imports=_imports(found, [values["schedule"], *used]),
        constants=_constants(name, found),
        tasks=Template(code).substitute(values),
        flow="load.expand(ref=extract.expand(files=find()))"
        if "$find" in tasks
        else "load(extract())",
    )
    return _formatted(text)


def _imports(found: Survey, extra: list[str]) -> str:
    ours = sorted(["dbt_build", "lake", "load", "pool", *extra])
    lines = [
        *(["from collections.abc import Iterator"] if found.kind == "python" else []),
        "from datetime import UTC, datetime",
        *(["from typing import Any"] if found.kind == "python" or found.options else []),
        "\nfrom airflow.sdk import dag, task\n",
        f"from elt import RETRIES, Ref, {', '.join(ours)}",
    ]
    return "\n".join(lines)


def _constants(name: str, found: Survey) -> str:
    if found.kind == "python":
        record = {column.name: 1 for column in found.columns}
        return Template(RECORDS).substitute(name=name, record=repr(record))
    text = f"SOURCE = {found.source!r}"
    if found.query:
        text = f"CONNECTION = {found.source!r}\nQUERY = {found.query!r}"
    if found.options:
        text += "\n\n# Settled from a sample, so that later data is read the same way.\n"
        text += f"OPTIONS: dict[str, Any] = {found.options!r}"
    return text


def _formatted(text: str) -> str:
    """As the project's own formatter would have it; as it is, where that is not installed."""
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", "dags/new.py"]
    done = subprocess.run(
        command, input=text, capture_output=True, encoding="utf-8", cwd=settings.ROOT, check=False
    )
    return text if done.returncode else done.stdout
