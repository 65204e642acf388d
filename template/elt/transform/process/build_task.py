"""Hooks into `dbt build`: it chooses what must be built, and hands each step to a publisher."""

import re
from functools import partial
from importlib import import_module
from typing import Any

from changes import Changes, relation_of
from dbt.task import build
from dbt.task.run import MicrobatchBatchRunner
from dbt_common.exceptions import DbtRuntimeError
from drafts import MADE_ANEW, NAMES_ITSELF
from publisher import PASSED, NotPublished
from selection import Graph

# By dbt's name for a warehouse: the module and the class that publish there.
PUBLISHERS = {
    "duckdb": ("on_duckdb", "OnDuckDB"),
    "postgres": ("on_postgres", "OnPostgres"),
    "bigquery": ("on_clouds", "OnBigQuery"),
    "snowflake": ("on_clouds", "OnSnowflake"),
    "redshift": ("on_clouds", "OnRedshift"),
}
IN_ENVIRONMENT = ("in_environment", "InEnvironment")


class Build(build.BuildTask):
    request: Any
    outcome: dict[str, Any]
    manifest: Any
    chosen: set[Any] | None = None

    def get_node_selector(self, no_unit_tests: bool = False) -> Any:
        selector: Any = super().get_node_selector(no_unit_tests)
        if self.chosen is None:
            self.chosen = self._choose(selector.get_selected(self.get_selection_spec(), False))
        selector.get_selected = lambda *_, **__: selector.filter_selection(self.chosen)
        return selector

    def before_run(self, adapter: Any, selected_uids: Any) -> Any:
        where = IN_ENVIRONMENT if self.request["environment"] else PUBLISHERS[adapter.type()]
        kind = getattr(import_module(where[0]), where[1])
        self.publisher = publisher = kind(self, adapter, selected_uids, self.changes)
        self.outcome["models"] = {n.unique_id: relation_of(n) for n in publisher.models}
        for node in publisher.models:
            has_columns = any(column.description for column in node.columns.values())
            if not node.config.persist_docs and (node.description or has_columns):
                node.config.persist_docs = {"relation": True, "columns": has_columns}
        stored = (
            n for n in publisher.nodes if n.resource_type == "test" and n.should_store_failures
        )
        self.outcome["stored_failures"] = (
            [] if self.request["environment"] else list(map(relation_of, stored))
        )
        for node in filter(self.changes.has_new_logic, self.outcome["models"]):
            self.manifest.flat_graph["nodes"][node]["has_new_logic"] = True
        with adapter.connection_named("master"):
            publisher.prepare()
            publisher.settle()
        return super().before_run(adapter, selected_uids)

    def safe_run_hooks(self, *given: Any) -> Any:
        """The project's hooks are written for production."""
        return "success" if self.request["environment"] else super().safe_run_hooks(*given)

    def call_runner(self, runner: Any) -> Any:
        if not isinstance(runner, MicrobatchBatchRunner):  # it runs within its model
            run = runner.safe_run
            runner.safe_run = lambda manifest: self.publisher.run(runner, partial(run, manifest))
        return super().call_runner(runner)

    def after_run(self, adapter: Any, results: Any) -> None:
        """Before the `on-run-end` hooks, which expect the models in their places."""
        publisher, results_so_far = self.publisher, list[Any](self.node_results)
        passed = {each.node.unique_id for each in results_so_far if each.status in PASSED}
        with adapter.connection_named("master"):
            try:
                if len(passed) == len(results_so_far):
                    publisher.publish()
                    self.outcome["is_published"] = True
            except NotPublished as error:
                self.outcome.update(error=str(error), is_final=error.is_final)
            finally:
                publisher.discard()
            publisher.store_failed_rows(passed)
        self.outcome.update(failed_rows=publisher.failed_rows, differences=publisher.differences)
        if self.changes.fleeting:
            self.outcome.pop("reads", None)
        super().after_run(adapter, results)

    def _choose(self, selected: set[str]) -> set[str]:
        request, nodes = self.request, self.manifest.nodes
        if fault := request["prefix"] and _outside_the_prefix(self.manifest, request["prefix"]):
            raise DbtRuntimeError(fault)
        graph, self.changes = Graph(self.manifest, request), Changes(self, request)
        if request["only_describes"]:
            everything = {**nodes, **self.manifest.unit_tests}
            self.outcome["lineage"] = [self._lineage(node, graph) for node in everything.values()]
            return set()
        if not request["with_snapshots"]:
            selected = {key for key in selected if not key.startswith("snapshot.")}
        selected -= {*request["left_alone"]}
        self.outcome["left_out"] = graph.left_out(selected)
        if request["environment"]:
            selected = selected.union(*map(graph.ancestors, selected))
        complete, changes = graph.complete(selected), self.changes
        models, read = (
            set(filter(changes.is_model, complete)),
            complete.union(*map(graph.ancestors, complete)),
        )
        self.outcome["has_match"] = bool(complete)
        self.outcome["known"] = {
            key: relation_of(nodes[key]) for key in filter(changes.is_model, nodes)
        }
        if request["environment"]:
            differing = set(filter(changes.differs, filter(changes.is_model, read)))
            stale = {key for key in models if differing & {key, *graph.ancestors(key)}}
        else:
            stale = changes.stale_among(complete)
            self._describe(models, read, graph)

        def is_due(key: str) -> bool:
            """Of a test: with its model, or with a model that reads its source."""
            tested = graph.parents.get(key, ())
            readers = {
                r
                for p in tested
                if not changes.is_model(p)
                for r in models
                if p in graph.ancestors(r)
            }
            guarded = (models & {*tested}) | readers
            return bool(guarded & stale) or not (guarded or request["environment"])

        tests = {key for key in complete if key.startswith(("test.", "unit_test."))}
        functions = {key for key in complete if key.startswith("function.")}
        return stale | set(filter(is_due, tests)) | (set() if request["environment"] else functions)

    def _lineage(self, node: Any, graph: Graph) -> dict[str, Any]:
        sources = [s for s in map(self.manifest.sources.get, graph.ancestors(node.unique_id)) if s]
        is_model, test = self.changes.is_model(node.unique_id), getattr(node, "test_metadata", None)
        key, is_test = node.config.get("unique_key") or [], node.resource_type == "test"
        keeps_its_rows = is_model and node.resource_type == "model" and self._keeps_its_rows(node)
        models = (self.manifest.nodes.get(k) for k in graph.ancestors(node.unique_id))
        past_staging = [node, *(m for m in models if m and not m.sources)] if keeps_its_rows else []
        return {
            "id": node.unique_id,
            "name": node.name,
            "file": node.original_file_path,
            "relation": relation_of(node) if is_model else "",
            "tables": sorted(s.identifier.lower() for s in sources if s.schema == graph.raw_schema),
            "snapshot": _snapshot(node, self.request["prefix"])
            if node.resource_type == "snapshot"
            else {},
            "key": [key] if isinstance(key, str) else key,
            "keeps_its_rows": keeps_its_rows,
            "on_erase": str(node.config.meta.get("on_erase", "")) if keeps_its_rows else "",
            "is_made_anew": is_model and node.config.materialized in MADE_ANEW,
            "words": sorted(
                {w for m in past_staging for w in re.findall(r"\w+", m.raw_code.lower())}
            ),
            "failures_in": relation_of(node) if is_test else "",
            "stores_failures": is_test and bool(node.should_store_failures),
            "refers": [
                node.attached_node,
                node.column_name,
                node.depends_on_nodes,
                test.kwargs.get("field"),
            ]
            if test and test.name == "relationships"
            else [],
        }

    def _keeps_its_rows(self, node: Any) -> bool:
        """An incremental model on our macros equals its raw tables. Of any other we cannot know that."""
        config, own = node.config, self.changes.texts(node.unique_id, ours=False)
        in_hooks = sum(
            len(NAMES_ITSELF.findall(hook.sql)) for hook in config.post_hook if hook.sql in own[0]
        )
        reads_itself = len(NAMES_ITSELF.findall(own[0])) > in_hooks
        if config.materialized in MADE_ANEW:
            return config.materialized == "table" and reads_itself
        if config.full_refresh is not False and config.meta.get("on_erase") == "rebuild":
            return False
        follows_loads = re.search(r"\b(new_loads|changed_keys)\s*\(", " ".join(own))
        in_macros = any(map(NAMES_ITSELF.search, own[1:]))
        return config.full_refresh is False or reads_itself or in_macros or not follows_loads

    def _describe(self, models: set[str], read: set[str], graph: Graph) -> None:
        nodes, sources, changes = self.manifest.nodes, self.manifest.sources, self.changes
        self.outcome["selected"] = sorted(relation_of(nodes[key]) for key in models)
        self.outcome["snapshots"] = {
            nodes[key].name: self._lineage(nodes[key], graph)
            for key in models
            if key.startswith("snapshot.")
        }
        tables = [changes.table_of(sources[key]) for key in read & sources.keys()]
        if all(tables):
            relations = [relation_of(nodes[key]) for key in filter(changes.is_model, read)]
            self.outcome["reads"] = {
                "tables": sorted(map(str, tables)),
                "relations": sorted(relations),
            }


