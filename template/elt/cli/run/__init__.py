"""`elt run`: through the scheduler where one is running, and else in this process."""

import json
from argparse import Namespace
from collections.abc import Iterator
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from typing import Any

from elt import notices, transform
from elt.airflow import api_server, plans, pools
from elt.airflow.internals import parse_dags
from elt.airflow.metadata import metadata
from elt.airflow.progress import TICK, Request
from elt.cli.console import Console, loaded_airflow
from elt.cli.output import destination
from elt.deploy import embedded
from elt.errors import EltError, Refused
from elt.pipeline.extract import Source
from elt.pipeline.sync.plans import ONLY_SHARDS
from elt.project import Project, setup

FURTHEST_ZONE = timedelta(hours=14)  # ahead of UTC


def main(args: Namespace) -> None:
    with loaded_airflow("run") as console:
        dag = find_dag(args.project, args.dag)
        requests = _requests(dag, args)
        console.tell(destination())
        pools.apply()
        failed, is_dbt_owed = [], False
        for request, run_id, succeeded in _run_all(dag, requests, console):
            states = _report(dag, run_id, console)
            if not succeeded:
                failed.append(request.label)
            if request.defers_dbt:
                is_dbt_owed |= states.get("load") == "success"
            elif states.get("dbt_build") in ("success", "failed"):
                is_dbt_owed = False
        if is_dbt_owed:  # the last run did not get as far
            for select in _dbt_selections(dag):
                try:
                    console.say(str(transform.build(args.project, select)[0]))
                except EltError as error:
                    console.say(str(error))
                    failed.append("dbt")
    if failed:
        raise EltError(f"{', '.join(failed)} failed. Airflow's log: {console.log}")
    print(f"Done. Airflow's log: {console.log}")


def _run_all(dag: Any, requests: list[Request], console: Console) -> Iterator[Any]:
    if address := api_server.address_in_stack() if setup.in_stack() else embedded.api_address():
        from elt.cli.run.scheduled import Scheduler

        return Scheduler(address, dag, console).run_all(requests)
    from elt.airflow import run_here

    return run_here.run_all(dag, requests, console.say)


def find_dag(project: Project, dag_id: str) -> Any:
    """Most often it is in the file of its name, and the others need no parsing."""
    own = project.dags / f"{dag_id}.py"
    bag = parse_dags(project.dags, own) if own.is_file() else None
    bag = bag if bag and dag_id in bag.dags else parse_dags(project.dags)
    if dag_id in bag.dags:
        return bag.dags[dag_id]
    broken = "".join(f"\n{file} does not import:\n{why}" for file, why in bag.import_errors.items())
    known = ", ".join(sorted(bag.dags)) or "none; `elt new` writes one"
    raise Refused(f"There is no DAG {dag_id!r}. The DAGs are: {known}.{broken}")


def _requests(dag: Any, args: Namespace) -> list[Request]:
    from elt.airflow.schedules import IS_RANGE, timetable_of
    from elt.airflow.tasks import DEFER_DBT

    params = _params(dag, args.param) | ({notices.FULL: True} if args.full else {})
    if args.shard:
        if ONLY_SHARDS not in dag.params:
            raise Refused(f"{dag.dag_id} has no shards. Leave --shard out.")
        params[ONLY_SHARDS] = args.shard
    if not (args.first or args.last):
        return [Request(dag.dag_id, datetime.now(UTC), params)]
    planned = (
        each.coverage.period for each in map(plans.of, dag.tasks) if isinstance(each, Source)
    )
    period = next(planned, None) or timetable_of(dag).period
    chosen = period.between(args.first or args.last, args.last or args.first)
    # Airflow would run no task outside these dates, and call that a success.
    if dag.start_date and period.start(chosen[0]) < dag.start_date:
        raise Refused(f"{chosen[0]} is before the DAG's start_date. Move that date back.")
    if dag.end_date and period.start(chosen[-1]) > dag.end_date:
        raise Refused(f"{chosen[-1]} is after the DAG's end_date. Move that date on.")
    if chosen[-1] > period.containing(datetime.now(UTC) + FURTHEST_ZONE):
        raise Refused(f"{chosen[-1]} has not begun. Choose an earlier {period.name}.")
    if any(planned):
        label = f"{dag.dag_id} {period.as_ranges(chosen)}"
        logical_date = min(period.start(chosen[0]) + TICK, datetime.now(UTC))
        ends = {"from": chosen[0], "to": chosen[-1], IS_RANGE: True}
        conf = ends if len(chosen) > 1 else {"partition": chosen[0]}
        return [Request(label, logical_date, params | conf)]
    if period.start(chosen[-1]) > datetime.now(UTC):
        raise Refused(f"{chosen[-1]} has not begun in UTC. Choose an earlier {period.name}.")
    deferring = chosen[:-1] if _dbt_selections(dag) else []
    confs = {name: {"partition": name, DEFER_DBT: name in deferring} for name in chosen}
    return [
        Request(f"{dag.dag_id} {name}", period.start(name) + TICK, params | conf, name in deferring)
        for name, conf in confs.items()
    ]


def _function(task: Any) -> Any:
    return getattr(task, "python_callable", None)


def _role(task: Any) -> str | None:
    """`load` or `dbt_build` for those tasks of this package, whatever the DAG calls them."""
    function = _function(task)
    is_ours = getattr(function, "__module__", "").startswith("elt.")
    return function.__name__ if is_ours and function.__name__ in ("load", "dbt_build") else None


def _dbt_selections(dag: Any) -> list[str | None]:
    """What the DAG's dbt tasks select. None of them, unless one build at the end does as well."""
    selections = []
    for task in dag.tasks:
        if _role(task) == "dbt_build":
            if task.is_mapped or task.downstream_task_ids:
                return []
            select = next(iter([*task.op_args, *task.op_kwargs.values()]), None)
            if not isinstance(select, str | None) or "{" in (select or ""):
                return []  # it may differ from run to run
            selections.append(select)
    return selections


def _params(dag: Any, pairs: list[tuple[str, str]]) -> dict[str, Any]:
    params = {}
    for key, text in pairs:
        if key not in dag.params:
            known = ", ".join(dag.params) or "none"
            raise Refused(f"{dag.dag_id} has no param {key!r}. Its params are: {known}.")
        try:
            params[key] = json.loads(text)
        except ValueError:
            params[key] = text
        try:
            deepcopy(dag.params.get_param(key)).resolve(params[key])
        except ValueError as error:
            cause = str(error).splitlines()[0]
            raise Refused(f"--param {key}: {cause}. A value is JSON, or else text.") from None
    return params


def _report(dag: Any, run_id: str, console: Console) -> dict[str, str]:
    """Print rows loaded, schema changes, dbt's results and warnings. Returns a state for each role."""
    from elt.xcom import DatabaseXCom

    roles = {task.task_id: role for task in dag.tasks if (role := _role(task))}
    results = [
        r for r in metadata().xcom_rows(dag.dag_id, run_id, "return_value") if r.task_id in roles
    ]
    warnings = metadata().xcom_rows(dag.dag_id, run_id, notices.XCOM_KEY)
    states = metadata().task_states(dag.dag_id, run_id)
    for value in map(DatabaseXCom.deserialize_value, results):
        for result in value if isinstance(value, list) else [value]:
            console.say(str(result))
    texts = [text for row in warnings for text in DatabaseXCom.deserialize_value(row)]
    for text in dict.fromkeys(texts):
        console.say(f"warning: {text}")
    ran = [(roles[name], str(state)) for name, state in states if name in roles]
    return dict(sorted(ran, key=lambda pair: pair[1] == "success"))
