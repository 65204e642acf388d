"""Run in a project: runs DAGs, then clears some tasks of the first and runs those again."""

import sys

from airflow.models.taskinstance import clear_task_instances
from airflow.sdk.definitions.dag import _run_task
from airflow.utils.session import create_session

from elt.airflow.internals import parse_dags
from elt.project import current_project

dags = [parse_dags(current_project().dags).dags[name] for name in sys.argv[1:]]
runs = [dag.test() for dag in dags]
for task_id in ("flaky", "after_flaky"):
    with create_session() as session:
        instance = runs[0].get_task_instance(task_id, session=session)
        clear_task_instances([instance], session, dag_run_state=False)
        instance.try_number += 1
    _run_task(ti=instance, task=dags[0].get_task(task_id))
