"""The tasks that every pipeline shares."""

import logging
from collections.abc import Sequence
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

from elt.errors import Refused
from elt.pools import pool
from elt.ref import Built, Loaded, Ref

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

_RAW_TABLES = AssetAlias("raw tables")
_DBT_MODELS = AssetAlias("dbt models")
_IN_WAREHOUSE: dict[str, Any] = {
    "pool": pool("warehouse"),
    # One file that is not published yet must not hold the others back.
    "trigger_rule": TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS,
}


@task(outlets=[_RAW_TABLES], **_IN_WAREHOUSE)
def load(ref: Ref | Sequence[Ref] | None) -> list[Loaded]:
    """Replace a partition in schema `raw` with its lake file, and publish `Asset("raw.<table>")`."""
    from elt import warehouse

    if not ref:
        raise AirflowSkipException("There is nothing to load.")
    results = []
    for one in [ref] if isinstance(ref, Ref) else ref:
        results.append(warehouse.load(one))
        log.info("%s", results[-1])
    # Also after a skip: an earlier try may have died between its commit and its event.
    _publish(_RAW_TABLES, {f"raw.{result.table}" for result in results})
    return results


@task(outlets=[_DBT_MODELS], **_IN_WAREHOUSE)
def dbt_build(select: str | None = None) -> Built:
    """Run `dbt build`, and publish `Asset("<schema>.<model>")` for each model built."""
    from elt import dbt

    built, relations = dbt.build(select)
    _publish(_DBT_MODELS, relations)
    return built


def batches(items: Sequence[T], most: int = 64) -> list[list[T]]:
    """Share items among at most so many mapped tasks, and never more than Airflow allows."""
    count = min(len(items), most, conf.getint("core", "max_map_length"))
    return [list(items[start::count]) for start in range(count)]


def _publish(alias: AssetAlias, names: set[str]) -> None:
    for name in sorted(names):
        get_current_context()["outlet_events"][alias].add(Asset(name))
