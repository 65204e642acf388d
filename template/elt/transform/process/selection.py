"""Completes a selection such as `source:orders+`, whose models may also read other things.

What they read and the warehouse lacks is built too. So are seeds and the models made of seeds
alone, which no DAG would build. So are the views that they read, with their tests: a view shows
another DAG's load at once, tested or not. What needs a raw table that was never loaded is left out.
"""

from functools import cache
from typing import Any

RELATIONS = ("model", "seed", "snapshot")


class Graph:
    def __init__(self, manifest: Any, request: Any) -> None:
        self.raw_schema, self.incomplete = f"{request['prefix']}raw", set(request["incomplete"])
        manifest.build_parent_and_child_maps()
        self.parents, self.children = manifest.parent_map, manifest.child_map
        self.sources, self.nodes = manifest.sources, {**manifest.nodes, **manifest.unit_tests}
        self.existing = {(schema, name) for schema, name in request["relations"]}
        self.ancestors = cache(self._ancestors)

    def complete(self, selected: set[str]) -> set[str]:
        wanted = {key for key in selected if not self._waits_for(key)}
        read = {key for each in wanted for key in self.ancestors(each)} - wanted
        added = set(filter(self._must_be_built, read))
        added |= self._read_live({key for key in wanted | added if self._is(key, *RELATIONS)})
        tested = wanted | added
        tests = {
            test
            for key in added - wanted
            for test in self.children[key]
            if self._is(test, "test", "unit_test") and tested.issuperset(self.parents[test])
        }
        return tested | tests

    def left_out(self, selected: set[str]) -> dict[str, list[str]]:
        """The models that wait for each raw table."""
        found: dict[str, list[str]] = {}
        for key in sorted(selected):
            for table in self._waits_for(key) if self._is(key, *RELATIONS) else ():
                found.setdefault(table, []).append(self.nodes[key].name)
        return found

    def _ancestors(self, key: str) -> set[str]:
        parents = self.parents.get(key, ())
        return {*parents, *(each for parent in parents for each in self.ancestors(parent))}

    def _is(self, key: str, *kinds: str) -> bool:
        return key in self.nodes and self.nodes[key].resource_type in kinds

    def _is_absent(self, key: str) -> bool:
        if not self._is(key, *RELATIONS) or self.nodes[key].is_ephemeral_model:
            return False
        return (self.nodes[key].schema.lower(), self.nodes[key].alias.lower()) not in self.existing

    def _must_be_built(self, key: str) -> bool:
        has_no_source = not self.ancestors(key) & self.sources.keys()
        return self._is_absent(key) or (self._is(key, "seed", "model") and has_no_source)

    def _waits_for(self, key: str) -> set[str]:
        """The raw tables that a node needs, and that were never loaded or are incomplete."""
        readers = (each for each in {key, *self.ancestors(key)} if each in self.nodes)
        return {
            f"raw.{source.identifier}"
            for reader in readers
            for source in map(self.sources.get, self.parents.get(reader, ()))
            if source and source.schema == self.raw_schema
            if source.identifier.lower() in self.incomplete or self._lacks(reader, source)
        }

    def _lacks(self, reader: str, source: Any) -> bool:
        does_without = any(
            m.endswith(".select_or_null") for m in self.nodes[reader].depends_on.macros
        )
        return not does_without and (source.schema, source.identifier.lower()) not in self.existing

    def _read_live(self, keys: set[str]) -> set[str]:
        """The views and sources that these read, directly or through other views."""
        found: set[str] = set()
        while keys:
            parents = {parent for key in keys for parent in self.parents.get(key, ())} - found
            keys = set(filter(self._is_live, parents))
            found |= keys
        return found

    def _is_live(self, key: str) -> bool:
        kind = self.nodes[key].config.materialized if self._is(key, "model") else ""
        return key in self.sources or kind in ("view", "ephemeral")
