"""`elt bundle`, on a plain Airflow that has never seen the project's config, image or packages."""

import json
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing, contextmanager

import psycopg
import pytest
from projects import clean_environment, files_of, run, wait_for

from elt.deploy import ports
from elt.project.connection_formats import as_json

VERSIONS = {
    "oldest": ["apache-airflow==3.3.1", "pyarrow==25.0.0"],
    "newest": [
        "apache-airflow>=3.3a0",
        "apache-airflow-core>=3.3a0",
        "apache-airflow-task-sdk>=1.3a0",
    ],
}
THEIRS = """
from airflow.sdk import dag, task
from elt import RETRIES  # even a DAG that borrows from the package is not ours

@dag(schedule=None)
def theirs():
    @task
    def each(n):
        return n
    @task(pool="their_pool")
    def pooled():
        pass
    each.expand(n=[1]) >> pooled()
theirs()
"""


class PlainAirflow:
    def __init__(self, folder, bundle, until, versions):
        self.home, self.bin = folder / "home", folder / "venv/bin"
        run("uv", "venv", "--seed", "--python", sys.executable, "venv", cwd=folder)
        install = (
            "uv",
            "pip",
            "install",
            "--python=venv",
            "--compile-bytecode",
            *[f"--exclude-newer={until}"] * (versions == "oldest"),
        )
        run(
            *install,
            *VERSIONS[versions],
            "-r",
            bundle / "requirements.txt",
            *bundle.glob("*.whl"),
            cwd=folder,
        )
        port = ports.free_port(18280)
        settings = run("bash", "-ac", f". '{bundle}/settings.env'; env | grep ^AIRFLOW").stdout
        self.env = clean_environment() | dict(line.split("=", 1) for line in settings.splitlines())
        self.env |= {
            "PATH": f"{self.bin}:/usr/bin:/bin",
            "TMPDIR": str(folder),
            "AIRFLOW_HOME": str(self.home),
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(port),
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{port}/execution/",
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__PARALLELISM": "2",
            "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
            "AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE": "False",
            "AIRFLOW__CORE__XCOM_BACKEND": "airflow.providers.common.io.xcom.backend.XComObjectStorageBackend",
            "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_PATH": f"file://{folder}/their_xcom",
            "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_THRESHOLD": "100",
            "AIRFLOW__ELT__WAREHOUSE_CONNECTION": "their_postgres",
        }

    def __call__(self, *arguments):
        return run(self.bin / "airflow", *arguments, cwd=self.home, env=self.env).stdout

    def rows(self, query):
        with closing(sqlite3.connect(self.home / "airflow.db", timeout=60)) as db:
            return db.execute(query).fetchall()

    @contextmanager
    def running(self):
        commands = (["api-server"], ["scheduler", "--skip-serve-logs"])
        with (self.home / "services.log").open("a") as log:
            options = {"cwd": self.home, "env": self.env, "stdout": log, "stderr": log}
            services = [
                subprocess.Popen([self.bin / "airflow", *each], **options) for each in commands
            ]
        try:
            wait_for(lambda: not ports.is_free(int(self.env["AIRFLOW__API__PORT"])), "the API")
            yield
        finally:
            for service in services:
                service.send_signal(signal.SIGTERM)
            for service in services:
                service.wait(120)

    def run_dag(self, dag, **conf):
        self("dags", "trigger", dag, "--conf", json.dumps(conf))
        active = "select 1 from dag_run where state in ('queued', 'running')"
        wait_for(lambda: not self.rows(active), dag, 600)
        logs = [log.read_text()[-2000:] for log in self.home.glob("logs/dag_id=*/**/*.log")]
        assert set(self.rows("select state from dag_run")) == {("success",)}, [
            log for log in logs if "error" in log
        ]

    def pools_of(self, task):
        return self.rows(
            f"select pool from task_instance where task_id = '{task}' order by start_date"
        )


