"""Reads dbt's `manifest.json`."""

import re
from collections.abc import Mapping
from typing import Any

from elt.errors import Refused
from elt.migrations import logic as logic_in_0_3
from elt.transform import hooks, reading
from elt.transform.graph import Graph, Node
from elt.transform.logic import Logic
from elt.transform.macros import JINJA, Macros, variables_in
from elt.transform.project_files import ProjectFiles
from elt.transform.workspace import Place
from elt.warehouse.publishing import Name

SECTIONS = ("nodes", "sources", "unit_tests", "functions")
CREATES = re.compile(r"(?i)\bcreate\s[\w\s]{0,30}\b(table|view)\b|create_(table|view)")
LISTS_RELATIONS = re.compile(r"get_(relations|tables)_by_\w+|list_relations\w*")
LOOKS_UP = re.compile(r"\b(get_relation|Relation\.create)\s*\(")
OWN_SCHEMA, OWN_NAME = (
    re.compile(rf"\b(this|model)\.({part})\b") for part in ("schema", "identifier|name|table|alias")
)


def read(manifest: Mapping[str, Any], files: ProjectFiles, place: Place) -> dict[str, Node]:
    given = {
        key: each
        for section in SECTIONS
        for key, each in (manifest.get(section) or {}).items()
        if not key.startswith(("operation.", "analysis."))
    }
    graph = Graph({key: _node(key, each, place) for key, each in given.items()})
    _check_places(graph, place)
    macros = Macros(manifest)
    (logic := Logic(given, macros, files)).fill_in(graph)
    models = {node.live.key for node in graph.nodes.values() if node.is_drafted}
    for node in graph.nodes.values():
        if node.kind in ("model", "snapshot", "test"):
            _read_jinja(node, given[node.id], macros, files.settings["name"])
            node.is_volatile |= any(map(reading.IN_JINJA.search, logic.texts(node.id, False)))
        if node.is_model:
            _read_hooks(node, models, macros)
        if node.deletes_replaced_loads:
            node.logic_in_0_3 = logic_in_0_3.digest(
                node.id, manifest, files.variables(node.package)
            )
    return dict(graph.nodes)


def _node(key: str, given: Mapping[str, Any], place: Place) -> Node:
    config = {name: v for name, v in (given.get("config") or {}).items() if v not in (None, [], {})}
    parents = list(dict.fromkeys((given.get("depends_on") or {}).get("nodes") or ()))
    node = Node(
        key,
        key.partition(".")[0],
        given["name"],
        given["package_name"],
        given["original_file_path"],
        parents,
        config,
    )
    if node.is_model or node.kind in ("source", "test"):
        name = given.get("identifier") if node.kind == "source" else given.get("alias")
        node.relation = node.built_as = Name(
            given.get("database") or "",
            given["schema"],
            name or node.name,
            given.get("relation_name") or "",
        )
    if node.is_model:
        node.relation = node.hidden.moved(place.published_schema(node.hidden.schema, config))
        node.comments = _comments(given, config.get("persist_docs"))
        own = config.get("unique_key") or given.get("primary_key") or []
        node.key = [name.strip() for name in (own.split(",") if isinstance(own, str) else own)]
    if (test := given.get("test_metadata")) and test["name"] in (
        "relationships",
        "relationships_in_shard",
    ):
        node.refers = [
            given.get("attached_node"),
            given.get("column_name"),
            parents,
            test["kwargs"].get("field"),
        ]
    return node


def _comments(given: Mapping[str, Any], asked: Mapping[str, bool] | None) -> dict[str, str]:
    """Descriptions reach the warehouse, unless `persist_docs` says otherwise."""
    columns = (given.get("columns") or {}).values() if not asked or asked.get("columns") else ()
    said = {column["name"].lower(): column.get("description") for column in columns}
    said[""] = given.get("description") if not asked or asked.get("relation") else None
    return {column: text for column, text in said.items() if text}


