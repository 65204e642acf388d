"""The tasks that every pipeline shares."""

from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import Any, TypeVar

from airflow.sdk import (
    Asset,
    AssetAlias,
    ExceptionRetryPolicy,
    RetryAction,
    RetryRule,
    TriggerRule,
    conf,
    get_current_context,
    task,
)
from airflow.sdk.exceptions import AirflowSkipException

from elt.airflow.pools import pool
from elt.errors import Refused
from elt.pipeline.extract import refs_in
from elt.pipeline.load import load_all, warn_of_gaps
from elt.project import current_project
from elt.ref import Built, Loaded, Ref
from elt.wording import counted, each_cause_once

T = TypeVar("T")

# For a DAG's `default_args`: retry with backoff, except where a retry cannot help.
RETRIES: dict[str, Any] = {
    "retries": 4,
    "retry_delay": timedelta(seconds=10),
    "retry_exponential_backoff": 3,
    "max_retry_delay": timedelta(minutes=10),
    "retry_policy": ExceptionRetryPolicy([RetryRule(Refused, RetryAction.FAIL)]),
}

RAW_TABLES = AssetAlias("raw tables")
_DBT_MODELS = AssetAlias("dbt models")
_IN_WAREHOUSE: dict[str, Any] = {
    "pool": pool("warehouse"),
    # One file that is not published yet must not hold the others back.
    "trigger_rule": TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS,
}
DEFER_DBT = "elt_defer_dbt"  # in a run's conf: a later run of the same command builds the models
MOST_RESULTS = 200  # that a load puts in XCom


@task(outlets=[RAW_TABLES], **_IN_WAREHOUSE)
def load(ref: Ref | Sequence[Ref | None] | None) -> list[Any]:
    """Replace a partition in schema `raw` with its lake file, and publish `Asset("raw.<table>")`."""
    if not (refs := refs_in(ref)):
        raise AirflowSkipException("There is nothing to load.")
    outcome, context = load_all(refs), get_current_context()
    results = published(outcome.loaded)
    if outcome.problems:
        raise Refused(each_cause_once(outcome.problems))
    if context["dag_run"].run_type == "scheduled":
        warn_of_gaps(refs, context["dag"].dag_id)
    return results


@task(outlets=[_DBT_MODELS], **_IN_WAREHOUSE)
def dbt_build(select: str | None = None) -> Built:
    """Run `dbt build`, and publish `Asset("<schema>.<model>")` for each model built."""
    from elt import transform

    if (get_current_context()["dag_run"].conf or {}).get(DEFER_DBT):
        raise AirflowSkipException("The run for the last period builds the models.")
    built, relations = transform.build(current_project(), select)
    publish(_DBT_MODELS, relations)
    return built


@task(pool=pool("warehouse"))
def export(model: str, to: str) -> str:
    """Send a published model out as one file. The target's ending gives the format, and it may have `{date}`."""
    from elt.pipeline import export as exporting

    context = get_current_context()
    run = context["dag_run"]
    moment = run.logical_date or run.run_after  # the same in each try
    return exporting.export(model, to, moment, run=f"{run.dag_id} {run.run_id} {run.run_after}")


def published(results: list[Loaded]) -> list[Loaded | str]:
    """Publishes their tables. Returns, for XCom, those that say most, and a line for the rest."""
    # Also after a skip: an earlier try may have died between its commit and its event.
    publish(RAW_TABLES, {f"raw.{result.table}" for result in results})
    report_loads({result.table for result in results})
    ranked = sorted(results, key=lambda each: (not each.changes, each.skipped))
    kept, rest = ranked[:MOST_RESULTS], ranked[MOST_RESULTS:]
    summary = f"and {counted(len(rest), 'more partition')}, with {counted(sum(each.rows for each in rest), 'row')}"
    return [*sorted(kept, key=lambda each: each.partition), *([summary] if rest else [])]


def report_loads(tables: Collection[str], failed: Collection[str] = ()) -> None:
    """To whoever has asked for that in `.env`."""
    from elt.health import unusual
    from elt.warehouse import lineage_events

    unusual.announce(tables)
    lineage_events.of_loads(tables, failed)


def batches(items: Sequence[T], most: int = 64) -> list[list[T]]:
    """Share items among at most so many mapped tasks, and never more than Airflow allows."""
    count = min(len(items), most, conf.getint("core", "max_map_length"))
    return [list(items[start::count]) for start in range(count)]


def publish(alias: AssetAlias, names: set[str]) -> None:
    for name in sorted(names):
        get_current_context()["outlet_events"][alias].add(Asset(name))
