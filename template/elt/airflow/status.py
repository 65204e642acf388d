"""What Airflow knows of the project's DAGs, for `elt status`."""

from typing import Any

from elt.airflow import internals, runs
from elt.project import current_project, setup


def broken_files() -> list[str]:
    # With no servers, nothing may have parsed the files since they changed.
    errors = (
        internals.parse_dags(current_project().dags).import_errors
        if setup.is_embedded()
        else internals.import_errors()
    )
    return [
        f"{name} does not import, so its DAG cannot run: {why.strip().splitlines()[-1]}"
        for name, why in errors.items()
        if _is_ours(name)
    ]


def _is_ours(dag_file: str) -> bool:
    if (project := current_project()).is_bundle:  # it may be anywhere below the DAG folder
        return any(project.has_dag_file(folder / dag_file) for folder in project.root.parents)
    return (project.dags / dag_file).exists()


def dags() -> list[dict[str, Any]]:
    found = []
    for dag, run in internals.last_runs():
        if not _is_ours(dag.relative_fileloc):
            continue
        has_failed = run is not None and run.state == "failed"
        found.append(
            {
                "dag": dag.dag_id,
                "paused": dag.is_paused,
                "state": run and str(run.state),
                "ended_at": run and run.end_date and run.end_date.isoformat(),
                "path": run and runs.path_of(run),
                "partition": run and runs.partition_of(run),
                "causes": runs.causes(run.dag_id, run.run_id) if has_failed else [],
            }
        )
    return found
