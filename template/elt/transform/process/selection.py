"""Completes a selection such as `source:orders+`, whose models may also read other things.

What they read and the warehouse lacks is built too. So are seeds and the models made of seeds
alone, which no DAG would build. So are the views that they read, with their tests: a view shows
another DAG's load at once, tested or not. What needs a raw table that was never loaded is left out.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

RELATIONS = ("model", "seed", "snapshot")


@dataclass
class Selection:
    added: list[str]  # as arguments of dbt's --select
    excluded: list[str]
    left_out: dict[str, list[str]]  # the models that wait for each raw table


class Graph:
    def __init__(
        self, manifest: Any, existing: set[tuple[str, str]], raw_schema: str, incomplete: set[str]
    ) -> None:
        self.raw_schema, self.incomplete = raw_schema, incomplete
        manifest.build_parent_and_child_maps()
        self.parents, self.children = manifest.parent_map, manifest.child_map
        self.sources, self.existing = manifest.sources, existing
        self.nodes = {**manifest.nodes, **manifest.unit_tests}
        self.ancestors = cache(self._ancestors)

    def complete(self, selected: set[str]) -> Selection:
        waits_for = {key: tables for key in self.nodes if (tables := self._waits_for(key))}
        wanted = (selected & self.nodes.keys()) - waits_for.keys()
        read = {key for each in wanted for key in self.ancestors(each)} - wanted
        added = set(filter(self._must_be_built, read))
        built = {key for key in wanted | added if self._is(key, *RELATIONS)}
        added |= self._read_live(built) - wanted
        tested = wanted | added
        # dbt picks a test if it reads any one of the selected models.
        untestable = {
            test
            for key in added
            for test in self.children[key]
            if self._is(test, "test") and test not in wanted
            if any(parent not in tested for parent in self.parents[test])
        }
        left_out: dict[str, list[str]] = {}
        for key in sorted(selected & waits_for.keys()):
            for table in waits_for[key] if self._is(key, *RELATIONS) else ():
                left_out.setdefault(table, []).append(self.nodes[key].name)
        excluded = waits_for.keys() | untestable
        return Selection(self._arguments(added), self._arguments(excluded), left_out)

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

    def _arguments(self, keys: Collection[str]) -> list[str]:
        """A name alone would also select a folder of that name. `?` stands for a space or a comma."""
        sources = [self.sources[key] for key in sorted(keys) if key in self.sources]
        nodes = [self.nodes[key] for key in sorted(keys) if key in self.nodes]
        texts = [(".".join(node.fqn), Path(node.original_file_path).name) for node in nodes]
        wildcards = str.maketrans(" ,", "??")
        return [f"source:{s.package_name}.{s.source_name}.{s.name}" for s in sources] + [
            f"fqn:{fqn.translate(wildcards)},file:{file.translate(wildcards)}"
            for fqn, file in texts
        ]