def install(request: Any, outcome: dict[str, Any]) -> None:
    """The next `dbt build` does as `request` says, and tells in `outcome` how that went."""
    Build.request, Build.outcome = request, outcome
    build.BuildTask = Build  # type: ignore[misc]


def _snapshot(node: Any, prefix: str) -> dict[str, str]:
    own, never = node.config.snapshot_meta_column_names, node.config.dbt_valid_to_current
    ended = own.dbt_valid_to or "dbt_valid_to"
    return {
        "relation": f"{node.schema}.{node.alias}".removeprefix(prefix),
        "table": node.relation_name,
        "id": (own.dbt_scd_id or "dbt_scd_id").lower(),
        "began": own.dbt_valid_from or "dbt_valid_from",
        "ended": f"nullif({ended}, {never})" if never else ended,
    }


def _outside_the_prefix(manifest: Any, prefix: str) -> str:
    """What would read or replace the tables of whoever has no prefix, such as production."""
    written = "{{ env_var('ELT_SCHEMA_PREFIX', '') }}"
    for source in manifest.sources.values():
        if source.schema == "raw":
            return (
                f"With a schema prefix, the source {source.name} would still read the shared `raw`. "
                f'Write its schema as "{written}raw".'
            )
    for node in manifest.nodes.values():
        if node.is_refable and not node.schema.lower().startswith(prefix):
            return (
                f"With a schema prefix, {node.name} would still be built in the shared `{node.schema}`. "
                f"Put {written} before the name in generate_schema_name.sql, or in its target_schema."
            )
    return ""
