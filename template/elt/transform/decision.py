"""Which drafts wait for a failure, and which for another round. These functions touch nothing."""

import re
from collections.abc import Collection, Mapping

from elt.transform.graph import Graph

QUALIFIED = re.compile(r"(?=\b(\w+\.\w+))")


def held_by(
    failure: str, graph: Graph, unpublished: Collection[str], changed: Mapping[str, Collection[str]]
) -> dict[str, str]:
    """The nodes that are tied to a failed model or test, each with the reason.

    `changed` has each model that differs from what is published, with the sources that have changed for it.
    """
    held: dict[str, str] = {}

    def hold(key: str, reason: str, of_readers: str = "") -> None:
        """A table that is not built again is as its readers have always had it."""
        if key in held or (graph[key].is_model and key not in unpublished):
            return
        for reader in graph.with_descendants([key]) - {key}:
            held.setdefault(reader, of_readers or f"reads {graph[key].name}")
        held[key] = reason

    is_test = graph[failure].is_test
    origins = sorted(graph.parents[failure]) if is_test else [failure]
    for key in origins:
        hold(key, "fails the test" if is_test else "has failed")
    upstream = changed.keys() & graph.with_ancestors(origins)
    for key in sorted(upstream.union(*map(changed.__getitem__, upstream))):
        hold(key, *[f"shares the change in {graph[key].name}"] * 2)

    # A test has seen its models as drafts, so one of them may not be published without the others.
    joins = [
        key
        for key in unpublished
        if graph[key].is_test and not graph[key].only_warns and graph.parents[key][1:]
    ]
    while joined := [test for test in joins if test in held]:
        joins = [test for test in joins if test not in held]
        for test in sorted(joined):
            tested = graph.read_by(test)
            waiting = graph[min(tested & held.keys())].name
            for key in sorted(graph.models(tested)):
                hold(key, f"is tested together with {waiting}")
    return {key: reason for key, reason in held.items() if key in unpublished}


def for_a_later_round(graph: Graph, remaining: set[str]) -> set[str]:
    """A model that looks for others by name finds only what is published, so all else goes before it."""
    depth: dict[str, int] = {}
    for node in graph.in_order(graph.with_ancestors(remaining)):
        above = max((depth[key] for key in graph.parents[node.id]), default=0)
        depth[node.id] = above + (node.finds_by_name and node.id in remaining)
    first = min(
        (depth[key] for key in remaining if not graph[key].is_test), default=max(depth.values())
    )
    return _with_their_tests(graph, {key for key in remaining if depth[key] > first}, remaining)


def read_too_early(graph: Graph, built: set[str], compiled: Mapping[str, str]) -> set[str]:
    """Those that spell out the name of a model which was a draft beside them, and so have read its older rows."""
    drafted = {graph[key].live.key: key for key in built if graph[key].is_drafted}
    early = set()
    for key in built & compiled.keys():
        text = re.sub(r"--[^\n]*|[\"`]", "", compiled[key].lower())
        if named := {drafted[name] for name in QUALIFIED.findall(text) if name in drafted}:
            early |= {key} if named - graph.with_descendants([key]) else set()
    later = _with_their_tests(graph, graph.with_descendants(early) & built, built)
    return later if graph.models(built - later) else set()


def _with_their_tests(graph: Graph, later: set[str], among: set[str]) -> set[str]:
    """A model waits for a test that waits, unless another of those that wait reads it."""
    needed = graph.with_ancestors(key for key in later if not graph[key].is_test)
    while True:
        tests = (key for key in later if graph[key].is_test and not graph[key].only_warns)
        joined = {key for test in tests for key in graph.parents[test]} & among - needed - later
        grown = later | (graph.with_descendants(joined) & among)
        if not joined or not graph.models(among - grown):
            return later
        later = grown
