"""What Airflow knows of the project's DAGs, for `elt status`."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from elt.airflow import internals, owners, runs
from elt.airflow.metadata import direct, metadata
from elt.pipeline.sync import Declared
from elt.project import current_project, paths, setup
from elt.tables import names

RUNS_SHOWN = 30
SYNCS = "syncs.json"  # in the home: the version of the DAG files that last had no error, and their syncs


def syncs() -> tuple[dict[str, Declared] | None, dict[str, str]]:
    """By owner, as `owners.declared_in` gives them, and the errors of the files that do not import."""
    if (known := _known_syncs()) is not None:
        return known, {}
    version, bag = _version_of_dags(), internals.parse_dags(current_project().dags)
    if (found := owners.declared_in(bag)) is not None:
        with suppress(OSError):  # it only saves time
            (paths.home() / SYNCS).write_bytes(msgspec.json.encode([version, found]))
    return found, bag.import_errors


def broken_files(errors: dict[str, str]) -> list[str]:
    """`errors` are from a parse of our own. Where there are servers, what they have found counts."""
    return [
        f"{name} does not import, so its DAG cannot run: {why.strip().splitlines()[-1]}"
        for name, why in (errors if setup.is_embedded() else metadata().import_errors()).items()
        if _is_ours(name)
    ]


def _known_syncs() -> dict[str, Declared] | None:
    with suppress(OSError, msgspec.DecodeError):
        text = (paths.home() / SYNCS).read_bytes()
        version, found = msgspec.json.decode(text, type=tuple[str, dict[str, Declared]])
        if version == _version_of_dags():
            return found
    return None


def dags_if_all_is_well(database: Path) -> list[dict[str, Any]] | None:
    """As `dags`, with no import of Airflow. None if only Airflow can tell."""
    if not (database.exists() and internals.is_tested()) or _known_syncs() is None:
        return None
    if (rows := direct.last_runs_in_sqlite(database)) is None:
        return None
    return [
        _entry(dag, bool(is_paused), state, end and _utc(end), run_id)
        | _times(
            (how, _utc(a), _utc(b))
            for how, a, b in direct.run_times_in_sqlite(database, dag, RUNS_SHOWN)
        )
        for dag, is_paused, file, state, end, run_id in rows
        if _is_ours(file)
    ]


def _utc(text: str) -> datetime:
    return datetime.fromisoformat(f"{text}Z")


def _times(newest_first: Iterable[tuple[str, datetime | None, datetime | None]]) -> dict[str, Any]:
    """Under `elt run`, Airflow gives a run its logical date as its start. So each begins no earlier than `run_after`."""
    found = [
        {
            "state": str(state),
            "ended_at": end.isoformat(),
            "seconds": round((end - start).total_seconds(), 1),
        }
        for state, start, end in newest_first
        if start and end and end >= start
    ]
    return {"runs": found[::-1]}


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


def own_dag_ids() -> set[str]:
    """Also of DAGs that have been deleted, unless this Airflow has other people's too."""
    if setup.in_other_airflow():
        return {dag.dag_id for dag in metadata().dags() if _is_ours(dag.relative_fileloc)}
    return {dag.dag_id for dag in metadata().dags()} | {run.dag_id for run in metadata().runs()}


def _is_ours(dag_file: str | None) -> bool:
    if not dag_file:
        return False
    if (project := current_project()).is_bundle:  # it may be anywhere below the DAG folder
        return any(project.has_dag_file(folder / dag_file) for folder in project.root.parents)
    return (project.dags / dag_file).exists()


def dags() -> list[dict[str, Any]]:
    found, retrying = [], {run.dag_id: run for run in metadata().retrying_runs()}
    for dag in metadata().dags():
        if dag.is_stale or not _is_ours(dag.relative_fileloc):
            continue
        last = metadata().last_runs(dag.dag_id, RUNS_SHOWN)
        if not (run := retrying.get(dag.dag_id) or next(iter(last), None)):
            found.append(_entry(dag.dag_id, dag.is_paused, None, None, None))
            continue
        state = "retrying" if dag.dag_id in retrying else str(run.state)
        found.append(_entry(dag.dag_id, dag.is_paused, state, run.end_date, run.run_id))
        found[-1] |= _times(
            (each.state, each.start_date and max(each.start_date, each.run_after), each.end_date)
            for each in last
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
        "runs": [],
    }
