"""All that this package needs of Airflow beyond its public interface. Check it at each upgrade.

These calls have no counterpart in `airflow.sdk`, and must work with no API server: before one has
started, or in a run with no servers. Each imports what it needs, because those imports are slow.
Nothing of Airflow's is patched or gone around, except for speed, and then only on the `TESTED` versions.
"""

import json
import os
import sqlite3
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

TESTED = ("3.3.1", "3.3.2")
MASKER = "airflow.sdk._shared.secrets_masker"
WITHHELD = "(Hidden, because it may hold a secret that elt cannot mask on this Airflow. Run `copier update`.)\n"
ACTIVE = ("queued", "running")
RUN = "dag_id run_id run_type state conf run_after end_date data_interval_start data_interval_end"
SIMPLE_LOGIN = "airflow.api_fastapi.auth.managers.simple.simple_auth_manager.SimpleAuthManager"
BRANCH_KEY = "skipmixin_key"  # the XCom value in which a branch says what it skipped


def allow_database_lookup() -> None:
    """Outside a task, Airflow looks in its database for a connection only if told that it may."""
    os.environ["_AIRFLOW_PROCESS_CONTEXT"] = "server"


def is_started_by_airflow() -> bool:
    """Airflow sets the first in its services, and the second for a task and all that it starts."""
    return "_AIRFLOW_PROCESS_CONTEXT" in os.environ or "AIRFLOW_CTX_DAG_ID" in os.environ


def redacted(text: str) -> str:
    """Airflow knows secrets only once its masker is wholly imported, and this may run beside that import."""
    if masker := sys.modules.get(MASKER):
        is_loading = getattr(masker.__spec__, "_initializing", False)
        return (
            str(masker.redact(text))
            if hasattr(masker, "redact")
            else text
            if is_loading
            else WITHHELD
        )
    places = getattr(sys.modules.get("airflow.sdk"), "__path__", ())
    return text if not places or _has_masker(places[0]) else WITHHELD


@cache
def _has_masker(sdk: str) -> bool:
    return Path(sdk, *MASKER.split(".")[2:]).exists()


@cache
def is_tested() -> bool:
    from importlib.metadata import version

    return version("apache-airflow-core") in TESTED


def parse_dags(folder: Path, only: Path | None = None) -> Any:
    from airflow.dag_processing.dagbag import BundleDagBag

    return BundleDagBag(dag_folder=only or folder, bundle_path=folder)


def allow_only_manual_runs(dag: Any) -> None:
    from airflow.utils.types import DagRunType

    # A plain assignment is refused for a DAG that has a schedule.
    object.__setattr__(dag, "allowed_run_types", frozenset([DagRunType.MANUAL]))


def serve_only_this_version() -> None:
    """`dag.test()` starts Airflow's API for tasks, and would build its routes anew for each past version.

    That is most of a short run, and here the only client is of this very version.
    """
    if not is_tested():
        return
    from airflow.api_fastapi.execution_api import app
    from fastapi import FastAPI

    class OneVersion(FastAPI):
        generate_and_include_versioned_routers = FastAPI.include_router

    vars(app)["CadwynWithOpenAPICustomization"] = OneVersion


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
    _model("Pool").create_or_update_pool(name, slots, description, include_deferred)


def save_connection(conn_id: str, fields: Mapping[str, Any], description: str) -> None:
    """A connection that has another description is someone else's, and stays."""
    with _database() as db:
        if saved := db.query(_model("Connection")).filter_by(conn_id=conn_id).first():
            if saved.description != description:
                return
            db.delete(saved)
            db.flush()
        stored: dict[str, Any] = {**fields, "extra": json.dumps(fields["extra"])}
        db.add(_model("Connection")(conn_id, description=description, **stored))


def pool_slots() -> dict[str, int]:
    return dict(sorted(map(tuple, _rows(_select("Pool", "pool slots")))))


def slots_in_use(states: Collection[str]) -> Counter[tuple[str, str]]:
    """By pool and state."""
    used: Counter[tuple[str, str]] = Counter()
    for state in states:
        for pool, slots in _rows(_select("TaskInstance", "pool pool_slots", state=state)):
            used[pool, state] += slots
    return used


def task_states(dag_id: str, run_id: str) -> list[tuple[str, str]]:
    return _rows(_select("TaskInstance", "task_id state", dag_id=dag_id, run_id=run_id))


def xcom_rows(dag_id: str, run_id: str, key: str) -> list[Any]:
    """Oldest first, for a backend's `deserialize_value`."""
    query = _select(
        "XCom", "task_id map_index value timestamp", dag_id=dag_id, run_id=run_id, key=key
    )
    return _rows(query.order_by("timestamp"))


def xcom_backend() -> Any:
    from airflow.sdk.execution_time.xcom import XCom

    return XCom


def retrying_runs() -> list[Any]:
    """Active runs with a task that has failed, and waits for its next try or is in it."""
    task = _model("TaskInstance")
    again = (task.state == "up_for_retry") | (
        task.state.in_(("scheduled", *ACTIVE)) & (task.try_number > 1)
    )
    has_one = _select("TaskInstance", "id").where(
        again, task.dag_id == _model("DagRun").dag_id, task.run_id == _model("DagRun").run_id
    )
    return _rows(_select("DagRun", RUN).where(_model("DagRun").state.in_(ACTIVE), has_one.exists()))


