"""Which raw tables each model and test reads, as dbt has parsed them."""

from dataclasses import dataclass, field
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
    keeps_its_rows: bool  # from one build to the next, and its sources may not have them any more
    refers: list[
        Any
    ]  # of a `relationships` test: its model and column, all that it reads, and the target column
    on_erase: str = ""  # what its `meta` says to do with those rows
    is_made_anew: bool = False  # by each build, though maybe from its own rows
    words: list[str] = field(default_factory=list)  # if it keeps rows: in its SQL, back to staging
    makes_an_id: bool = False  # past staging, something gets the name `id`
    failures_in: str = ""  # of a test: the relation for its failing rows
    stores_failures: bool = False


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
