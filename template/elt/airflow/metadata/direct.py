"""A speed-up for the versions of Airflow that we have tested: its own models, with no API server to start."""

import json
import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

from elt.airflow.metadata.rest import ACTIVE, HISTORY, Dag, Metadata, Run, XComRow

RUN = " ".join(Run.__struct_fields__)


class DirectMetadata(Metadata):
    def migrate(self) -> None:
        from airflow.utils.db import upgradedb

        upgradedb()

    def delete_old_runs(self, cutoff: datetime) -> None:
        from airflow.utils.db_cleanup import run_cleanup

        before: Any = cutoff
        run_cleanup(
            clean_before_timestamp=before, table_names=[*HISTORY], confirm=False, skip_archive=True
        )

    def save_pool(self, name: str, slots: int, description: str, *, include_deferred: bool) -> None:
        _model("Pool").create_or_update_pool(name, slots, description, include_deferred)

    def save_connection(self, conn_id: str, fields: Mapping[str, Any], description: str) -> None:
        with _database() as db:
            if saved := db.query(_model("Connection")).filter_by(conn_id=conn_id).first():
                if saved.description != description:
                    return
                db.delete(saved)
                db.flush()
            stored: dict[str, Any] = {**fields, "extra": json.dumps(fields["extra"])}
            db.add(_model("Connection")(conn_id, description=description, **stored))

    def pool_slots(self) -> dict[str, int]:
        return dict(sorted(_rows(_select("Pool", "pool slots"))))

    def slots_in_use(self, states: Collection[str]) -> Counter[tuple[str, str]]:
        used: Counter[tuple[str, str]] = Counter()
        for state in states:
            for pool, slots in _rows(_select("TaskInstance", "pool pool_slots", state=state)):
                used[pool, state] += slots
        return used

    def dags(self) -> list[Dag]:
        query = _select("DagModel", " ".join(Dag.__struct_fields__))
        return [Dag(*row) for row in _rows(query.order_by("dag_id"))]

    def import_errors(self) -> dict[str, str]:
        return dict(_rows(_select("ParseImportError", "filename stacktrace")))

    def run(self, dag_id: str, run_id: str) -> Run | None:
        return next(iter(_runs(_select("DagRun", RUN, dag_id=dag_id, run_id=run_id))), None)

    def runs(self) -> list[Run]:
        return _runs(_select("DagRun", RUN))

    def last_runs(self, dag_id: str, most: int) -> list[Run]:
        end = _model("DagRun").end_date
        ended = _select("DagRun", RUN, dag_id=dag_id).where(
            end.is_not(None), _model("DagRun").state.not_in(ACTIVE)
        )
        return _runs(ended.order_by(end.desc()).limit(most))

    def retrying_runs(self) -> list[Run]:
        task, run = _model("TaskInstance"), _model("DagRun")
        again = (task.state == "up_for_retry") | (
            task.state.in_(("scheduled", *ACTIVE)) & (task.try_number > 1)
        )
        has_one = _select("TaskInstance", "id").where(
            again, task.dag_id == run.dag_id, task.run_id == run.run_id
        )
        return _runs(_select("DagRun", RUN).where(run.state.in_(ACTIVE), has_one.exists()))

    def task_states(self, dag_id: str, run_id: str) -> list[tuple[str, str]]:
        return _rows(_select("TaskInstance", "task_id state", dag_id=dag_id, run_id=run_id))

    def tasks_in(self, state: str, dag_id: str, run_id: str) -> list[tuple[str, int, str | None]]:
        columns = "task_id map_index rendered_map_index"
        query = _select("TaskInstance", columns, dag_id=dag_id, run_id=run_id, state=state)
        return _rows(query.order_by(_model("TaskInstance").end_date, "map_index"))

    def xcom_rows(self, dag_id: str, run_id: str, key: str) -> list[XComRow]:
        query = _select("XCom", "task_id map_index value", dag_id=dag_id, run_id=run_id, key=key)
        return [XComRow(*row) for row in _rows(query.order_by(_model("XCom").timestamp))]

    def xcom_keys(self, dag_id: str, run_id: str) -> list[tuple[str, int, str]]:
        return _rows(_select("XCom", "task_id map_index key", dag_id=dag_id, run_id=run_id))

    def xcom_sizes(self) -> list[tuple[str, str, int, int]]:
        from sqlalchemy import Text, cast, func

        size = func.coalesce(func.sum(func.length(cast(_model("XCom").value, Text))), 0)
        query = _select("XCom", "dag_id task_id").add_columns(func.count(), size)
        return _rows(query.group_by("dag_id", "task_id").order_by(size.desc()))

    def delete_old_xcom(self, cutoff: datetime, dags: Collection[str], *, dry_run: bool) -> int:
        from sqlalchemy import func

        run, xcom = _model("DagRun"), _model("XCom")
        is_over = run.state.not_in(ACTIVE), func.coalesce(run.end_date, run.run_after) < cutoff
        is_old = xcom.dag_run_id.in_(_select("DagRun", "id").where(*is_over))
        with _database() as db:
            old = db.query(xcom).filter(is_old, xcom.dag_id.in_(dags))
            return int(old.count() if dry_run else old.delete(synchronize_session=False))

    def task_values(self, dags: Collection[str]) -> Iterator[tuple[str, Any, Any]]:
        from sqlalchemy import inspect

        with _database() as db:
            for name, column in (
                ("XCom", "value"),
                ("RenderedTaskInstanceFields", "rendered_fields"),
            ):
                model = _model(name)
                for row in db.query(model).filter(model.dag_id.in_(dags)).yield_per(500):
                    yield row.dag_id, getattr(row, column), (name, inspect(row).identity)

    def unseen_values(self, dag_id: str) -> list[Any]:
        return []

    def delete_task_values(self, addresses: Collection[Any]) -> None:
        with _database() as db:
            for model, key in addresses:
                if row := db.get(_model(model), key):
                    db.delete(row)


