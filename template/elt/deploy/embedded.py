"""Airflow with no servers: SQLite, a lake folder and DuckDB, all under `.elt/`."""

import os
import sqlite3
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from elt import _proxies
from elt.airflow import internals
from elt.airflow.metadata import metadata
from elt.project import connections, current_project, env_file, paths, settings
from elt.project.connection_formats import as_json

# In `.env` these name the stack's lake and warehouse, which a local run must not touch.
FOR_THE_STACK = ("AIRFLOW_CONN_LAKE", "AIRFLOW_CONN_WAREHOUSE")


def airflow_home() -> Path:
    return paths.home() / "airflow"


def activate() -> None:
    """Point this process, and those it starts, at the embedded set-up. Call before Airflow loads."""
    airflow_home().mkdir(parents=True, exist_ok=True)
    project = current_project()
    # The shell's prefix outranks that of `.env`, under either of its names.
    has_prefix = any(name in os.environ for name in settings.PREFIX_VARIABLES)
    left_out = (*FOR_THE_STACK, *(settings.PREFIX_VARIABLES if has_prefix else ()))
    paths.remove_abandoned_values()
    for name, value in env_file.ensure(env_file.SECRETS).items():
        if name not in left_out:
            os.environ.setdefault(name, value)
    for name, connection in connections.embedded().items():
        os.environ.setdefault(f"AIRFLOW_CONN_{name.upper()}", as_json(connection))
    os.environ.update(
        ELT_SETUP="embedded",
        ELT_PROJECT=str(project.root),
        AIRFLOW_HOME=str(airflow_home()),
        AIRFLOW_CONFIG=str(project.config),
        AIRFLOW__CORE__DAGS_FOLDER=str(project.dags),
        AIRFLOW__CORE__PLUGINS_FOLDER=str(project.root / "plugins"),
        AIRFLOW__CORE__EXECUTOR="LocalExecutor",
        AIRFLOW__CORE__AUTH_MANAGER=internals.SIMPLE_LOGIN,
        AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE=str(airflow_home() / "passwords.json"),
        AIRFLOW__DATABASE__SQL_ALCHEMY_CONN=f"sqlite:///{airflow_home()}/airflow.db?timeout=60",
        AIRFLOW__LOGGING__REMOTE_LOGGING="False",
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}",
    )
    _proxies.bypass_own_hosts()


def migrate() -> None:
    """Make or upgrade Airflow's database. A stamp spares later calls the seconds that takes."""
    from importlib.metadata import version

    database, stamp = airflow_home() / "airflow.db", airflow_home() / "migrated"
    with paths.lock("migration"):
        done = stamp.read_text() if stamp.exists() else ""
        if done == version("apache-airflow-core") and database.exists():
            return
        if not done:
            database.unlink(missing_ok=True)  # half made by a run that was killed
        metadata().migrate()
        with closing(sqlite3.connect(database)) as db:
            db.execute("pragma journal_mode = wal")  # so that readers do not block the scheduler
        stamp.write_text(version("apache-airflow-core"))


def wipe_free_space() -> None:
    """SQLite's files keep what is deleted."""
    with closing(sqlite3.connect(airflow_home() / "airflow.db", timeout=60)) as db:
        db.executescript("vacuum; pragma wal_checkpoint(truncate)")


def scheduler_lock(port: int | None = None) -> ExitStack:
    """Marks `elt dev` as running on the port. Raises TimeoutError if it runs already."""
    with ExitStack() as held:
        held.enter_context(paths.lock("scheduler", waits=False))
        (airflow_home() / "port").write_text(str(port or ""))
        return held.pop_all()


def api_address() -> str | None:
    """Where `elt dev` serves Airflow's API, if it is running."""
    with suppress(TimeoutError), scheduler_lock():
        return None
    port = (airflow_home() / "port").read_text()
    return f"127.0.0.1:{port}" if port else None