def last_runs_in_sqlite(file: Path) -> list[tuple[Any, ...]] | None:
    """DAG, paused, file, and its last run's state, end and id. None if any has failed or is retrying.

    Importing Airflow would take several times as long as all the rest of `elt status`.
    """
    if not is_tested():
        return None
    query = """select dag.dag_id, is_paused, relative_fileloc, state, end_date, run_id from dag
        left join dag_run on dag_run.id = (select id from dag_run as ended where ended.dag_id = dag.dag_id
        and end_date is not null order by end_date desc limit 1) where not is_stale order by 1"""
    troubled = """select 1 from dag_run join task_instance using (dag_id, run_id) where dag_run.state in
        ('queued', 'running') and (task_instance.state = 'up_for_retry' or try_number > 1) limit 1"""
    with closing(sqlite3.connect(file, timeout=60)) as db:
        rows = db.execute(query).fetchall()
        return None if db.execute(troubled).fetchall() or "failed" in (r[3] for r in rows) else rows


def failed_tasks(
    dag_id: str, run_id: str, state: str = "failed"
) -> list[tuple[str, int, str | None]]:
    """Task, map index and that index's label."""
    columns = "task_id map_index _rendered_map_index"
    query = _select("TaskInstance", columns, dag_id=dag_id, run_id=run_id, state=state)
    return _rows(query.order_by(_model("TaskInstance").end_date, "map_index"))


def run(dag_id: str, run_id: str) -> Any:
    return next(iter(_rows(_select("DagRun", RUN, dag_id=dag_id, run_id=run_id))), None)


def last_runs() -> list[tuple[Any, Any]]:
    """Each DAG with the run that ended last, or None."""
    dags = _select("DagModel", "dag_id is_paused relative_fileloc", is_stale=False)
    end = _model("DagRun").end_date
    ended = _select("DagRun", RUN).where(end.is_not(None)).order_by(end.desc()).limit(1)
    return [
        (dag, next(iter(_rows(ended.filter_by(dag_id=dag.dag_id))), None))
        for dag in _rows(dags.order_by("dag_id"))
    ]


def import_errors() -> dict[str, str]:
    """By file, as the DAG processor last saw them."""
    return dict(_rows(_select("ParseImportError", "filename stacktrace")))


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
    from sqlalchemy import Text, cast, func

    size = func.coalesce(func.sum(func.length(cast(_model("XCom").value, Text))), 0)
    query = _select("XCom", "dag_id task_id").add_columns(func.count(), size)
    return _rows(query.group_by("dag_id", "task_id").order_by(size.desc()))


def delete_old_xcom(cutoff: datetime, dags: Collection[str], *, dry_run: bool) -> int:
    """The rows of these DAGs' runs that ended before the cutoff. Returns how many there are."""
    with _database() as db:
        old = db.query(_model("XCom")).filter(_is_old(cutoff), _model("XCom").dag_id.in_(dags))
        return int(old.count() if dry_run else old.delete(synchronize_session=False))


def dag_files() -> dict[str, str]:
    """Of each DAG that Airflow knows, or has known."""
    return {dag: file or "" for dag, file in _rows(_select("DagModel", "dag_id relative_fileloc"))}


def task_values(dags: Collection[str]) -> Iterator[tuple[str, Any, tuple[str, Any]]]:
    """These DAGs' XCom values and rendered arguments: the DAG, the JSON, and what `delete_task_values` takes."""
    from sqlalchemy import inspect

    with _database() as db:
        for model, column in (("XCom", "value"), ("RenderedTaskInstanceFields", "rendered_fields")):
            for row in (
                db.query(_model(model)).filter(_model(model).dag_id.in_(dags)).yield_per(500)
            ):
                yield row.dag_id, getattr(row, column), (model, inspect(row).identity)


def delete_task_values(addresses: Collection[tuple[str, Any]]) -> None:
    from sqlalchemy import text

    with _database() as db:
        for model, key in addresses:
            if row := db.get(_model(model), key):
                db.delete(row)
        engine = db.get_bind()
    if engine.dialect.name == "sqlite":  # its file keeps what is deleted
        with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
            db.execute(text("vacuum"))
            db.execute(text("pragma wal_checkpoint(truncate)"))


def all_runs() -> list[tuple[str, str]]:
    return _rows(_select("DagRun", "dag_id run_id"))


def kept_xcom_keys(dag_id: str, run_id: str, cutoff: datetime) -> list[tuple[str, int, str]] | None:
    """Task, map index and key of the run's rows that are not old. None while the run is active."""
    if (found := run(dag_id, run_id)) and found.state in ACTIVE:
        return None
    keys = _select("XCom", "task_id map_index key", dag_id=dag_id, run_id=run_id)
    return _rows(keys.where(~_is_old(cutoff)))


def _is_old(cutoff: datetime) -> Any:
    from sqlalchemy import func

    run = _model("DagRun")
    is_over = run.state.not_in(ACTIVE), func.coalesce(run.end_date, run.run_after) < cutoff
    return _model("XCom").dag_run_id.in_(_select("DagRun", "id").where(*is_over))


def _model(name: str) -> Any:
    from airflow import models
    from airflow.models.errors import ParseImportError
    from airflow.models.xcom import XComModel

    return {"XCom": XComModel, "ParseImportError": ParseImportError}.get(name) or getattr(
        models, name
    )


def _select(model: str, columns: str, **equal: Any) -> Any:
    from sqlalchemy import select

    return select(*(getattr(_model(model), c).label(c) for c in columns.split())).filter_by(**equal)


def _database() -> Any:
    from airflow.utils.session import create_session

    return create_session()


def _rows(query: Any) -> list[Any]:
    with _database() as db:
        return list(db.execute(query))


def current_dag() -> Any:
    """While a DAG is being defined."""
    from airflow.sdk.definitions._internal.contextmanager import DagContext

    return DagContext.get_current()
