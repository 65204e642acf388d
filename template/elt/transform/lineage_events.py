"""What a build did, for OpenLineage: a job for each model, and one for its tests."""

from collections.abc import Iterator

from elt.transform.graph import Graph, Node
from elt.transform.outcome import FAILED, PASSED, Outcome
from elt.warehouse import lineage_events
from elt.warehouse.contract import Warehouse
from elt.warehouse.lineage_events import Job, dataset, facet


def report(target: Warehouse, graph: Graph, outcome: Outcome) -> None:
    lineage_events.send(_jobs(target, graph, outcome))


def _jobs(target: Warehouse, graph: Graph, outcome: Outcome) -> Iterator[Job]:
    kinds, results = target.relation_kinds(), outcome.results

    def columns(node: Node) -> dict[str, str]:
        if node.live.key not in kinds:
            return {}
        names, types = (
            each(kinds[node.live.key][1]) for each in (target.column_names, target.column_types)
        )
        return dict(zip(names, types or [""] * len(names), strict=True))

    tested = {
        p
        for key in results.keys() & graph.nodes.keys()
        if graph[key].is_test
        for p in graph.parents[key]
    }
    for node in graph.in_order({*results, *tested}):
        if node.is_model and node.id in results:
            read = [graph[key] for key in sorted(graph.read_by(node.id))]
            inputs = [
                dataset(each.live.key) for each in read if each.is_model or each.kind == "source"
            ]
            yield Job(
                node.name,
                inputs,
                [dataset(node.live.key, columns(node))],
                node.id not in outcome.published,
            )
        ran = [
            key
            for key in graph.tests_of(node.id)
            if key in results and results[key].status in (*PASSED, *FAILED)
        ]
        if ran and node.relation:
            assertions = [
                {"assertion": graph[key].name, "success": results[key].status == "pass"}
                for key in ran
            ]
            checked = dataset(node.live.key) | {
                "inputFacets": facet("dataQualityAssertions", assertions=assertions)
            }
            yield Job(
                f"{node.name}.test",
                [checked],
                [],
                any(results[key].status in FAILED for key in ran),
            )
