"""The tasks that keep tables equal to a live source: `sync_tables`, `sync_query`, `sync_api`, `sync_tap`, `sync_records`.

One task reads a table and loads it, since what it reads follows from what is loaded. So it takes a
slot of the pool `warehouse`.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import Param, TriggerRule, get_current_context, task
from airflow.sdk.exceptions import AirflowRescheduleException

from elt.airflow import internals, owners, plans, pools, tasks
from elt.errors import Later, Refused
from elt.pipeline.sync import ApiSync, DatabaseSync, RecordsSync, ShardedSync, Sync, TapSync
from elt.pipeline.sync.plans import ALLOW_MASS_DELETE, ONLY_SHARDS, is_pattern
from elt.ref import Synced
from elt.sources.api import Resource
from elt.tables import names


def sync_tables(
    conn_id: str | Sequence[str],
    tables: Mapping[str, Sequence[str] | None],
    *,
    into: str,
    schema: str | None = None,
    **options: Any,
) -> Any:
    """Keep raw tables equal to a database's.

    `tables` gives each table its key, or None if it has none. `into` names the raw tables, such as
    "shop_{table}". With a list of connections, or a `schema` such as "tenant_*", each is a shard.
    `options` are `deletes`, `most_deleted`, `log`, `history`, `readers`, `verify` with `cursor` and `overlap`,
    `renamed_tables`, `read_again`, and the readers'. Returns a task that ends when all tables have, also if some have failed.
    """
    targets = _targets(into, tables, may_name_schema=not schema)
    keys = {target: tables[name] for target, name in targets.items()}
    if is_pattern(schema) or not isinstance(conn_id, str):
        sharded = ShardedSync(_pipeline_name(), conn_id, keys, options, targets, schema)
        return _also_after_a_failure(_shard_tasks(sharded))
    plan = DatabaseSync(_pipeline_name(), conn_id, keys, options, targets, schema)
    loads = sync_task(plan, after_failures="readers" in options)
    if (readers := options.get("readers", 1)) > 1:

        @task(pool=pools.pool("extract", source=plan.name))
        def first_read(share: int) -> int:
            from elt.pipeline.sync import shares

            owners.claim(loads.operator)
            return shares.read(plan, share, readers)

        first_read.expand(share=list(range(readers))) >> loads
    return loads if len(targets) == 1 else _also_after_a_failure(loads)


def _targets(into: str, tables: Collection[str], *, may_name_schema: bool) -> dict[str, str]:
    """By raw table."""
    targets = {
        names.synced_table(into, name.rpartition(".")[2] if may_name_schema else name): name
        for name in tables
    }
    if len(targets) < len(tables):
        raise Refused(
            f"With into={into!r}, two of these would share a raw table: {', '.join(tables)}."
        )
    return targets


def _shard_tasks(plan: ShardedSync) -> Any:
    """Shards are read side by side, within their source's pool. Their loads take turns."""
    in_pool = pools.pool("extract", source=plan.name)

    @task(pool=in_pool)
    def find_shards() -> list[dict[str, Any]]:
        from elt.pipeline.sync import shards

        owners.claim(loads.operator)
        only = get_current_context()["params"].get(ONLY_SHARDS) or ()
        return list(map(asdict, shards.batches(plan, only)))

    @task(
        outlets=[tasks.RAW_TABLES],
        pool=in_pool,
        map_index_template="{{ shards }}",
        multiple_outputs=False,
    )
    def load(batch: dict[str, Any]) -> list[Any]:
        from elt.pipeline.sync import shards

        get_current_context()["shards"] = shards.label(plan, shards.Batch(**batch))  # type: ignore[typeddict-unknown-key]
        return _run(partial(shards.sync, plan, shards.Batch(**batch)))

    loads: Any = _declared(load, plan).expand(batch=find_shards())
    about = "Only these shards, if any are named"
    loads.operator.dag.params[ONLY_SHARDS] = Param([], type="array", description=about)
    return loads


def _pipeline_name() -> str:
    """The DAG's id, and for its second sync of a database or a later one, a number too."""
    dag = internals.current_dag()
    earlier = sum(isinstance(plans.of(each), DatabaseSync | ShardedSync) for each in dag.tasks)
    return f"{dag.dag_id}+{earlier + 1}" if earlier else str(dag.dag_id)


