"""Warnings that must reach whoever runs a pipeline, and not only a task's log."""

import logging
import sys
from contextlib import suppress
from typing import Any

from elt.masking import masked

log = logging.getLogger(__name__)

XCOM_KEY = "elt_warnings"
FAILURE_KEY = "elt_failure"  # the error of a task's last try
MOST_IN_XCOM = 20
# In the context of a task that will read an open period again, and needs no warning of it.
READS_AGAIN = "elt_reads_again"
FULL = "elt_full"  # in the conf of a run that reads everything again


def warn(text: str) -> None:
    """Log the text. In a task, also push it to XCom, from where `elt run` prints it."""
    log.warning("%s", text)
    push(XCOM_KEY, text)


def push(key: str, text: str) -> None:
    """In a task, add the text to a list in XCom."""
    if (context := task_context()) is None:
        return
    text, texts = masked(text), context.setdefault(key, [])
    if text in texts or len(texts) > MOST_IN_XCOM:
        return
    texts.append(text if len(texts) < MOST_IN_XCOM else "The task's log has more warnings.")
    context["ti"].xcom_push(key, texts)


def is_full_run() -> bool:
    context = task_context()
    return bool(context and (context["dag_run"].conf or {}).get(FULL))


def task_context() -> Any:
    """The context of the running Airflow task, or None. It never imports Airflow."""
    if sdk := sys.modules.get("airflow.sdk"):
        with suppress(RuntimeError):
            return sdk.get_current_context()
    return None


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
