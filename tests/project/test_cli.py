import json
import re
import secrets
import shlex
import signal
import sys

import pytest
from projects import clean_environment, run, wait_for


@pytest.fixture(scope="module")
def project(make_project):
    return make_project(example=False)


def test_load_then_sql(project):
    project.write("in.csv", 'Name;Paid\n"a;""b""";true\n;false\n')
    assert "raw.t all: 2 rows loaded" in project.elt("load", "in.csv", "--table", "T").stdout
    done = project.elt("sql", "--csv", "select name, paid from raw.t")
    assert done.stdout == 'name,paid\n"a;""b""",true\n,false\n'
    assert "embedded" in done.stderr
    assert "first 100 rows" in project.elt("sql", "select * from range(101)").stdout


def test_a_refused_file_names_the_flag_and_leaves_the_lake(project):
    project.write("n.csv", "n\n1\n")
    project.elt("load", "n.csv", "--table", "n")
    before = (project.path / ".elt/lake/raw/n/all.parquet").read_bytes()
    project.write("n.csv", "n\n007\n")
    done = project.elt("load", "n.csv", "--table", "n", check=False)
    assert done.returncode == 1
    assert "`--types n=integer`" in done.stderr
    assert (project.path / ".elt/lake/raw/n/all.parquet").read_bytes() == before
    project.elt(*shlex.split(re.search("`elt (retype .*?)`", done.stderr)[1]))
    project.elt("load", "n.csv", "--table", "n")
    assert project.sql("select n from raw.n") == ["007"]


def test_the_stacks_connections_in_env_do_not_reach_a_local_run(project):
    project.write(".env", "AIRFLOW_CONN_WAREHOUSE=postgres://127.0.0.1:1/production\n")
    assert project.sql("select 1") == ["1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sql", "select * from nope"], "nope"),
        (["load", "nope.csv", "--table", "t"], "There is no file"),
        (["up"], "Docker is not installed"),
        (["sql", "--stack", "select 1"], "Docker is not installed"),
    ],
)
def test_errors_are_one_message(project, arguments, message):
    only_this_environment = project.env["PATH"].split(":")[0]
    done = project.elt(*arguments, check=False, PATH=only_this_environment)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_an_error_body_needs_force(project):
    project.write("in.json", '[{"id": 1}]')
    project.elt("load", "in.json", "--table", "api")
    project.write("in.json", '{"error": "Too many requests"}')
    assert "`--force`" in project.elt("load", "in.json", "--table", "api", check=False).stderr
    project.elt("load", "in.json", "--table", "api", "--force")
    assert project.sql("select error from raw.api") == ["Too many requests"]


def test_reload_names_a_damaged_file_and_goes_on(project, tmp_path):
    home = {"ELT_HOME": str(tmp_path)}
    project.write("r.csv", "n\n1\n")
    for partition in "abc":
        project.elt("load", "r.csv", "--table", "r", "--partition", partition, **home)
    (tmp_path / "warehouse.duckdb").unlink()
    (tmp_path / "lake/raw/r/a.parquet").write_bytes(b"PAR1 and no more")
    done = project.elt("reload", "--no-dbt", check=False, **home)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "raw/r/a.parquet" in done.stderr
    assert project.sql("select _partition from raw.r order by 1", **home) == ["b", "c"]


@pytest.mark.parametrize("kilobytes", [100, 3000])
def test_a_full_disk_is_one_message_and_loses_nothing(project, tmp_path, kilobytes):
    home = {"ELT_HOME": str(tmp_path)}
    project.write("full.csv", "n\nfirst\n")
    project.elt("load", "full.csv", "--table", "t", **home)
    project.write(
        "full.csv", "n\n" + "".join(f"x{secrets.token_hex(12)}\n" for _ in range(110_000))
    )
    limited = f"ulimit -f {kilobytes}; exec elt load full.csv --table t"
    done = project.run("bash", "-c", limited, check=False, **home)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "disk" in done.stderr
    assert project.sql("select n from raw.t", **home) == ["first"]


SLOW = """
import pathlib, time
from airflow.sdk import DAG, task

with DAG("slow"):
    @task
    def wait():
        pathlib.Path("started").touch()
        time.sleep(600)
    wait()
"""


def test_outside_a_project_the_command_says_so(tmp_path):
    done = run(sys.executable, "-m", "elt", "sql", "select 1", cwd=tmp_path, check=False)
    assert "is not a project" in done.stderr and "ELT_PROJECT" in done.stderr


def test_the_project_is_found_from_a_folder_in_it_or_by_a_setting(project, tmp_path):
    ask = (sys.executable, "-m", "elt", "sql", "select '00501' as zip")
    inside = run(*ask, cwd=project.path / "dbt")
    outside = run(*ask, cwd=tmp_path, env=clean_environment() | {"ELT_PROJECT": str(project.path)})
    assert str(project.path) in inside.stderr and "00501" in inside.stdout
    assert (outside.stdout, outside.stderr) == (inside.stdout, inside.stderr)


@pytest.mark.slow
def test_sigterm_stops_a_run(project):
    project.write("dags/slow.py", SLOW)
    with project.start("run", "slow") as process:
        try:
            wait_for((project.path / "started").exists, "the task")
            process.terminate()
            assert process.wait(30) == -signal.SIGTERM
        finally:
            process.kill()


@pytest.mark.slow
def test_a_script_reads_a_database_with_no_import_of_airflow(make_project, source_of):
    project, source = make_project(example=False), source_of("sqlite")
    source("create table t (n int)")
    project.write(".env", f"AIRFLOW_CONN_OPS='{source.variable}'\n")
    code = "from elt import database, lake; lake.write(database.Table('ops', 't'), table='t')"
    said = project.elt(
        "exec", "python", "-c", f"{code}; import sys; print('airflow' in sys.modules)"
    )
    assert said.stdout.split()[-1] == "False"


COMPLETE = """eval "$(register-python-argcomplete elt)"
COMP_LINE=$1 COMP_POINT=${#1} COMP_TYPE=9
$(complete -p elt | sed 's/.*-F \\([^ ]*\\).*/\\1/') elt 2>/dev/null
printf '%s\\n' "${COMPREPLY[@]}"
"""


def test_the_shell_completes_commands_flags_and_dags(make_project):
    project = make_project()
    project.write("dags/more/other.py", "with DAG(dag_id='nightly'): ...")
    project.write("dags/broken.py", "def (")

    def offered(typed):
        return project.run("bash", "-c", COMPLETE, "bash", typed).stdout.split()

    assert offered("elt re") == ["reload", "retype", "remove", "restore"]
    assert offered("elt run --f") == ["--from", "--full"]
    assert offered("elt run n") == ["nightly", "nyc_taxi_elt"]


def test_a_cause_is_named_once_however_many_tables_and_tries_meet_it(make_project, source_of):
    project, source = make_project(example=False), source_of("postgres")
    source(*(f"create table t{n} (id int primary key)" for n in range(12)))
    tables = {f"t{n}": ["id"] for n in range(12)}
    project.write(
        "dags/shop.py",
        "from airflow.sdk import DAG\nfrom elt import RETRIES, sync_tables\n"
        f"with DAG('shop', default_args=RETRIES | {{'retries': 1}}):\n    sync_tables('ops', {tables}, into='shop_{{table}}')\n",
    )
    wrong = json.dumps(json.loads(source.variable) | {"login": "nobody_here"})
    done = project.elt("run", "shop", check=False, AIRFLOW_CONN_OPS=wrong)
    assert done.returncode and (done.stdout + done.stderr).count("nobody_here") == 1, done.stdout