def last_runs_in_sqlite(file: Path) -> list[tuple[Any, ...]] | None:
    """DAG, paused, file, and its last run's state, end and id. None if any has failed or is retrying.

    Importing Airflow would take several times as long as all the rest of `elt status`.
    """
    query = """select dag.dag_id, is_paused, relative_fileloc, state, end_date, run_id from dag
        left join dag_run on dag_run.id = (select id from dag_run as ended where ended.dag_id = dag.dag_id
        and end_date is not null order by end_date desc limit 1) where not is_stale order by 1"""
    troubled = """select 1 from dag_run join task_instance using (dag_id, run_id) where dag_run.state in
        ('queued', 'running') and (task_instance.state = 'up_for_retry' or try_number > 1) limit 1"""
    with closing(sqlite3.connect(file, timeout=60)) as db:
        rows = db.execute(query).fetchall()
        return None if db.execute(troubled).fetchall() or "failed" in (r[3] for r in rows) else rows


def run_times_in_sqlite(file: Path, dag_id: str, most: int) -> list[tuple[str, str, str]]:
    """State, start and end, as of `Metadata.last_runs`."""
    query = "select state, max(start_date, run_after), end_date from dag_run where dag_id = ? and end_date >= start_date order by end_date desc limit ?"
    with closing(sqlite3.connect(file, timeout=60)) as db:
        return db.execute(query, [dag_id, most]).fetchall()


def _model(name: str) -> Any:
    from airflow import models
    from airflow.models.errors import ParseImportError
    from airflow.models.xcom import XComModel

    others = {"XCom": XComModel, "ParseImportError": ParseImportError}
    return others.get(name) or getattr(models, name)


def _select(model: str, columns: str, **equal: Any) -> Any:
    from sqlalchemy import select

    return select(*(getattr(_model(model), c).label(c) for c in columns.split())).filter_by(**equal)


def _database() -> Any:
    from airflow.utils.session import create_session

    return create_session()


def _rows(query: Any) -> list[Any]:
    with _database() as db:
        return [tuple(row) for row in db.execute(query)]


def _runs(query: Any) -> list[Run]:
    return [Run(*row) for row in _rows(query)]
