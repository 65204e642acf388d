"""`elt run`: through the scheduler where one is running, and else in this process."""

import json
from argparse import Namespace
from copy import deepcopy
from datetime import UTC, datetime
from typing import Any

from elt import embedded, pools, settings
from elt.cli.progress import TICK, Request
from elt.cli.session import Session, airflow_session, parse_dags
from elt.errors import EltError, Refused


def main(args: Namespace) -> None:
    with airflow_session("run") as session:
        dag = _find_dag(args.dag)
        requests = _requests(dag, args)
        pools.apply()
        if settings.in_stack() or embedded.has_scheduler():
            from elt.cli.run_scheduled import run_all
        else:
            from elt.cli.run_here import run_all
        failed = []
        for request, run_id, succeeded in run_all(dag, requests, session):
            _report(dag, run_id, session)
            if not succeeded:
                failed.append(request.label)
    if failed:
        raise EltError(f"{', '.join(failed)} failed. Airflow's log: {session.log}")
    print(f"Done. Airflow's log: {session.log}")


def _find_dag(dag_id: str) -> Any:
    bag = parse_dags()
    if dag_id in bag.dags:
        return bag.dags[dag_id]
    broken = "".join(f"\n{file} does not import:\n{why}" for file, why in bag.import_errors.items())
    known = ", ".join(sorted(bag.dags)) or "none; `elt new` writes one"
    raise Refused(f"There is no DAG {dag_id!r}. The DAGs are: {known}.{broken}")


def _requests(dag: Any, args: Namespace) -> list[Request]:
    from elt.runs import period_of_dag

    params = _params(dag, args.param)
    if not (args.first or args.last):
        return [Request(dag.dag_id, datetime.now(UTC), params)]
    period = period_of_dag(dag)
    chosen = period.between(args.first or args.last, args.last or args.first)
    # Airflow would run no task outside these dates, and call that a success.
    if dag.start_date and period.start(chosen[0]) < dag.start_date:
        raise Refused(f"{chosen[0]} is before the DAG's start_date. Move that date back.")
    if dag.end_date and period.start(chosen[-1]) > dag.end_date:
        raise Refused(f"{chosen[-1]} is after the DAG's end_date. Move that date on.")
    if period.start(chosen[-1]) > datetime.now(UTC):
        raise Refused(f"{chosen[-1]} has not begun. Choose an earlier {period.name}.")
    return [
        Request(f"{dag.dag_id} {name}", period.start(name) + TICK, {**params, "partition": name})
        for name in chosen
    ]


def _params(dag: Any, pairs: list[tuple[str, str]]) -> dict[str, Any]:
    from airflow.sdk.exceptions import ParamValidationError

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
        except ParamValidationError as error:
            cause = str(error).splitlines()[0]
            raise Refused(f"--param {key}: {cause}. A value is JSON, or else text.") from None
    return params


def _report(dag: Any, run_id: str, session: Session) -> None:
    """What this package's own tasks returned: rows loaded, schema changes and dbt's results."""
    from airflow.models.xcom import XComModel
    from airflow.utils.session import create_session
    from sqlalchemy import select

    from elt import tasks
    from elt.xcom import DatabaseXCom

    ours = [
        task.task_id
        for task in dag.tasks
        if getattr(task, "python_callable", None) in (tasks.load.function, tasks.dbt_build.function)
    ]
    with create_session() as db:
        rows = db.execute(
            select(XComModel.value)
            .filter_by(dag_id=dag.dag_id, run_id=run_id, key="return_value")
            .where(XComModel.task_id.in_(ours))
            .order_by(XComModel.timestamp)
        ).all()
    for value in map(DatabaseXCom.deserialize_value, rows):
        for result in value if isinstance(value, list) else [value]:
            session.say(str(result))