@pytest.mark.slow
@pytest.mark.parametrize("versions", ["oldest", pytest.param("newest", marks=pytest.mark.next)])
def test_the_bundle_runs_on_a_plain_airflow(make_project, postgres, tmp_path, versions):
    project = make_project(warehouse="postgres")
    project.write("data/orders_2024-01-01.csv", "id,total\n1,2.5\n")
    project.elt("new", "orders", "--from", "data/orders_{date}.csv")
    project.write("dags/ours.py", THEIRS.replace("theirs", "ours").replace("each", "mapped"))
    project.elt("bundle", AIRFLOW__ELT__SHIP_FOLDERS="data")
    bundle = shutil.move(project.path / "build/bundle", tmp_path / "bundle")
    newest = tomllib.loads(project.read("pyproject.toml"))["tool"]["uv"]["exclude-newer"]
    shutil.rmtree(project.path)

    airflow, warehouse = PlainAirflow(tmp_path, bundle, newest, versions), postgres.new_database()
    assert not list(airflow.bin.glob("dbt*"))
    dags = airflow.home / "dags"
    shutil.copytree(bundle / "dags", dags / "data_team")
    (dags / "theirs.py").write_text(THEIRS)
    # As the official Compose file has it, which must not be taken for our project.
    (airflow.home / "config").mkdir()
    (airflow.home / "config/airflow.cfg").touch()
    run("chmod", "-R", "a-w", dags)
    before = files_of(dags)
    airflow("db", "migrate")
    airflow("pools", "import", bundle / "pools.json")
    airflow("pools", "set", "their_pool", "1", "Theirs")
    lake = json.dumps({"conn_type": "fs", "extra": {"path": str(tmp_path / "lake")}})
    airflow("connections", "add", "lake", "--conn-json", lake)
    airflow("connections", "add", "their_postgres", "--conn-json", as_json(warehouse))

    def trips():
        login = {"user": warehouse.login, "password": warehouse.password}
        with psycopg.connect(
            host=warehouse.host, port=warehouse.port, dbname=warehouse.schema, **login
        ) as db:
            return db.execute(
                "select count(distinct _partition), sum(trips) from marts.daily_trips"
            ).fetchone()

    airflow("dags", "reserialize")
    assert airflow.rows("select filename, stacktrace from import_error") == []
    with airflow.running():
        airflow.run_dag("nyc_taxi_elt", partition="2023-01", source="sample")
        for dag in ("orders", "theirs", "ours"):
            airflow.run_dag(dag)
    assert trips() == (1, 788)
    assert (airflow.pools_of("each"), airflow.pools_of("mapped")) == (
        [("default_pool",)],
        [("fanout",)],
    )
    assert list((tmp_path / "their_xcom").rglob("*"))

    # With no policy, and with dbt installed beforehand.
    (entry_points,) = tmp_path.glob("venv/lib/*/site-packages/copier_elt-*/entry_points.txt")
    entry_points.unlink()
    (python,) = tmp_path.glob("elt-*/dbt-*/bin/python")
    airflow.env |= {"AIRFLOW__ELT__DBT_PYTHON": str(python), "ELT_HOME": str(tmp_path / "new")}
    airflow("dags", "reserialize")
    with airflow.running():
        airflow.run_dag("nyc_taxi_elt", partition="2023-02", source="sample")
    assert trips()[0] == 2 and not list(tmp_path.glob("new/dbt-*"))
    assert files_of(dags) == before and not list(dags.rglob(".elt"))


def test_a_bundle_is_refused_where_it_would_do_harm(make_project):
    project = make_project(example=False)
    assert "holds other files" in project.elt("bundle", "--out", "dags", check=False).stderr
    assert "workers cannot share" in project.elt("bundle", check=False).stderr


@pytest.mark.slow
def test_a_bundle_replaces_only_itself_and_names_no_private_package_for_pypi(make_project):
    project = make_project(warehouse="postgres")
    project.edit("pyproject.toml", "\ndependencies = [", '\ndependencies = ["Corp_Util", "six",')
    project.write(
        "pyproject.toml",
        project.read("pyproject.toml") + '[tool.uv.sources]\ncorp-util = { path = "lib" }\n',
    )
    project.write("dags/old.py", "")
    assert "corp-util does not come from PyPI" in project.elt("bundle").stderr
    needs = project.read("build/bundle/requirements.txt")
    assert "six" in needs.split() and "corp" not in needs.lower()
    (project.path / "dags/old.py").unlink()
    assert {"psycopg[binary]==3.3.11", "pymysql==1.1.3", "pgpq==0.12.0"} <= set(needs.split())
    project.elt("bundle", "--no-example")
    bundled = files_of(project.path / "build/bundle/dags")
    assert "elt_project/dbt/dbt_project.yml" in bundled
    assert [name for name in bundled if re.search("old.py|nyc_taxi|sample", name)] == []
    project.write("build/bundle/dags/theirs.py", "")
    assert "such as dags/theirs.py" in project.elt("bundle", check=False).stderr
