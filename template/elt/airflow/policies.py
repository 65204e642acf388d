"""Airflow's cluster policy, registered in `elt/pyproject.toml`. It sees every DAG at parse time."""

import os
from typing import Any

from airflow.policies import hookimpl

from elt.airflow import internals
from elt.project import current_project, paths


@hookimpl
def dag_policy(dag: Any) -> None:
    # A paused DAG runs nothing, so `elt run` unpauses it. Its schedule must not start then.
    if is_ours(dag) and paths.is_locked(f"{dag.dag_id}.hold"):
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
    has_only_ours = os.environ.get("ELT_SETUP") in ("stack", "embedded")
    return has_only_ours or current_project().has_dag_file(dag.fileloc)
