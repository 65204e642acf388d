"""Keeps a table of days or months whole: `load_periods` and `load_files`.

Both add the same four tasks to a DAG:

    plan -> extract (mapped) -> load -> check

A period that is late or refused holds no other back. It is `check` that then fails the run, beside
whatever follows `load`.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal

from airflow.sdk import TriggerRule, get_current_context, task

from elt import sources
from elt.airflow import pools, tasks
from elt.errors import Refused
from elt.pipeline.periods import PROBLEMS, Extracted, FileSteps, Steps
from elt.ref import Ref
from elt.tables.coverage import LOOK_BACK, PATIENCE, Coverage
from elt.tables.partitions import DAY, MONTH

_BY_PERIOD: Any = object()  # the default depends on whether a period is a day or a month


def load_periods(
    extract: Callable[[str], Ref],
    *,
    table: str,
    every: Literal["day", "month"],
    look_back: int = _BY_PERIOD,
    patience: timedelta | None = _BY_PERIOD,
    skip: Collection[str] = (),
    history: Callable[[], Iterable[str]] | None = None,
    include_open: bool = False,
    pool: str | None = None,
) -> Any:
    """Call `extract(period)` for each day or month that the table needs, and load the results.

    `history()` lists the periods that the source has. With `include_open`, a scheduled run also
    loads the period that has not ended. Returns the task `load`.
    """
    if every not in ("day", "month"):
        raise Refused(f'`every` is {every!r}. Give "day" or "month".')
    coverage = replace(_coverage(every, look_back, patience, skip), include_open=include_open)
    return _add_tasks(Steps(table, coverage, extract, history), pool)


def load_files(
    pattern: str,
    extract: Callable[[str, str], Ref],
    *,
    table: str,
    look_back: int = _BY_PERIOD,
    patience: timedelta | None = _BY_PERIOD,
    skip: Collection[str] = (),
    pool: str | None = None,
) -> Any:
    """As `load_periods`, for files that can be listed. It calls `extract(file, partition)`.

    A file that is new or has changed is loaded, however old its date.
    """
    if not (period := sources.period_of_pattern(pattern)):
        raise Refused(f"{pattern} has no {{date}} or {{month}}. Use `sources.find` for it.")
    coverage = _coverage(period.name, look_back, patience, skip)
    return _add_tasks(FileSteps(table, coverage, extract, pattern), pool)


def _coverage(every: str, look_back: int, patience: Any, skip: Collection[str]) -> Coverage:
    period = DAY if every == "day" else MONTH
    return Coverage(
        period,
        LOOK_BACK[period] if look_back is _BY_PERIOD else look_back,
        PATIENCE[period] if patience is _BY_PERIOD else patience,
        [skip] if isinstance(skip, str) else skip,
    )


def _add_tasks(steps: Steps, extract_pool: str | None) -> Any:
    @task(pool=pools.pool("warehouse"))
    def plan() -> list[list[str]]:
        return steps.plan(get_current_context())

    @task(pool=extract_pool or pools.pool("extract"), multiple_outputs=False)
    def extract(periods: list[str]) -> Extracted:
        instance = get_current_context()["ti"]
        return steps.extract(periods, is_last_try=instance.try_number > instance.max_tries)

    @task(outlets=[tasks.RAW_TABLES], pool=pools.pool("warehouse"))
    def load(batches: list[Extracted]) -> list[Any]:
        return steps.load(list(batches), get_current_context())

    @task(trigger_rule=TriggerRule.NONE_FAILED)
    def check(problems: list[str]) -> None:
        if problems:
            raise Refused("\n".join(problems))

    plan.function.period = steps.coverage.period  # type: ignore[attr-defined]  # for `elt run`
    loaded = load(extract.expand(periods=plan()))  # type: ignore[arg-type]
    check.override(retries=0)(loaded[PROBLEMS])  # type: ignore[index]
    return loaded
