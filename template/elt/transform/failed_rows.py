"""Keeps the rows for which a test has failed, since the drafts that they came from will go."""

from contextlib import suppress

from elt.errors import EltError
from elt.transform.graph import Graph, Node
from elt.transform.outcome import PASSED, Outcome, Result
from elt.warehouse.publishing import Name, Publisher, Relations

START = "failed_"  # of each table's name
MOST_ROWS = 1000


def store(
    publisher: Publisher,
    graph: Graph,
    results: dict[str, Result],
    outcome: Outcome,
    schema: str,
    relations: Relations,
) -> None:
    """Those of a test that has passed since are dropped."""
    like = next((node.live for node in graph.nodes.values() if node.is_model), None)
    tests = [graph[key] for key in results if key in graph.nodes and graph[key].kind == "test"]
    for test in tests if like else ():
        assert like
        table, result = like.moved(schema).beside(_name_for(test)), results[test.id]
        if table.key in relations and result.status in (*PASSED, "fail"):
            publisher.drop({table.key: relations[table.key]})
        if result.status != "fail":
            continue
        if test.stores_failures and test.config.get("store_failures_as") != "view":
            outcome.failed_rows[test.id] = test.hidden.key
        elif _has_stored(publisher, table, result.compiled_code or ""):
            outcome.failed_rows[test.id] = table.key


def _has_stored(publisher: Publisher, table: Name, query: str) -> bool:
    """A query with two columns of one name makes no table. The test has failed all the same."""
    with suppress(EltError):
        publisher.create_schema(table)
        publisher.execute(
            f"create table {table} as select * from ({query}\n) as failed limit {MOST_ROWS}"
        )
        return True
    return False


def _name_for(test: Node) -> str:
    name = (
        START
        + "".join(
            each if each.isascii() and each.isalnum() else "_" for each in test.live.name
        ).lower()
    )
    return name if len(name) < 60 else name[:27] + name[-32:]
