"""Why a run failed, and the message that says so. Run as a program, it reports one run that has ended."""

import re
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from elt import notices
from elt.airflow import internals
from elt.airflow.metadata import ACTIVE, metadata
from elt.health import alerts
from elt.project import setup
from elt.wording import counted, some_of

MOST_CAUSES = 3
MOST_CHARACTERS = 800  # of one cause
NO_ERROR = (
    "The task left no error: its process or its worker may have been killed, or a person failed it."
)


def causes(dag_id: str, run_id: str, state: str = "failed") -> list[str]:
    """Tasks whose errors differ only in dates, counts and the like share a line."""
    said = _pushed(dag_id, run_id, notices.FAILURE_KEY)
    alike: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for task, index, label in metadata().tasks_in(state, dag_id, run_id):
        name = task if index < 0 else f"{task}[{label or index}]"
        cause = said.get((task, index), NO_ERROR)
        words = " ".join(word for word in cause.split() if not re.search(r"\d", word))
        alike[words].append((name, cause))
    lines = [
        f"{name}{f' and {len(others)} more' if others else ''}: {cause:.{MOST_CHARACTERS}}"
        for (name, cause), *others in alike.values()
    ]
    if rest := sum(map(len, list(alike.values())[MOST_CAUSES:])):
        lines[MOST_CAUSES:] = [f"{counted(rest, 'more task')} failed."]
    if state != "failed":
        return lines or ["A task is in its next try. The log of its last one has the cause."]
    return lines or ["No task failed: the run timed out, or a person failed it."]


def partition_of(run: Any) -> str:
    conf = run.conf or {}
    named = " to ".join(
        dict.fromkeys(str(conf[key]) for key in ("partition", "from", "to") if conf.get(key))
    )
    start = run.data_interval_start
    if not named and run.run_type != "manual" and start and start < run.data_interval_end:
        return f"{start:%Y-%m-%d %H:%M} to {run.data_interval_end:%Y-%m-%d %H:%M} UTC".replace(
            " 00:00", ""
        )
    return named or f"all that was due on {run.run_after:%Y-%m-%d}"


def path_of(dag_id: str, run_id: str) -> str:
    return f"dags/{quote(dag_id)}/runs/{quote(run_id)}"


def announce(dag_id: str, run_ids: Sequence[str]) -> bool | None:
    """One message for all of these runs. Returns whether it was sent, or None if all is well."""
    runs = [run for run_id in run_ids if (run := metadata().run(dag_id, run_id))]
    failed = [run for run in runs if run.state == "failed"]
    if not failed:
        return None
    parts = [
        f"Pipeline: {dag_id}",
        f"Partition: {some_of(map(partition_of, failed), 300)}",
        *causes(dag_id, failed[0].run_id),
        f"Once the cause is mended, clear the run, or: elt run {dag_id}",
        alerts.link(path_of(dag_id, failed[0].run_id)),
    ]
    return alerts.send(f"{dag_id} failed", "\n\n".join(parts))


def _pushed(dag_id: str, run_id: str, key: str) -> dict[tuple[str, int], Any]:
    from airflow.sdk import conf

    backend, rows = (
        conf.getimport("core", "xcom_backend"),
        metadata().xcom_rows(dag_id, run_id, key),
    )
    return {(row.task_id, row.map_index): backend.deserialize_value(row) for row in rows}


def _main(dag_id: str, run_id: str) -> None:
    internals.allow_database_lookup()
    for _ in range(30):  # the scheduler tells its listeners before it commits
        run = metadata().run(dag_id, run_id)
        if run is None or run.state not in ACTIVE:
            break
        time.sleep(1)
    # On an Airflow that others share, only our tasks leave this.
    if not setup.in_other_airflow() or _pushed(dag_id, run_id, notices.FAILURE_KEY):
        announce(dag_id, [run_id])


if __name__ == "__main__":
    _main(*sys.argv[1:])
