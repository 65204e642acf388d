"""Builds the models that read a raw table, after a command has changed it."""

from elt import transform, warehouse
from elt.errors import EltError
from elt.project import Project
from elt.tables import names
from elt.transform import sources


def rebuild(project: Project, *given: str, with_snapshots: bool = True) -> None:
    tables = [table for table in map(names.table_name, given) if warehouse.exists(table)]
    if not (selectors := [s.selector for s in sources.raw_tables(project) if s.table in tables]):
        return
    try:
        print(
            transform.build(
                project, " ".join(selectors), may_match_nothing=True, with_snapshots=with_snapshots
            )[0]
        )
    except EltError as error:
        raise EltError(
            f"raw.{tables[0]} was changed, but its models need a look. {error}"
        ) from None
