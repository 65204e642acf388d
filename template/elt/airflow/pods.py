"""Sizes the pod of a heavy task, under the KubernetesExecutor."""

import re
from typing import Any

from elt.errors import Refused
from elt.project import settings


def enlarge(task: Any) -> None:
    """A task that describes its own pod keeps it."""
    from kubernetes.client import models

    if {"pod_override", "pod_template_file"} & set(task.executor_config or {}):
        return
    # Asked for in full, or the node could lack the memory just when the task needs it.
    size = {
        "cpu": _quantity("heavy_pod_cpu", "m?"),
        "memory": _quantity("heavy_pod_memory", "[MG]i?"),
    }
    resources = models.V1ResourceRequirements(requests=size, limits=size)
    container = models.V1Container(name="base", resources=resources)
    pod = models.V1Pod(spec=models.V1PodSpec(containers=[container]))
    config = {**(task.executor_config or {}), "pod_override": pod}
    if task.is_mapped:
        task.partial_kwargs["executor_config"] = config
    else:
        task.executor_config = config


def _quantity(name: str, units: str) -> str:
    value, example = settings.setting(name), settings.DEFAULTS[name]
    if not re.fullmatch(rf"\d+(\.\d+)?{units}", value):
        raise Refused(f"[elt] {name} is {value!r}. Write it as Kubernetes does, such as {example}.")
    return value
