"""All that this package needs of Airflow beyond its public interface. Check it at each upgrade.

These calls have no counterpart in `airflow.sdk`, and must work with no API server: before one has
started, or in a run with no servers. Each imports what it needs, because those imports are slow.
"""

import json
import os
import sys
from collections.abc import Collection, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

ACTIVE = ("queued", "running")
BRANCH_KEY = "skipmixin_key"  # the XCom value in which a branch says what it skipped


def allow_database_lookup() -> None:
    """Outside a task, Airflow looks in its database for a connection only if told that it may."""
    os.environ["_AIRFLOW_PROCESS_CONTEXT"] = "server"


def is_started_by_airflow() -> bool:
    """Airflow sets the first in its services, and the second for a task and all that it starts."""
    return "_AIRFLOW_PROCESS_CONTEXT" in os.environ or "AIRFLOW_CTX_DAG_ID" in os.environ


def redacted(text: str) -> str:
    """Only once its masker is wholly imported: this may run beside that import."""
    redact = getattr(sys.modules.get("airflow.sdk._shared.secrets_masker"), "redact", str)
    return str(redact(text))


def parse_dags(folder: Path) -> Any:
    from airflow.dag_processing.dagbag import BundleDagBag

    return BundleDagBag(dag_folder=folder, bundle_path=folder)


def allow_only_manual_runs(dag: Any) -> None:
    from airflow.utils.types import DagRunType

    # A plain assignment is refused for a DAG that has a schedule.
    object.__setattr__(dag, "allowed_run_types", frozenset([DagRunType.MANUAL]))


def add_listener(listener: object) -> None:
    from airflow.sdk.listener import get_listener_manager

    get_listener_manager().add_listener(listener)


def default_logging_config() -> dict[str, Any]:
    from airflow.config_templates.airflow_local_settings import DEFAULT_LOGGING_CONFIG

    return DEFAULT_LOGGING_CONFIG


def known_settings() -> set[tuple[str, str]]:
    """Section and key of every setting that Airflow or a provider has."""
    from airflow.configuration import conf
    from airflow.providers_manager import ProvidersManager

    ProvidersManager().initialize_providers_configuration()
    described = conf.configuration_description or {}
    return {(section, key) for section in described for key in described[section]["options"]}


def migrate() -> None:
    from airflow.utils.db import upgradedb

    upgradedb()


def save_pool(name: str, slots: int, description: str, *, include_deferred: bool) -> None:
    from airflow.models.pool import Pool

    Pool.create_or_update_pool(name, slots, description, include_deferred)


def save_connection(conn_id: str, fields: Mapping[str, Any], description: str) -> None:
    """A connection that has another description is someone else's, and stays."""
    from airflow.models.connection import Connection
    from sqlalchemy import select

    with _database() as db:
        if saved := db.scalar(select(Connection).filter_by(conn_id=conn_id)):
            if saved.description != description:
                return
            db.delete(saved)
            db.flush()
        stored: dict[str, Any] = {**fields, "extra": json.dumps(fields["extra"])}
        db.add(Connection(conn_id, description=description, **stored))


def pool_slots() -> dict[str, int]:
    from airflow.models import Pool
    from sqlalchemy import select

    return dict(_rows(select(Pool.pool, Pool.slots).order_by(Pool.pool)))


def slots_in_use(states: Collection[str]) -> dict[tuple[str, str], int]:
    """By pool and state."""
    from airflow.models import TaskInstance as Task
    from sqlalchemy import func, select

    query = select(Task.pool, Task.state, func.sum(Task.pool_slots)).where(Task.state.in_(states))
    return {
        (pool, state): int(n) for pool, state, n in _rows(query.group_by(Task.pool, Task.state))
    }


def task_states(dag_id: str, run_id: str) -> list[tuple[str, str]]:
    from airflow.models import TaskInstance as Task
    from sqlalchemy import select

    return _rows(select(Task.task_id, Task.state).filter_by(dag_id=dag_id, run_id=run_id))


def xcom_rows(dag_id: str, run_id: str, key: str, task_ids: Collection[str]) -> list[Any]:
    """Oldest first, for a backend's `deserialize_value`."""
    from airflow.models.xcom import XComModel as XCom
    from sqlalchemy import select

    query = select(XCom.value).filter_by(dag_id=dag_id, run_id=run_id, key=key)
    return _rows(query.where(XCom.task_id.in_(task_ids)).order_by(XCom.timestamp))


def xcom_by_task(dag_id: str, run_id: str, key: str) -> list[Any]:
    """Each row has `task_id`, `map_index` and `value`."""
    from airflow.models.xcom import XComModel as XCom
    from sqlalchemy import select

    query = select(XCom.task_id, XCom.map_index, XCom.value)
    return _rows(query.filter_by(dag_id=dag_id, run_id=run_id, key=key))


