"""The tasks that keep tables in step with a live source: `sync_tables`, `sync_query`, `sync_records`.

One task reads a table and loads it, since the cursor moves only with the load. So it takes a slot
of the pool `warehouse`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import Param, TriggerRule, get_current_context, task

from elt.airflow import pools, tasks
from elt.errors import Refused
from elt.pipeline.sync import ALLOW_MASS_DELETE
from elt.sources import database
from elt.tables import names

_loading = task(outlets=[tasks.RAW_TABLES], pool=pools.pool("warehouse"), multiple_outputs=False)


def sync_tables(
    conn_id: str,
    tables: Mapping[str, Sequence[str] | None],
    *,
    into: str,
    schema: str | None = None,
    **options: Any,
) -> Any:
    """Keep raw tables equal to a database's, with a mapped task for each.

    `tables` gives each table its key, or None to copy it whole. `into` names the raw tables, such as
    "shop_{table}". `options` are `cursor`, `overlap`, `deletes`, `most_deleted` and the readers'.
    Returns a task that ends when all have, also if some have failed.
    """
    targets = {
        name: names.synced_table(into, name if schema else name.rpartition(".")[2])
        for name in tables
    }
    if len(set(targets.values())) < len(targets):
        raise Refused(f"With into={into!r}, two tables would share a raw table: {targets}.")
    if not options.get("cursor") and any(tables.values()):
        raise Refused("A table with a key needs `cursor`. To copy it whole, give None as its key.")

    @_loading
    def load(name: str) -> Any:
        from elt.pipeline.sync.tables import sync

        get_current_context()["table"] = name  # type: ignore[typeddict-unknown-key]
        sources = {targets[each]: database.Table(conn_id, each, schema=schema) for each in tables}
        return _run(sync, targets[name], sources, tables[name], **options)

    loads = _with_param(load.override(map_index_template="{{ table }}").expand(name=list(tables)))
    # A run's state is that of its last tasks, so this one fails it while dbt goes on.
    loads >> EmptyOperator(task_id="check")
    return loads >> EmptyOperator(task_id="loaded", trigger_rule=TriggerRule.ALL_DONE)


def sync_query(
    conn_id: str, query: str, *, table: str, key: Sequence[str], cursor: str, **options: Any
) -> Any:
    """As `sync_tables`, for the result of one query."""

    @_loading
    def load() -> Any:
        from elt.pipeline.sync.tables import sync

        return _run(
            sync, table, {table: database.Rows(conn_id, query)}, key, cursor=cursor, **options
        )

    return _with_param(load())


def sync_records(
    records: Callable[[Any], Iterable[Any]],
    *,
    table: str,
    key: Sequence[str],
    cursor: str,
    **options: Any,
) -> Any:
    """Call `records(since)`, and keep each key's latest record. `since` is None the first time."""

    @_loading
    def load() -> Any:
        from elt.pipeline.sync.records import follow

        return _run(follow, records, table=table, key=key, cursor=cursor, **options)

    return _with_param(load())


def _run(step: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    allowed = {"most_deleted": 1} if get_current_context()["params"].get(ALLOW_MASS_DELETE) else {}
    result = step(*arguments, **options | allowed)
    tasks.publish(tasks.RAW_TABLES, {f"raw.{result.table}"})
    return result


def _with_param(loads: Any) -> Any:
    about = "Go on even if most of a table's rows have vanished from the source"
    loads.operator.dag.params[ALLOW_MASS_DELETE] = Param(False, type="boolean", description=about)
    return loads
