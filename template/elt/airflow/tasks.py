"""The tasks that every pipeline shares."""

import logging
from collections.abc import Iterable, Sequence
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

from elt import notices
from elt.airflow.pools import pool
from elt.errors import Refused
from elt.ref import Built, Loaded, Ref
from elt.tables.partitions import period_in

log = logging.getLogger(__name__)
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
    results, refusals = load_each(refs)
    if refusals:
        raise Refused("\n".join(refusals))
    if get_current_context()["dag_run"].run_type == "scheduled":
        _warn_of_gaps(refs)
    return results if len(results) <= MOST_RESULTS else shortened(results)


@task(outlets=[_DBT_MODELS], **_IN_WAREHOUSE)
def dbt_build(select: str | None = None) -> Built:
    """Run `dbt build`, and publish `Asset("<schema>.<model>")` for each model built."""
    from elt import transform

    if (get_current_context()["dag_run"].conf or {}).get(DEFER_DBT):
        raise AirflowSkipException("The run for the last period builds the models.")
    built, relations = transform.build(select)
    publish(_DBT_MODELS, relations)
    return built


def refs_in(value: Any) -> list[Ref]:
    """A task that was skipped gives None, and a mapped one a sequence."""
    if value is None or isinstance(value, Ref):
        return [value] if value else []
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise Refused(f"{value!r:.80} is no Ref. Return what lake.fetch or lake.write gives.")
    return [ref for item in value for ref in refs_in(item)]


def load_each(refs: list[Ref]) -> tuple[list[Loaded], list[str]]:
    """Returns what was loaded, and the message for each file that was refused."""
    from elt import warehouse

    results, refusals = [], []
    for ref, outcome in warehouse.load_all(refs):
        if isinstance(outcome, Refused):
            refusals.append(f"raw.{ref.table} {ref.partition}: {outcome}")
        else:
            results.append(outcome)
            log.info("%s", outcome)
    # Also after a skip: an earlier try may have died between its commit and its event.
    publish(RAW_TABLES, {f"raw.{result.table}" for result in results})
    return results, refusals


def shortened(results: list[Loaded]) -> list[Loaded | str]:
    """For XCom: the results that say most, and a line that sums up the rest."""
    ranked = sorted(results, key=lambda each: (not each.changes, each.skipped))
    kept, rest = ranked[:MOST_RESULTS], ranked[MOST_RESULTS:]
    summary = f"and {len(rest):,} more partitions, with {sum(each.rows for each in rest):,} rows"
    return [*sorted(kept, key=lambda each: each.partition), *([summary] if rest else [])]


def _warn_of_gaps(refs: list[Ref]) -> None:
    """A DAG that extracts one period in each run loses those between its runs."""
    from elt import lake

    for table, partition in {ref.table: ref.partition for ref in reversed(refs)}.items():
        if not (period := period_in(partition)):
            continue
        own = period.of(partition) or ""
        held = (period.of(ref.partition) for ref in lake.contents(table))
        last = max((name for name in held if name and name < own), default=None)
        if last and period.after(last) != own:
            first, last = period.after(last), period.before(own)
            notices.warn(
                f"raw.{table} lacks {period.as_ranges(period.between(first, last))}. Load that "
                f"with: elt run {get_current_context()['dag'].dag_id} --from {first} --to {last}. "
                "A DAG on `load_periods` or `load_files` fills such gaps by itself."
            )


def batches(items: Sequence[T], most: int = 64) -> list[list[T]]:
    """Share items among at most so many mapped tasks, and never more than Airflow allows."""
    count = min(len(items), most, conf.getint("core", "max_map_length"))
    return [list(items[start::count]) for start in range(count)]


def publish(alias: AssetAlias, names: set[str]) -> None:
    for name in sorted(names):
        get_current_context()["outlet_events"][alias].add(Asset(name))
