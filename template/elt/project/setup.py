"""Which set-up this process is in: the embedded one, the stack, or someone else's Airflow."""

import os

from elt import notices
from elt.airflow import internals
from elt.project import current_project


def in_stack() -> bool:
    """True in the containers that `elt up` starts."""
    return os.environ.get("ELT_SETUP") == "stack"


def in_other_airflow() -> bool:
    """True under an Airflow that `elt` did not set up, such as a managed one."""
    if setup := os.environ.get("ELT_SETUP"):
        return setup not in ("stack", "embedded")
    return (
        current_project().is_bundle
        or internals.is_started_by_airflow()
        or bool(notices.task_context())
    )


def is_embedded() -> bool:
    return not (in_stack() or in_other_airflow())


def localhost_advice(host: str | None) -> str:
    if in_stack() and host in ("localhost", "127.0.0.1", "::1"):
        return (
            "In the stack, localhost is the container itself. On Docker, name your machine as "
            "host.docker.internal, and let the server listen beyond loopback."
        )
    return ""
