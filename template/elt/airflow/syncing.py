"""The tasks that keep tables in step with a live source: `sync_tables`, `sync_query`, `sync_records`.

One task reads a table and loads it, since the cursor moves only with the load. So it takes a slot
of the pool `warehouse`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import Param, TriggerRule, get_current_context, task

from elt.airflow import pools, tasks
from elt.errors import Option, Refused
from elt.pipeline.sync import ALLOW_MASS_DELETE, OVERLAP
from elt.sources import database
from elt.tables import names
from elt.tables.losses import MOST_DELETED

_LOADING: dict[str, Any] = {"outlets": [tasks.RAW_TABLES], "pool": pools.pool("warehouse")}


def sync_tables(
    conn_id: str,
    tables: Mapping[str, Sequence[str] | None],
    *,
    into: str,
    schema: str | None = None,
    cursor: str | None = None,
    overlap: timedelta = OVERLAP,
    deletes: bool = False,
    most_deleted: float = MOST_DELETED,
    **options: Any,
) -> Any:
    """Keep raw tables equal to a database's, with a mapped task for each.

    `tables` gives each table its key, or None to copy it whole. `into` names the raw tables, such as
    "shop_{table}". Returns a task that ends when all have, also if some have failed.
    """
    targets = {
        name: names.synced_table(into, name if schema else name.rpartition(".")[2])
        for name in tables
    }
    if len(set(targets.values())) < len(targets):
        raise Refused(f"With into={into!r}, two tables would share a raw table: {targets}.")
    if not cursor and any(tables.values()):
        raise Refused("A table with a key needs `cursor`. To copy it whole, give None as its key.")

    @task(**_LOADING, map_index_template="{{ table }}", multiple_outputs=False)
    def load(name: str) -> Any:
        get_current_context()["table"] = name  # type: ignore[typeddict-unknown-key]
        from elt.pipeline.sync.options import check_private_names

        sources = {
            targets[each]: database.Table(conn_id, each, schema=schema) for each in (name, *tables)
        }
        check_private_names(sources, options)
        source = sources[targets[name]]
        how = {
            "cursor": cursor,
            "overlap": overlap,
            "deletes": deletes,
            "most_deleted": most_deleted,
        }
        try:
            return _sync(source, targets[name], tables[name], **how, **options)
        except Refused as error:
            if len(tables) > 1:  # a bare name would change that column in every table
                error.args = tuple(_for_table(each, source.name) for each in error.args)
            raise

    loads = load.expand(name=list(tables))
    _add_param(loads)
    # A run's state is that of its last tasks, so this one fails it while dbt goes on.
    loads >> EmptyOperator(task_id="check")
    return loads >> EmptyOperator(task_id="loaded", trigger_rule=TriggerRule.ALL_DONE)


def sync_query(
    conn_id: str,
    query: str,
    *,
    table: str,
    key: Sequence[str],
    cursor: str,
    overlap: timedelta = OVERLAP,
    deletes: bool = False,
    most_deleted: float = MOST_DELETED,
    **options: Any,
) -> Any:
    """As `sync_tables`, for the result of one query."""

    @task(**_LOADING, multiple_outputs=False)
    def load() -> Any:
        how = {
            "cursor": cursor,
            "overlap": overlap,
            "deletes": deletes,
            "most_deleted": most_deleted,
        }
        from elt.pipeline.sync.options import check_private_names

        check_private_names({table: database.Rows(conn_id, query)}, options)
        return _sync(database.Rows(conn_id, query), table, key, **how, **options)

    loaded = load()
    _add_param(loaded)
    return loaded


def sync_records(
    records: Callable[[Any], Iterable[Any]],
    *,
    table: str,
    key: Sequence[str],
    cursor: str,
    overlap: timedelta = OVERLAP,
    **options: Any,
) -> Any:
    """Call `records(since)`, and keep each key's latest record. `since` is None the first time."""

    @task(**_LOADING, multiple_outputs=False)
    def load() -> Any:
        from elt.pipeline.sync.records import follow

        how = _as_allowed(options)
        synced = follow(
            records, table=table, key=_listed(key), cursor=cursor, overlap=overlap, **how
        )
        tasks.publish(tasks.RAW_TABLES, {f"raw.{synced.table}"})
        return synced

    loaded = load()
    _add_param(loaded)
    return loaded


def _as_allowed(how: dict[str, Any]) -> dict[str, Any]:
    return (
        how | {"most_deleted": 1} if get_current_context()["params"].get(ALLOW_MASS_DELETE) else how
    )


def _sync(source: database.Rows, table: str, key: Sequence[str] | None, **how: Any) -> Any:
    from elt.pipeline.sync.database import copy_whole, follow

    how = _as_allowed(how)
    result: Any
    if key:
        result = follow(source, table=table, key=_listed(key), **how)
    else:
        del how["cursor"], how["overlap"], how["deletes"]
        result = copy_whole(source, table=table, **how)
    tasks.publish(tasks.RAW_TABLES, {f"raw.{result.table}"})
    return result


def _for_table(part: Any, table: str) -> Any:
    if isinstance(part, Option) and part.name in ("types", "renamed") and part.value:
        return Option(part.name, {f"{table}.{column}": each for column, each in part.value.items()})
    if isinstance(part, Option) and part.name == "drop_columns" and part.value:
        return Option(part.name, [f"{table}.{column}" for column in part.value])
    if part == Option("row_security", True):
        return Option("row_security", [table])
    return part


def _listed(key: Sequence[str]) -> list[str]:
    return [key] if isinstance(key, str) else list(key)


def _add_param(loads: Any) -> None:
    about = "Go on even if most of a table's rows have vanished from the source"
    loads.operator.dag.params[ALLOW_MASS_DELETE] = Param(False, type="boolean", description=about)
