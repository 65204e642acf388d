"""What a failure holds back."""

import random

import pytest

from elt.transform.decision import for_a_later_round, held_by
from elt.transform.graph import Graph, Node

SHOP = {
    "stg_products": "source.products",
    "stg_orders": "source.orders",
    "catalogue": "stg_products",
    "prices": "stg_products",
    "revenue": "stg_orders",
    "by_product": "catalogue revenue",
    "test.price": "catalogue",
}


def graph_of(reads, **configs):
    names = {*reads, *(parent for parents in reads.values() for parent in parents.split())}
    return Graph(
        {
            name: Node(
                name,
                name.rpartition(".")[0] or "model",
                name.rpartition(".")[2],
                "p",
                "",
                reads.get(name, "").split(),
                configs.get(name.rpartition(".")[2], {}),
            )
            for name in names
        }
    )


def held(reads, failure="test.price", unchanged=(), **configs):
    graph = graph_of(reads, **configs)
    built = reads.keys() - {*unchanged}
    changed = {
        key: [p for p in graph.parents[key] if p.startswith("source.")]
        for key in graph.models(built)
    }
    return {
        key: why
        for key, why in held_by(failure, graph, built, changed).items()
        if graph[key].is_model
    }


def test_its_readers_and_those_that_share_its_change_wait_and_no_others():
    assert held(SHOP) == {
        "catalogue": "fails the test",
        "by_product": "reads catalogue",
        "stg_products": "shares the change in products",
        "prices": "shares the change in products",
    }


def test_an_input_that_has_not_changed_ties_nothing():
    assert held(SHOP, unchanged=["stg_products"]).keys() == {"catalogue", "by_product"}


@pytest.mark.parametrize(
    ("severity", "reason"), [("error", "is tested together with catalogue"), ("warn", None)]
)
def test_a_test_joins_its_models_unless_it_only_warns(severity, reason):
    found = held(SHOP | {"test.joins": "revenue catalogue"}, joins={"severity": severity})
    assert found.get("revenue") == reason and "stg_orders" not in found


@pytest.mark.parametrize("seed", range(30))
def test_nothing_is_published_without_what_it_was_built_or_tested_with(seed):
    chance, reads = random.Random(seed), {}
    for n in range(14):
        reads[f"m{n}"] = " ".join(
            {chance.choice([f"source.s{n}", *reads]) for _ in range(chance.randint(1, 2))}
        )
    models = list(reads)
    reads |= {f"test.t{n}": " ".join(chance.sample(models, chance.randint(1, 2))) for n in range(5)}
    failure = chance.choice(list(reads))
    waiting = held(reads, failure).keys()
    assert failure in waiting or waiting >= {*reads[failure].split()}
    for name, parents in reads.items():
        if waiting & {*parents.split()}:
            assert waiting >= ({*parents.split()} if name.startswith("test.") else {name})


def test_a_model_that_looks_for_others_comes_after_them_with_what_is_tested_beside_it():
    graph = graph_of(SHOP | {"finder": "", "later": "finder", "test.both": "later prices"})
    graph["finder"].finds_by_name = True
    built = {key for key in graph.nodes if not key.startswith("source.")}
    assert for_a_later_round(graph, built) == {"finder", "later", "test.both", "prices"}