def _read_jinja(node: Node, given: Mapping[str, Any], macros: Macros, project: str) -> None:
    code = given.get("raw_code") or ""
    node.is_volatile = bool(node.config.get("meta", {}).get("always_build"))
    node.is_volatile |= node.config.get("incremental_strategy") == "microbatch"
    if node.kind == "test" and given.get("test_metadata"):
        return
    node.words = sorted({*re.findall(r"\w+", code.lower())}) if node.kind == "model" else []
    node.makes_an_id = bool(re.search(r"""(?i)\bas\s+["`]?id\b""", code))
    if given.get("language") == "python":
        node.is_volatile, node.reads_itself = True, "this" in node.words
        return
    before = " ".join([code, *hooks.of(node.config, ["pre"])])
    called = [macro for macro in macros.called_by(before) if not macro.is_ours]
    names = variables_in(before).union(*(variables_in(macro.text) for macro in called))
    node.reads_itself = "this" in names
    node.looks_itself_up = node.reads_itself and any(
        re.fullmatch(r"(load|get)_\w*relation", name) for name in names
    )
    node.follows = next((name for name in ("changed_keys", "new_loads") if name in names), "")
    node.does_without_source = "select_or_null" in names

    own = " ".join([code, *(macro.text for macro in called if macro.package == project)])
    blocks = [b for b in JINJA.findall(own) if LISTS_RELATIONS.search(b) or LOOKS_UP.search(b)]
    of_others = [b for b in blocks if not OWN_NAME.search(b) and "source(" not in b]
    node.finds_by_name = bool(of_others) or "information_schema" in node.words
    node.finds_by_name |= any(map(LISTS_RELATIONS.fullmatch, names))
    node.is_volatile |= node.finds_by_name
    if node.is_drafted and any(map(OWN_SCHEMA.search, of_others)):
        node.refusal = (
            f"{node.name} looks for other tables in `this.schema`, which has only drafts while it is built. "
            f"Name the schema, {node.live.schema}, or read them with ref()."
        )


def _read_hooks(node: Node, models: set[str], macros: Macros) -> None:
    every, own = hooks.of(node.config), " ".join(hooks.own(node))
    node.deletes_replaced_loads = any("delete_replaced_loads" in hook for hook in every)
    node.has_grants = "grants" in node.config or any("grant" in hook.lower() for hook in every)
    node.has_own_hooks = bool(own)
    node.is_volatile |= node.has_own_hooks
    node.may_create = any(
        CREATES.search(text)
        for text in (own, *(m.text for m in macros.called_by(own) if not m.is_ours))
    )
    if written := models & hooks.written_by_name(node):
        node.refusal = (
            f"A hook of {node.name} writes to {min(written)} by name, which would change what is published "
            "before any test. Write {{ this }} or ref() in its place."
        )


def _check_places(graph: Graph, place: Place) -> None:
    """Refuses what would read or replace the tables of whoever has no prefix, such as production."""
    written = "{{ env_var('ELT_SCHEMA_PREFIX', '') }}"
    for node in graph.nodes.values():
        if place.prefix and node.kind == "source" and node.live.schema == "raw":
            raise Refused(
                f"With a schema prefix, the source {node.id.split('.')[2]} would still read the shared `raw`. "
                f'Write its schema as "{written}raw".'
            )
        if node.is_model and not node.live.schema.lower().startswith(place.prefix):
            raise Refused(
                f"With a schema prefix, {node.name} would still be built in the shared `{node.live.schema}`. "
                f"Put {written} before the name in generate_schema_name.sql, or in its target_schema."
            )
        if node.is_model and not (node.is_drafted or place.builds_in_place(node)):
            raise Refused(
                f"dbt would build {node.name} straight into {node.live.key}, where readers would see it untested. "
                "Nothing was built. Name its schema with `schema` in its config, or in generate_schema_name."
            )
