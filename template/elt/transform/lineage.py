"""Which raw tables each model and test reads, as dbt has parsed them."""

from dataclasses import dataclass, field
from typing import Any

from elt import warehouse
from elt.project import Project, settings
from elt.transform import graph, parsed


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
    draft_schema: str = ""


def read(project: Project) -> list[Node]:
    with parsed.opened(project, warehouse.connect()) as dbt:
        dbt.selected(None)
    return [of(node, dbt.graph) for node in dbt.graph.nodes.values() if node.kind != "source"]


def of(node: graph.Node, whole: graph.Graph) -> Node:
    read = [whole[key] for key in whole.with_ancestors([node.id])]
    raw = (
        each.live
        for each in read
        if each.kind == "source" and each.live.schema == settings.raw_schema()
    )
    keeps_its_rows = _keeps_its_rows(node)
    past_staging = [
        each
        for each in read
        if each is node or not any(key.startswith("source.") for key in each.parents)
    ]
    return Node(
        id=node.id,
        name=node.name,
        file=node.file,
        relation=node.live.key if node.is_model else "",
        tables=sorted(name.name.lower() for name in raw),
        snapshot=_snapshot(node) if node.kind == "snapshot" else {},
        key=node.key if "unique_key" in node.config else [],
        keeps_its_rows=keeps_its_rows,
        refers=node.refers,
        on_erase=str(node.config.get("meta", {}).get("on_erase", "")) if keeps_its_rows else "",
        is_made_anew=node.is_model and node.materialized in graph.MADE_ANEW,
        words=sorted({word for each in past_staging for word in each.words})
        if keeps_its_rows
        else [],
        makes_an_id=any(each.makes_an_id for each in past_staging),
        failures_in=node.live.key if node.kind == "test" else "",
        stores_failures=node.stores_failures,
        draft_schema=node.hidden.schema.lower() if node.is_drafted else "",
    )


def _keeps_its_rows(node: graph.Node) -> bool:
    """An incremental model on our macros equals its raw tables. Of any other we cannot know that."""
    if not (node.is_model and node.kind == "model"):
        return False
    if node.materialized in graph.MADE_ANEW:
        return node.materialized == "table" and node.reads_itself
    if node.config.get("full_refresh") is False:
        return True
    return node.config.get("meta", {}).get("on_erase") != "rebuild" and (
        node.reads_itself or not node.follows
    )


def _snapshot(node: graph.Node) -> dict[str, str]:
    own, never = (
        node.config.get("snapshot_meta_column_names", {}),
        node.config.get("dbt_valid_to_current"),
    )
    ended = own.get("dbt_valid_to") or "dbt_valid_to"
    return {
        "relation": f"{node.live.schema}.{node.live.name}".removeprefix(settings.schema_prefix()),
        "table": node.live.sql,
        "id": (own.get("dbt_scd_id") or "dbt_scd_id").lower(),
        "began": own.get("dbt_valid_from") or "dbt_valid_from",
        "ended": f"nullif({ended}, {never})" if never else ended,
    }


def plain(column: str) -> str:
    """The same for a raw column and for what staging makes of its name."""
    return "".join(filter(str.isalnum, column.lower().removesuffix("_value")))
