"""What Airflow knows of the project's DAGs, for `elt status`."""

from datetime import datetime
from pathlib import Path
from typing import Any

from elt.airflow import internals, runs
from elt.project import current_project, paths, setup
from elt.tables import names

IMPORTED = "imported"  # in the home: the version of the DAG files that last had no error


def broken_files() -> list[str]:
    # With no servers, nothing may have parsed the files since they changed.
    if is_embedded := setup.is_embedded():
        version, errors = (
            _version_of_dags(),
            internals.parse_dags(current_project().dags).import_errors,
        )
    else:
        errors = internals.import_errors()
    if is_embedded and not errors:
        (paths.home() / IMPORTED).write_text(version)
    return [
        f"{name} does not import, so its DAG cannot run: {why.strip().splitlines()[-1]}"
        for name, why in errors.items()
        if _is_ours(name)
    ]


def dags_if_all_is_well(database: Path) -> list[dict[str, Any]] | None:
    """As `dags`, with no import of Airflow. None if only Airflow can tell."""
    stamp = paths.home() / IMPORTED
    if not (database.exists() and stamp.exists() and stamp.read_text() == _version_of_dags()):
        return None
    if (rows := internals.last_runs_in_sqlite(database)) is None:
        return None
    return [
        _entry(dag, bool(is_paused), state, end and datetime.fromisoformat(f"{end}Z"), run_id)
        for dag, is_paused, file, state, end, run_id in rows
        if _is_ours(file)
    ]


def _version_of_dags() -> str:
    """Of all that their import may depend on."""
    patterns = (
        "dags/**/*",
        "config/*",
        "plugins/**/*.py",
        "*.py",
        "*/__init__.py",
        ".env",
        "uv.lock",
    )
    files = (
        f
        for each in patterns
        for f in current_project().root.glob(each)
        if "__pycache__" not in f.parts
    )
    return names.digest(
        repr(sorted((str(f), f.stat().st_ctime_ns) for f in files if f.is_file())), 32
    )


def _is_ours(dag_file: str) -> bool:
    if (project := current_project()).is_bundle:  # it may be anywhere below the DAG folder
        return any(project.has_dag_file(folder / dag_file) for folder in project.root.parents)
    return (project.dags / dag_file).exists()


def dags() -> list[dict[str, Any]]:
    found, retrying = [], {run.dag_id: run for run in internals.retrying_runs()}
    for dag, last in internals.last_runs():
        if not _is_ours(dag.relative_fileloc):
            continue
        run = retrying.get(dag.dag_id, last)
        state = "retrying" if dag.dag_id in retrying else run and str(run.state)
        found.append(
            _entry(dag.dag_id, dag.is_paused, state, run and run.end_date, run and run.run_id)
        )
        if state in ("failed", "retrying"):
            tasks = "failed" if state == "failed" else "up_for_retry"
            found[-1] |= {
                "partition": runs.partition_of(run),
                "causes": runs.causes(run.dag_id, run.run_id, tasks),
            }
    return found


def _entry(
    dag: str, is_paused: bool, state: str | None, end: datetime | None, run_id: str | None
) -> dict[str, Any]:
    return {
        "dag": dag,
        "paused": is_paused,
        "state": state,
        "ended_at": end and end.isoformat(),
        "path": run_id and runs.path_of(dag, run_id),
        "partition": None,
        "causes": [],
    }