def _also_after_a_failure(loads: Any) -> Any:
    number = loads.operator.task_id.rpartition("load")[2]  # such as `__1`, for a DAG's second sync
    # A run's state is that of its last tasks, so this one fails it while dbt goes on.
    loads >> EmptyOperator(task_id=f"check{number}")
    return loads >> EmptyOperator(task_id=f"loaded{number}", trigger_rule=TriggerRule.ALL_DONE)


def sync_query(
    conn_id: str, query: str, *, table: str, key: Sequence[str] | None = None, **options: Any
) -> Any:
    """As `sync_tables`, for the result of one query."""
    return sync_task(DatabaseSync(_pipeline_name(), conn_id, {table: key}, options, query=query))


def sync_api(conn_id: str, resources: Mapping[str, Resource], **options: Any) -> Any:
    """Keep each raw table equal to a list of an API. `options` are `verify`, `overlap`, `deletes`, `most_deleted` and the readers'."""
    loads = sync_task(ApiSync(conn_id, resources, options))
    return loads if len(resources) == 1 else _also_after_a_failure(loads)


def sync_tap(
    conn_id: str,
    streams: Mapping[str, Sequence[str] | None],
    *,
    command: str,
    pins: str,
    into: str,
    **options: Any,
) -> Any:
    """Keep raw tables equal to a Singer tap's streams, each with its key or None.

    `pins` is the file of the tap's packages, and the connection has its settings. `options` are `verify`, `cursor`,
    `deletes`, `most_deleted`, `history` and the readers'.
    """
    targets = _targets(into, streams, may_name_schema=False)
    keys = {target: streams[name] for target, name in targets.items()}
    loads = sync_task(TapSync(command, conn_id, pins, keys, options, targets))
    return loads if len(targets) == 1 else _also_after_a_failure(loads)


def sync_records(
    records: Callable[[Any], Iterable[Any]],
    *,
    table: str,
    key: Sequence[str],
    cursor: str,
    **options: Any,
) -> Any:
    """Call `records(since)`, and keep each key's latest record. `since` is None the first time, and each `verify`."""
    return sync_task(RecordsSync(records, {table: key}, options | {"cursor": cursor}))


def sync_task(plan: Sync, *, after_failures: bool = False) -> Any:
    """The task `load`, for any kind of source."""
    rule: dict[str, Any] = {"trigger_rule": TriggerRule.ALL_DONE} if after_failures else {}

    @task(outlets=[tasks.RAW_TABLES], pool=pools.pool("warehouse"), multiple_outputs=False, **rule)
    def load() -> list[Any]:
        from elt.pipeline.sync import engine

        owners.claim(get_current_context()["task"])
        return _run(partial(engine.sync, plan))

    return _declared(load, plan)()


def _declared(load: Any, plan: Sync | ShardedSync) -> Any:
    plans.declare(load.function, plan)
    about = "Go on even if most of a table's rows have vanished from the source"
    params = internals.current_dag().params
    params[ALLOW_MASS_DELETE] = Param(False, type="boolean", description=about)
    return load


def _run(sync: Callable[..., Any]) -> list[Any]:
    context = get_current_context()
    overrides = {"most_deleted": 1} if context["params"].get(ALLOW_MASS_DELETE) else {}
    try:
        outcome = sync(context["run_id"], **overrides)
    except Later as later:
        raise AirflowRescheduleException(later.until) from None
    results = _published(outcome.synced)
    tasks.report_loads(
        {each.table for each in outcome.synced}, {name.partition("[")[0] for name in outcome.failed}
    )
    if outcome.errors:
        context["ti"].xcom_push("return_value", results)
    outcome.check()
    return results


def _published(synced: list[Synced]) -> list[Any]:
    """For XCom: the tables that have changed, and of many others only their number."""
    tasks.publish(tasks.RAW_TABLES, {f"raw.{each.table}" for each in synced})
    busy = [each for each in synced if each.changed or each.deleted or each.changes]
    if len(synced) - len(busy) <= 10 and len(synced) <= tasks.MOST_RESULTS:
        return list(synced)
    rest = {
        "have changed too": len(busy[tasks.MOST_RESULTS :]),
        "have no changes": len(synced) - len(busy),
    }
    return [*busy[: tasks.MOST_RESULTS], *(f"{n} tables {what}" for what, n in rest.items() if n)]
