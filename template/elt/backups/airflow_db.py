"""Airflow's database as one file: a copy of SQLite's, or each table of Postgres's, all of one moment."""

import json
import re
import shutil
import sqlite3
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from elt.deploy import embedded
from elt.errors import Conflict, EltError, Refused
from elt.project import settings, setup
from elt.project.waiting import with_retries

# The first is the new database's own. The others are of processes and browsers that are gone.
LEFT_OUT = re.compile(r"alembic_version.*|job|session|_airflow_.*|celery_.*")
# No scheduler would take over the tasks that were running, and their run would keep the next from starting.
END_OPEN_RUNS = [
    "update task_instance set state = 'failed', end_date = now() where state in ('scheduled', 'queued', 'running', 'restarting', 'deferred', 'up_for_retry', 'up_for_reschedule')",
    "update dag_run set state = 'failed', end_date = now() where state = 'running'",
    # `elt run` had switched these on for its own runs alone.
    """update dag set is_paused = true where allowed_run_types::jsonb = '["manual"]'""",
]
TABLES = """select relname, array(select quote_ident(attname) from pg_attribute where attrelid = pg_class.oid and attnum > 0
    and not attisdropped and attgenerated = '' order by attnum) from pg_class where relkind = 'r' and relnamespace = current_schema()::regnamespace"""
FOREIGN_KEYS = """select conrelid::regclass::text, quote_ident(conname), pg_get_constraintdef(oid) from pg_constraint
    where contype = 'f' and connamespace = current_schema()::regnamespace"""


def kind() -> str:
    """Empty where it is not ours, or there is none yet."""
    if setup.is_embedded():
        return "SQLite" if _file().exists() else ""
    return "Postgres" if setup.in_stack() else ""


def dump(file: Path) -> None:
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        if setup.is_embedded():
            with closing(sqlite3.connect(_file(), timeout=60)) as source:
                source.execute("vacuum into ?", [str(copy := file.with_suffix(".db"))])
            archive.write(copy, "airflow.db")
            return
        with _postgres() as db:
            db.execute("set transaction isolation level repeatable read, read only")
            tables = {
                name: columns
                for name, columns in db.execute(TABLES)
                if not LEFT_OUT.fullmatch(name)
            }
            for name, columns in tables.items():
                with (
                    archive.open(name, "w", force_zip64=True) as stream,
                    db.cursor().copy(f'copy "{name}" ({", ".join(columns)}) to stdout') as rows,
                ):
                    stream.writelines(rows)
            counters = dict(
                db.execute(
                    "select sequencename, last_value from pg_sequences where schemaname = current_schema() and last_value > 0"
                )
            )
            about = {
                "airflow": version("apache-airflow-core"),
                "revision": _revision(db),
                "tables": tables,
                "counters": counters,
            }
            archive.writestr(".about", json.dumps(about))


def is_empty() -> bool:
    """It has no run."""
    if setup.is_embedded():
        if not (embedded.airflow_home() / "migrated").exists() or not _file().exists():
            return True
        with closing(sqlite3.connect(_file(), timeout=60)) as db:
            return not db.execute("select 1 from dag_run limit 1").fetchall()
    with _postgres() as db:
        return not db.execute("select 1 from dag_run limit 1").fetchall()


def put_back(file: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        if setup.is_embedded():
            if embedded.api_address():
                raise Refused("`elt dev` is using Airflow's database. Stop it, and run this again.")
            for old in _file().parent.glob("airflow.db*"):
                old.unlink()
            shutil.move(archive.extract("airflow.db", file.parent), _file())
            (embedded.airflow_home() / "migrated").write_text(
                "restored"
            )  # so the next command upgrades it
        else:
            with_retries(lambda: _into_postgres(archive), longest_pause=1)


def _into_postgres(archive: zipfile.ZipFile) -> None:
    """In one transaction. Its tables refer to each other in circles, so their foreign keys are made anew."""
    about = json.loads(archive.read(".about"))
    with _postgres() as db:
        if about["revision"] != _revision(db):
            raise Refused(
                f"The backup has the database of Airflow {about['airflow']}, and this is another version's. "
                "Restore it in a checkout of that time, and update the project afterwards."
            )
        tables = {
            name: about["tables"][name] for name, _ in db.execute(TABLES) if name in about["tables"]
        }
        keys, listed = (
            db.execute(FOREIGN_KEYS).fetchall(),
            ", ".join(f'"{name}"' for name in tables),
        )
        db.execute(f"lock table {listed}")
        for table, name, _ in keys:
            db.execute(f"alter table {table} drop constraint {name}")
        db.execute(f"truncate {listed}")
        for name, columns in tables.items():
            with (
                archive.open(name) as stream,
                db.cursor().copy(f'copy "{name}" ({", ".join(columns)}) from stdin') as rows,
            ):
                shutil.copyfileobj(stream, rows)
        for statement in END_OPEN_RUNS:
            db.execute(statement)
        for table, name, definition in keys:
            db.execute(f"alter table {table} add constraint {name} {definition}")
        for name, value in about["counters"].items():
            db.execute(
                "select setval(oid, greatest(%s, nextval(oid))) from pg_class where oid = to_regclass(quote_ident(%s))",
                [value, name],
            )


def _revision(db: Any) -> list[str]:
    return [each for (each,) in db.execute("select version_num from alembic_version")]


def _file() -> Path:
    return embedded.airflow_home() / "airflow.db"


@contextmanager
def _postgres() -> Iterator[Any]:
    import psycopg

    url = re.sub(
        r"^postgresql\+\w+", "postgresql", settings.setting("sql_alchemy_conn", "database")
    )
    try:
        with psycopg.connect(url) as db:
            yield db
    except psycopg.errors.DeadlockDetected:
        raise Conflict(
            "Airflow's own work stood in the way of its database. Run this again."
        ) from None
    except psycopg.Error as error:
        raise EltError(f"Airflow's database has failed: {str(error).splitlines()[0]}") from None
