"""Airflow's cluster policy, registered in `pyproject.toml`. It sees every DAG at parse time.

Airflow imports this at its start, before the DAG folder is on Python's path. A bundle's project
cannot be found until then, so the rest of the package is imported late.
"""

import os
import sys
from typing import Any

from airflow.policies import hookimpl


@hookimpl
def dag_policy(dag: Any) -> None:
    if is_ours(dag):
        from elt.airflow import holds, internals

        if holds.is_held(dag.dag_id):
            internals.allow_only_manual_runs(dag)


@hookimpl
def task_policy(task: Any) -> None:
    if is_ours(task.dag):
        from elt.airflow.task_policy import apply

        apply(task)


@hookimpl
def pod_mutation_hook(pod: Any) -> None:
    """A task's pod gets no token for the cluster, unless its `pod_override` asks for one."""
    if os.environ.get("ELT_SETUP") == "stack" and pod.spec.automount_service_account_token is None:
        pod.spec.automount_service_account_token = False


def is_ours(dag: Any) -> bool:
    """On an Airflow that others share, their DAGs are left alone."""
    if os.environ.get("ELT_SETUP") in ("stack", "embedded"):
        return True
    if "elt.project.paths" not in sys.modules:  # no DAG file has used this package
        return False
    from elt.project import paths

    return paths.is_dag_file(dag.fileloc)
