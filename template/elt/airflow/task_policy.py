"""What the cluster policy does to each task of this project."""

from typing import Any

from elt.airflow import pods, pools
from elt.project import settings, setup


def apply(task: Any) -> None:
    is_heavy = task.pool == "heavy" or isinstance(task.pool, pools.HeavyWithoutPool)
    if isinstance(task.pool, pools.HeavyWithoutPool):
        task.pool = pools.DEFAULT_POOL
    if (
        is_heavy
        and setup.in_stack()
        and settings.setting("executor", "core") == "KubernetesExecutor"
    ):
        pods.enlarge(task)
    if (task.is_mapped or task.get_closest_mapped_task_group()) and task.pool == pools.DEFAULT_POOL:
        task.pool = pools.pool("fanout")
    if not setup.in_other_airflow():  # which has pools of its own
        _check_pool(task)
    _keep_return_value_out_of_log(task)


def _check_pool(task: Any) -> None:
    """On a scheduler, either fault makes a task wait forever with no error."""
    from airflow.exceptions import AirflowClusterPolicyViolation

    declared = pools.declared()
    who = f"Task {task.dag_id}.{task.task_id}"
    if task.pool not in declared:
        if task.pool == pools.DEFAULT_POOL:
            return
        raise AirflowClusterPolicyViolation(
            f"{who} uses the unknown pool {task.pool!r}. Add it to config/pools.json, "
            'or name a kind of work, as in pool=pool("extract").'
        )
    slots = declared[task.pool]["slots"]
    if task.pool_slots > 1 and task.pool == "warehouse":
        slots = pools.wanted()[task.pool]["slots"]
    # A pool of 0 slots is paused on purpose, and one of -1 has no limit.
    if 0 < slots < task.pool_slots:
        raise AirflowClusterPolicyViolation(
            f"{who} asks for {task.pool_slots} pool_slots, but the pool {task.pool!r} has {slots}. "
            "Lower pool_slots, or raise the pool's slots in config/pools.json."
        )


def _keep_return_value_out_of_log(task: Any) -> None:
    from airflow.providers.standard.operators.python import PythonOperator

    if not task.is_mapped:
        if isinstance(task, PythonOperator):
            task.show_return_value_in_logs = False
    elif issubclass(task.operator_class, PythonOperator):
        task.partial_kwargs["show_return_value_in_logs"] = False
