import re
import shlex

import pytest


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
    assert "`--types 'n'='integer'`" in done.stderr
    assert (project.path / ".elt/lake/raw/n/all.parquet").read_bytes() == before
    project.elt(*shlex.split(re.search("`elt (exec .*?)`", done.stderr)[1]))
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
