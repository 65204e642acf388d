"""Environments: schemas such as `tax_marts`, with only the models that differ from those that are published.

Each of their schemas has an empty table whose name says whose it is and when it was built. So a role
that may not read them can still list them.
"""

import re
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from elt import transform, warehouse
from elt.errors import Refused
from elt.project import Project, paths, settings
from elt.ref import Built
from elt.transform import dbt_process, packages
from elt.transform.record import Record

NAME = r"[a-z][a-z0-9_]{0,29}"
MARK = re.compile(rf"_elt_env_(\d{{14}})_({NAME})")
NOTHING_LOADED = "has no loaded table for an environment to read"
TIME = "%Y%m%d%H%M%S"


@dataclass
class Environment:
    name: str
    built_at: datetime
    schemas: list[str]


def among(relations: Collection[tuple[str, str]]) -> dict[str, Environment]:
    found: dict[str, Environment] = {}
    for schema, table in sorted(relations):
        mark = MARK.fullmatch(table)
        # Each has a `staging`, by which ours differ from those of a project with a longer prefix.
        if (
            mark
            and schema.startswith(own := _prefix(mark[2]))
            and (f"{own}staging", table) in relations
        ):
            at = datetime.strptime(mark[1], TIME).replace(tzinfo=UTC)
            found.setdefault(mark[2], Environment(mark[2], at, [])).schemas.append(schema)
    return found


def build(
    project: Project, name: str, select: str | None, *, compares: bool = False, stays: bool = True
) -> tuple[Built, list[str], list[dict[str, Any]]]:
    """Returns the counts, the relations that it has built, and how the marts differ."""
    if not re.fullmatch(NAME, name):
        raise Refused(
            f"{name!r} cannot name an environment. Use up to 30 lower-case letters, digits and underscores."
        )
    packages.install(project)
    target = warehouse.connect()
    # DuckDB's file has one writer at a time, whatever the schema.
    with (
        paths.scratch() as folder,
        target.locked_for_dbt() if target.is_one_file else nullcontext(),
    ):
        relations = target.relations()
        if not Record.read(target).loads:
            raise Refused(
                f"{target} {NOTHING_LOADED}. "
                "Name production's warehouse in AIRFLOW_CONN_WAREHOUSE, or run a DAG first."
            )
        schemas = found.schemas if (found := among(relations).get(name)) else []
        target.empty_schemas(schemas, keep=True)
        mark = f"_elt_env_{datetime.now(UTC):{TIME}}_{name}"
        own = {"prefix": _prefix(name), "schemas": schemas, "mark": mark, "compares": compares}
        request = dbt_process.request_for(target, select, environment=own)
        outcome = dbt_process.run(project, folder, request, warehouse.dbt_environment(target))
    outcome = outcome if stays else replace(outcome, failed_rows={})
    built, prefix = transform.checked(outcome, select), settings.schema_prefix()
    gone = {name for name in request["published"] if tuple(name.split(".", 1)) in relations} - {
        *outcome.known.values()
    }
    removed = [
        _removed(relation)
        for relation in sorted(gone if compares and not select else ())
        if not relation.startswith(f"{prefix}staging.")
    ]
    relations_built = sorted(_prefix(name) + each for each in outcome.names)
    return (
        built,
        relations_built,
        sorted(outcome.differences + removed, key=lambda each: each["name"]),
    )


def drop(name: str) -> list[str]:
    """Returns its schemas, of which it may have none."""
    target = warehouse.connect()
    schemas = found.schemas if (found := among(target.relations()).get(name)) else []
    target.empty_schemas(schemas, keep=False)
    return schemas


def _prefix(name: str) -> str:
    return f"{settings.schema_prefix()}{name}_"


def _removed(relation: str) -> dict[str, Any]:
    target = warehouse.connect()
    with target.query(f"select count(*) from {target.dialect.relation(relation)}") as (_, found):
        rows = next(found)[0]
    counts = {"rows_before": rows, "rows": 0, "added": 0, "removed": rows, "changed": 0}
    columns: dict[str, Any] = {"added": [], "removed": [], "retyped": {}}
    name = relation.removeprefix(settings.schema_prefix())
    return {
        "name": name,
        "state": "removed",
        "key": [],
        "columns": columns,
        **counts,
        "sums": {},
        "examples": [],
    }
