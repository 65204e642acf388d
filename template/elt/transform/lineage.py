"""Which raw tables each model and test reads, as dbt has parsed them."""

from dataclasses import dataclass
from typing import Any

from elt import warehouse
from elt.errors import Refused
from elt.project import Project, paths
from elt.transform import dbt_process, packages


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    file: str  # in the dbt project
    relation: str  # empty for a test
    tables: list[str]
    snapshot: dict[str, str]
    key: list[str]
    keeps_its_rows: bool  # also through a full refresh
    refers: list[
        Any
    ]  # of a `relationships` test: its model and column, all that it reads, and the target column


def read(project: Project) -> list[Node]:
    packages.install(project)
    target = warehouse.connect()
    with paths.scratch() as folder:
        request = dbt_process.request_for(target, None, only_describes=True)
        outcome = dbt_process.run(project, folder, request, warehouse.dbt_environment(target))
    if outcome.status:
        raise Refused(
            f"dbt cannot read the project, so nothing was changed. Mend that first.\n{outcome.output}"
        )
    return [Node(**each) for each in outcome.lineage]


def plain(column: str) -> str:
    """The same for a raw column and for what staging makes of its name."""
    return "".join(filter(str.isalnum, column.lower().removesuffix("_value")))