def xcom_backend() -> Any:
    from airflow.sdk.execution_time.xcom import XCom

    return XCom


def failed_tasks(dag_id: str, run_id: str) -> list[tuple[str, int, str | None]]:
    """Task, map index and that index's label."""
    from airflow.models import TaskInstance as Task
    from sqlalchemy import select

    query = select(Task.task_id, Task.map_index, Task._rendered_map_index)
    query = query.filter_by(dag_id=dag_id, run_id=run_id, state="failed")
    return _rows(query.order_by(Task.end_date, Task.map_index))


def run(dag_id: str, run_id: str) -> Any:
    from airflow.models import DagRun

    return next(iter(_rows(_runs().where(DagRun.dag_id == dag_id, DagRun.run_id == run_id))), None)


def last_runs() -> list[tuple[Any, Any]]:
    """Each DAG with the run that ended last, or None."""
    from airflow.models import DagModel, DagRun
    from sqlalchemy import select

    dags = select(DagModel.dag_id, DagModel.is_paused, DagModel.relative_fileloc).filter_by(
        is_stale=False
    )
    ended = _runs().where(DagRun.end_date.is_not(None)).order_by(DagRun.end_date.desc()).limit(1)
    return [
        (dag, next(iter(_rows(ended.where(DagRun.dag_id == dag.dag_id))), None))
        for dag in _rows(dags.order_by(DagModel.dag_id))
    ]


def import_errors() -> dict[str, str]:
    """By file, as the DAG processor last saw them."""
    from airflow.models.errors import ParseImportError
    from sqlalchemy import select

    return dict(_rows(select(ParseImportError.filename, ParseImportError.stacktrace)))


def delete_old_runs(cutoff: datetime) -> None:
    from airflow.utils.db_cleanup import run_cleanup

    tables = ["dag_run", "log", "job", "asset_event"]
    before: Any = cutoff
    run_cleanup(clean_before_timestamp=before, table_names=tables, confirm=False, skip_archive=True)


def may_read_dags() -> Any:
    """A FastAPI dependency that holds a request to Airflow's login."""
    from airflow.api_fastapi.core_api.security import requires_access_dag

    return requires_access_dag("GET")


def xcom_sizes() -> list[tuple[str, str, int, int]]:
    """DAG, task, values and bytes, the heaviest first."""
    from airflow.models.xcom import XComModel as XCom
    from sqlalchemy import Text, cast, func, select

    size = func.coalesce(func.sum(func.length(cast(XCom.value, Text))), 0)
    query = select(XCom.dag_id, XCom.task_id, func.count(), size)
    return _rows(query.group_by(XCom.dag_id, XCom.task_id).order_by(size.desc()))


def delete_old_xcom(cutoff: datetime, *, dry_run: bool) -> int:
    """The rows of runs that ended before the cutoff. Returns how many there are."""
    from airflow.models.xcom import XComModel as XCom
    from sqlalchemy import delete, func, select

    with _database() as db:
        count: int = db.scalar(select(func.count()).select_from(XCom).where(_is_old(cutoff)))
        if not dry_run:
            db.execute(
                delete(XCom).where(_is_old(cutoff)).execution_options(synchronize_session=False)
            )
    return count


def all_runs() -> list[tuple[str, str]]:
    from airflow.models import DagRun
    from sqlalchemy import select

    return _rows(select(DagRun.dag_id, DagRun.run_id))


def kept_xcom_keys(dag_id: str, run_id: str, cutoff: datetime) -> list[tuple[str, int, str]] | None:
    """Task, map index and key of the run's rows that are not old. None while the run is active."""
    from airflow.models import DagRun
    from airflow.models.xcom import XComModel as XCom
    from sqlalchemy import select

    run = {"dag_id": dag_id, "run_id": run_id}
    if _rows(select(DagRun.id).filter_by(**run).where(DagRun.state.in_(ACTIVE))):
        return None
    keys = select(XCom.task_id, XCom.map_index, XCom.key)
    return _rows(keys.filter_by(**run).where(~_is_old(cutoff)))


def _runs() -> Any:
    from airflow.models import DagRun
    from sqlalchemy import select

    names = (
        "dag_id run_id run_type state conf run_after end_date data_interval_start data_interval_end"
    )
    return select(*(getattr(DagRun, name).label(name) for name in names.split()))


def _is_old(cutoff: datetime) -> Any:
    from airflow.models import DagRun
    from airflow.models.xcom import XComModel as XCom
    from sqlalchemy import func, select

    ended = func.coalesce(DagRun.end_date, DagRun.run_after)
    return XCom.dag_run_id.in_(select(DagRun.id).where(DagRun.state.not_in(ACTIVE), ended < cutoff))


def _database() -> Any:
    from airflow.utils.session import create_session

    return create_session()


def _rows(query: Any) -> list[Any]:
    with _database() as db:
        return list(db.execute(query))
