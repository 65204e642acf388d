"""Builds models into an environment's schemas. All others are read where they are published.

It writes nothing else, takes none of production's locks, and leaves nothing that depends on production.
"""

from collections.abc import Callable
from typing import Any

import diff
from dbt.artifacts.resources import Hook
from dbt_common.exceptions import DbtRuntimeError
from drafts import move
from publisher import Publisher


class InEnvironment(Publisher):
    def prepare(self) -> None:
        self.draft_schema = self._schema_for("staging")
        self.live = {
            n.unique_id: self.adapter.Relation.create_from(self.task.config, n) for n in self.models
        }
        schemas = {self.draft_schema, *(self._schema_for(node.schema) for node in self.models)}
        others = {
            node.schema.lower()
            for node in (*self.manifest.nodes.values(), *self.manifest.sources.values())
        }
        others |= {schema for schema, _ in self.existing} - set(
            self.request["environment"]["schemas"]
        )
        if taken := sorted(schemas & others):
            raise DbtRuntimeError(
                f"The schema {taken[0]} is in use, and is no environment's. Choose another name."
            )
        marks = [self.relation(schema, self.request["environment"]["mark"]) for schema in schemas]
        self.create_schemas(marks)
        for mark in marks:
            self.commit(f"create table if not exists {mark} as select 1 as one")
        for node in self.nodes:
            if node.resource_type == "test":
                node.config.store_failures, node.config.store_failures_as = False, None
        for node in self.models:
            self._move(node)

    def publish(self) -> None:
        if self.request["environment"]["compares"]:
            marts = [n for n in self.models if n.schema != self.draft_schema]
            self.differences = [diff.of(self, node, self.live[node.unique_id]) for node in marts]

    def discard(self) -> None:
        """What has been built stays, to be looked at."""

    def rescue(self, query: str, table: Any) -> Callable[[], object]:
        self.commit(f"create table {table} as {query}")
        return lambda: None

    def store_failed_rows(self, passed: set[str]) -> None:
        super().store_failed_rows(set())

    def _schema_for(self, schema: str) -> str:
        return self.request["environment"]["prefix"] + schema.lower().removeprefix(
            self.request["prefix"]
        )

    def _move(self, node: Any) -> None:
        live, config = self.live[node.unique_id], node.config
        is_published = (node.schema.lower(), node.alias.lower()) in self.existing
        own = live.replace_path(schema=self._schema_for(node.schema))
        move(self.manifest, node, own, published_in=live.schema)
        # A hook that does not name its model may change anything.
        config.pre_hook, config.post_hook = (
            [hook for hook in hooks if "this" in hook.sql and "grant" not in hook.sql.lower()]
            for hooks in (config.pre_hook, config.post_hook)
        )
        config.grants = {}
        if config.materialized in ("materialized_view", "dynamic_table"):
            config.materialized = "table"
        if config.materialized == "view" and self.adapter.type() == "postgres":
            config.post_hook.append(Hook("{{ _unbind_view() }}"))
        if is_published and (node.resource_type == "snapshot" or config.full_refresh is False):
            self.commit(f"create table {own} as select * from {live} as _elt_rows")
