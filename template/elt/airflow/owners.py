"""A synced table belongs to one task. Two would overwrite each other's rows."""

from functools import cache, partial
from typing import Any

from elt.airflow import internals, plans
from elt.errors import Refused
from elt.lake import state
from elt.pipeline.sync import Declared, ShardedSync, Sync
from elt.project import current_project


def owner_name(task: Any) -> str:
    return f"{task.dag_id}.{task.task_id}"


def declared_by(task: Any) -> Declared | None:
    plan = plans.of(task)
    return plan.declared if isinstance(plan, Sync | ShardedSync) else None


def declared_in(bag: Any) -> dict[str, Declared] | None:
    """By owner. None if that cannot be known, because a file does not import."""
    tasks = (task for dag in bag.dags.values() for task in dag.tasks)
    found = {owner_name(task): each for task in tasks if (each := declared_by(task))}
    return None if bag.import_errors else found


def claim(task: Any) -> None:
    """A table passes to this task if no other still names it, as after a DAG was renamed."""
    name, declared, known = owner_name(task), declared_by(task), state.read_all()
    everyone = cache(lambda: declared_in(internals.parse_dags(current_project().dags)))

    def take(table: str, found: state.TableState) -> None:
        if found.owner not in ("", name):
            _check_is_gone(found.owner, table, everyone())
        found.owner = name

    tables = (
        [t for t in declared.tables if t not in known or known[t].owner != name] if declared else []
    )
    for table in tables:  # all are checked before any is taken
        take(table, known.get(table) or state.TableState())
    for table in tables:
        state.change(table, partial(take, table))


def _check_is_gone(owner: str, table: str, everyone: dict[str, Declared] | None) -> None:
    if everyone is None:
        raise Refused(
            f"raw.{table} belongs to the task {owner}, which may be in a DAG file that does not import. "
            "Mend that first: `elt status` names it."
        )
    if owner in everyone and table in everyone[owner].tables:
        raise Refused(
            f"raw.{table} belongs to the task {owner}, and two syncs would overwrite each other's rows. "
            "Nothing was loaded. Give each its own raw tables, with `into` or `table`, and join them in a model."
        )
