"""Completes a selection such as `source:orders+`, whose models may also read other things.

What they read and the warehouse lacks is built too. So are seeds and the models made of seeds
alone, which no DAG would build. So are the views that they read, with their tests: a view shows
another DAG's load at once, tested or not. What needs a raw table that was never loaded is left out.
"""

from collections.abc import Collection

from elt.project import settings
from elt.transform.graph import Graph, Node
from elt.warehouse.publishing import Relations


class Selection:
    def __init__(
        self, graph: Graph, relations: Relations, incomplete: Collection[str] = ()
    ) -> None:
        self.graph, self.relations = graph, relations
        sources = [node for node in graph.nodes.values() if node.kind == "source"]
        self._with_source = graph.with_descendants(node.id for node in sources)
        self._waiting: dict[str, set[str]] = {}  # by raw table
        for source in (node for node in sources if node.live.schema == settings.raw_schema()):
            is_absent = source.live.key not in relations
            readers = (
                key
                for key in graph.children[source.id]
                if source.live.name.lower() in incomplete
                or (is_absent and not graph[key].does_without_source)
            )
            self._waiting.setdefault(f"raw.{source.live.name}", set()).update(
                graph.with_descendants(readers)
            )

    def complete(self, selected: set[str]) -> set[str]:
        graph, waiting = self.graph, set[str]().union(*self._waiting.values())
        wanted = selected - waiting
        added = {
            key for key in graph.with_ancestors(wanted) - wanted if self._must_be_built(graph[key])
        }
        added |= self._read_live({key for key in wanted | added if not graph[key].is_test})
        tested = wanted | added
        tests = {
            t
            for key in added - wanted
            for t in graph.tests_of(key)
            if tested.issuperset(graph.parents[t])
        }
        return tested | (tests - waiting)

    def left_out(self, selected: set[str]) -> dict[str, list[str]]:
        """The models that wait for each raw table."""
        found = {
            table: sorted(self.graph.models(keys & selected))
            for table, keys in self._waiting.items()
        }
        return {
            table: [self.graph[key].name for key in keys] for table, keys in found.items() if keys
        }

    def tests_due(self, complete: set[str], built: set[str]) -> tuple[set[str], set[str]]:
        """Those that guard a model that is built, and those that guard none of the selected models.

        A test guards its models, and those that read its sources.
        """
        graph, models, due, unguarded = self.graph, self.graph.models(complete), set(), set()
        for key in (key for key in complete if graph[key].is_test):
            parents = set(graph.parents[key])
            guarded = models & (parents | graph.with_descendants(parents - graph.models(parents)))
            if guarded & built:
                due.add(key)
            elif not guarded:
                unguarded.add(key)
        return due, unguarded

    def _must_be_built(self, node: Node) -> bool:
        if node.is_model and node.live.key not in self.relations:
            return True
        return node.kind in ("seed", "model", "function") and node.id not in self._with_source

    def _read_live(self, keys: set[str]) -> set[str]:
        """The views and sources that these read, directly or through other views."""
        found: set[str] = set()
        while keys:
            parents = (self.graph[parent] for key in keys for parent in self.graph.parents[key])
            keys = {
                p.id
                for p in parents
                if p.kind == "source" or p.materialized in ("view", "ephemeral")
            } - found
            found |= keys
        return found
