"""Prints what Airflow's models and its API answer to each question."""

import json
from datetime import UTC, datetime

import msgspec

from elt.airflow import internals
from elt.airflow.metadata.direct import DirectMetadata, _rows, _select
from elt.airflow.metadata.rest import Metadata

direct, rest, now = DirectMetadata(), Metadata(), datetime.now(UTC)
good, bad = (direct.last_runs(dag, 1)[0].run_id for dag in ("good", "bad"))
LOGIN = {"conn_type": "http", "host": "h", "password": "p", "extra": {"a": 1}}


def saved_pools(way):
    direct.save_pool("default_pool", 1, "", include_deferred=False)
    for name, slots in (("default_pool", 7), (own := type(way).__name__, 2), (own, 3)):
        way.save_pool(name, slots, "", include_deferred=False)
    return direct.pool_slots()["default_pool"], direct.pool_slots()[own]


def saved_connection(way):
    for host, description in (("first", "ours"), ("second", "ours"), ("third", "theirs")):
        way.save_connection(type(way).__name__, LOGIN | {"host": host}, description)
    return _rows(_select("Connection", "host", conn_id=type(way).__name__))


def known_settings(way):
    internals.is_tested = lambda: way is direct
    return sorted(each for each in internals.known_settings() if each[0] in ("core", "common.io"))


QUESTIONS = {
    "pools": lambda way: way.pool_slots(),
    "slots": lambda way: sorted(way.slots_in_use(["up_for_retry", "failed"]).items()),
    "dags": lambda way: way.dags(),
    "errors": lambda way: way.import_errors(),
    "run": lambda way: [way.run("bad", bad), way.run("bad", "none")],
    "runs": lambda way: sorted(way.runs(), key=lambda run: run.run_id),
    "last": lambda way: [*way.last_runs("good", 3), *way.last_runs("none", 3)],
    "retrying": lambda way: way.retrying_runs(),
    "states": lambda way: sorted(way.task_states("good", good)),
    "labels": lambda way: (
        way.tasks_in("success", "good", good) + way.tasks_in("failed", "bad", bad)
    ),
    "values": lambda way: way.xcom_rows("good", good, "return_value"),
    "keys": lambda way: sorted(way.xcom_keys("good", good)),
    "sizes": lambda way: way.xcom_sizes(),
    "old": lambda way: way.delete_old_xcom(now, ["good"], dry_run=True),
    "all": lambda way: sorted(
        json.dumps(value, sort_keys=True) for _, value, _ in way.task_values(["good", "bad"])
    ),
    "saved pools": saved_pools,
    "saved connection": saved_connection,
    "settings": known_settings,
}
answers = {name: [ask(direct), ask(rest)] for name, ask in QUESTIONS.items()}

rest.delete_old_xcom(now, ["good"], dry_run=False)
answers["only the active run's stay"] = [2, len(_rows(_select("XCom", "key", dag_id="good")))]
rest.delete_task_values([address for _, _, address in rest.task_values(["good"])])
answers["only the other DAG's stay"] = [
    ["bad"],
    [*{d for d, *_ in direct.task_values(["good", "bad"])}],
]
rest.migrate(), rest.delete_old_runs(now)
answers["runs are deleted"] = [True, len(direct.runs()) < len(answers["runs"][0])]
print(f"\n{msgspec.json.encode(answers, order='sorted').decode()}")
