"""Environments: schemas such as `tax_marts`, with only the models that differ from those that are published.

Each of their schemas has an empty table whose name says whose it is and when it was built. So a role
that may not read them can still list them.
"""

import re
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from elt import notices, warehouse
from elt.errors import EltError, Refused
from elt.project import Project, settings
from elt.ref import Built
from elt.transform import diff, failed_rows, hooks, parsed, verdict
from elt.transform.changes import Changes
from elt.transform.graph import Graph, Node
from elt.transform.outcome import PASSED, Outcome
from elt.transform.record import Record
from elt.transform.selection import Selection
from elt.warehouse.publishing import Publisher, Relations

NAME = r"[a-z][a-z0-9_]{0,29}"
MARKER = re.compile(rf"_elt_env_(\d{{14}})_({NAME})")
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
        marker = MARKER.fullmatch(table)
        # Each has a `staging`, by which ours differ from those of a project with a longer prefix.
        if (
            marker
            and schema.startswith(own := _prefix(marker[2]))
            and (f"{own}staging", table) in relations
        ):
            at = datetime.strptime(marker[1], TIME).replace(tzinfo=UTC)
            found.setdefault(marker[2], Environment(marker[2], at, [])).schemas.append(schema)
    return found


def build(
    project: Project, name: str, select: str | None, *, compares: bool = False, stays: bool = True
) -> tuple[Built, list[str], list[dict[str, Any]]]:
    """Returns the counts, the relations that it has built, and how the marts differ."""
    if not re.fullmatch(NAME, name):
        raise Refused(
            f"{name!r} cannot name an environment. Use up to 30 lower-case letters, digits and underscores."
        )
    target = warehouse.connect()
    # DuckDB's file has one writer at a time, whatever the schema.
    with (
        parsed.opened(project, target, _prefix(name)) as dbt,
        target.locked_for_dbt() if target.is_one_file else nullcontext(),
    ):
        dbt.dbt.start()
        if not (record := Record.read(target)).loads:
            raise Refused(
                f"{target} {NOTHING_LOADED}. "
                "Name production's warehouse in AIRFLOW_CONN_WAREHOUSE, or run a DAG first."
            )
        own = found.schemas if (found := among(target.relations()).get(name)) else []
        target.empty_schemas(own, keep=True)
        selected, graph = dbt.selected(select), dbt.graph
        relations = target.relation_kinds(graph.databases)
        keys, outcome = _choose(graph, selected, Changes(graph, record, relations))
        models = graph.in_order(graph.models(keys))
        with target.publisher() as publisher:
            _prepare(publisher, graph, models, name, own, relations)
        plans = {node.id: {"hooks": hooks.for_an_environment(node)} for node in models}
        outcome.results = dbt.build(keys, plans=plans) if keys else {}
        outcome.published = {
            n.id: n.hidden.key for n in models if outcome.results[n.id].status in PASSED
        }
        with target.publisher() as publisher:
            if stays:
                failed_rows.store(
                    publisher, graph, outcome.results, outcome, _prefix(name) + "staging", {}
                )
            built = verdict.checked(outcome, select)
            marts = [node for node in models if _is_mart(node.live.key)] if compares else []
            differences = [
                diff.of(publisher, node, is_published=node.live.key in relations) for node in marts
            ]
        _add_downstream(dbt, marts, differences)
    made = {graph[key].live.key for key in graph.models(graph.nodes)}
    gone = (record.published.keys() & relations.keys()) - made if compares and not select else ()
    differences += map(_removed, filter(_is_mart, gone))
    return (
        built,
        sorted(outcome.published.values()),
        sorted(differences, key=lambda each: each["name"]),
    )


def _add_downstream(
    dbt: parsed.Parsed, marts: list[Node], differences: list[dict[str, Any]]
) -> None:
    """For each column that differs, what is made from it."""
    graph, read = dbt.graph, {}
    for node, found in zip(marts, differences, strict=True):
        columns = found["columns"]
        if named := sorted({*columns["changed"], *columns["retyped"]}):
            read[node.id] = found, named
    if not any(graph.models(graph.with_descendants([key])) - {key} for key in read):
        return
    from elt.transform.columns import Lineage  # it imports sqlglot

    try:
        lineage = Lineage(dbt.compile(" ".join(f"{graph[key].name}+" for key in read)), dbt.target)
    except EltError as error:  # such as a model that asks about a table which is not published yet
        notices.warn(f"The columns downstream are not known. {error}")
        return
    for key, (found, named) in read.items():
        readers = {c: lineage.downstream([(lineage.relations[key], c)]) for c in named}
        found["downstream"] = {column: each for column, each in readers.items() if each}


def _choose(graph: Graph, selected: set[str], changes: Changes) -> tuple[set[str], Outcome]:
    selection = Selection(graph, changes.relations)
    complete = selection.complete(graph.with_ancestors(selected))
    differing = (
        key for key in graph.models(graph.with_ancestors(complete)) if changes.differs(graph[key])
    )
    models = graph.models(complete & graph.with_descendants(differing))
    for key in sorted(key for key in models if not graph[key].is_drafted):
        models.remove(key)
        notices.warn(
            f"The snapshot {graph[key].name} has a `target_schema`, so the environment reads production's. "
            "To have it built here, write `schema` in its place."
        )
    keys = models | selection.tests_due(complete, models)[0]
    return keys, Outcome(bool(complete), left_out=selection.left_out(selected))


def _prepare(
    publisher: Publisher,
    graph: Graph,
    models: list[Node],
    name: str,
    own: list[str],
    relations: Relations,
) -> None:
    """It writes nothing outside the environment, and takes none of production's locks."""
    if not models:
        return
    places = [node.hidden for node in models] + [models[0].live.moved(f"{_prefix(name)}staging")]
    schemas = {each.schema.lower(): each for each in places}
    others = {
        node.live.schema.lower()
        for node in graph.nodes.values()
        if node.relation and not node.is_test
    }
    others |= {key.partition(".")[0] for key in relations} - {*own}
    if taken := sorted(schemas.keys() & others):
        raise Refused(
            f"The schema {taken[0]} is in use, and is no environment's. Choose another name."
        )
    marker = f"_elt_env_{datetime.now(UTC):{TIME}}_{name}"
    for each in schemas.values():
        publisher.create_schema(each)
        publisher.execute(f"create table if not exists {each.beside(marker)} as select 1 as one")
    for node in models:
        if node.live.key in relations and (
            node.kind == "snapshot" or node.config.get("full_refresh") is False
        ):
            any_row = publisher.any_row(node.config)
            publisher.execute(
                f"create table {node.hidden} as select * from {node.live} as _elt_rows where {any_row}"
            )


def _is_mart(relation: str) -> bool:
    return not relation.startswith(f"{settings.schema_prefix()}staging.")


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
    columns: dict[str, Any] = {"added": [], "removed": [], "changed": [], "retyped": {}}
    name = relation.removeprefix(settings.schema_prefix())
    return {
        "name": name,
        "state": "removed",
        "key": [],
        "columns": columns,
        **counts,
        "sums": {},
        "examples": [],
        "downstream": {},
    }
