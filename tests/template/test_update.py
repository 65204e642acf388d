"""`copier update`, to other answers and to a newer template."""

import json
import shutil
from pathlib import Path

import pytest
from projects import CHOICES, DEFAULTS, REPOSITORY, Project, commit, copy_template, files_of, run

CHANGES = [(name, value) for name in CHOICES for value in CHOICES[name] if value != DEFAULTS[name]]
CHANGES.append(("project_name", "Renamed"))
FIRST = DEFAULTS | {"project_name": "Test Project"}
RELEASES = [
    line
    for line in Path(__file__).with_name("releases.txt").read_text().splitlines()
    if line and not line.startswith("#")
]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = copy_template(tmp_path_factory.mktemp("source"))
    commit(folder)
    return folder


def live_in(project):
    """Returns the text that each edited file must keep."""
    project.write("data/orders.csv", "id,total\n1,2.5\n")
    project.elt("new", "orders", "--from", "data/orders.csv")
    project.elt("load", "data/orders.csv", "--table", "orders")
    project.write(".env", project.read(".env") + "AIRFLOW_CONN_CRM='sqlite:///hush'\n")
    project.edit("dags/nyc_taxi_elt.py", "recent_partitions(4)", "recent_partitions(3)")
    (project.path / "dbt/tests/nyc_taxi_each_day_appears_once.sql").unlink()
    project.run("uv", "add", "--frozen", "humanize")
    project.edit("config/airflow.cfg", "parallelism = 16", "parallelism = 24")
    project.write(
        "config/airflow.cfg", project.read("config/airflow.cfg") + "\n[api]\ninstance_name = Ours\n"
    )
    pools = json.loads(project.read("config/pools.json"))
    pools["ours"] = {"slots": 2, "description": "Added"}
    project.write("config/pools.json", json.dumps(pools, indent=2) + "\n")
    project.write("config/pools.override.json", '{"heavy": {"slots": 1}}\n')
    return [
        ("dags/orders.py", "data/orders.csv"),
        ("dbt/models/staging/orders/stg_orders.sql", "total"),
        ("pyproject.toml", '"humanize"'),
        ("config/airflow.cfg", "parallelism = 24"),
        ("config/airflow.cfg", "instance_name = Ours"),
        ("config/pools.json", '"ours"'),
        ("config/pools.override.json", "heavy"),
    ]


def private_files(project):
    paths = [project.path / ".env", *(project.path / ".elt").rglob("*")]
    return {path: path.read_bytes() for path in paths if path.is_file()}


def update_and_check(project, edits, **changes):
    private = private_files(project)
    project.update(**changes)
    assert run("git", "ls-files", "--unmerged", cwd=project.path).stdout == ""
    for name, content in files_of(project.path).items():
        assert b"<" * 7 not in content and not name.endswith(".rej"), name
    for name, text in edits:
        assert text in project.read(name), name
    assert private_files(project) == private
    json.loads(project.read("config/pools.json"))


@pytest.fixture(scope="module")
def fresh(source, tmp_path_factory):
    return Project(source, tmp_path_factory.mktemp("fresh"))


@pytest.fixture(scope="module")
def lived_in(source, tmp_path_factory):
    project = Project(source, tmp_path_factory.mktemp("lived") / "in here")
    project.edits = live_in(project)
    return project


@pytest.mark.parametrize(("name", "value"), CHANGES)
def test_an_untouched_project_becomes_a_fresh_render(source, fresh, tmp_path, name, value):
    original = files_of(fresh.path)
    fresh.update(**{name: value})
    assert files_of(fresh.path) == files_of(Project(source, tmp_path, **{name: value}).path)
    fresh.update(**{name: FIRST[name]})
    assert files_of(fresh.path) == original


@pytest.mark.parametrize(
    ("name", "value"), [change for change in CHANGES if change[0] != "example"]
)
def test_a_lived_in_project_keeps_every_edit(lived_in, name, value):
    edits = [*lived_in.edits, ("dags/nyc_taxi_elt.py", "recent_partitions(3)")]
    for answer in (value, FIRST[name]):
        update_and_check(lived_in, edits, **{name: answer})
    assert not (lived_in.path / "dbt/tests/nyc_taxi_each_day_appears_once.sql").exists()


def test_with_every_answer_changed_the_pipeline_runs(lived_in):
    lived_in.edit(
        "config/pools.json", '"extract": {\n    "slots": 3', '"extract": {\n    "slots": 5'
    )
    edits = [*lived_in.edits, ("config/pools.json", '"slots": 5')]
    update_and_check(lived_in, edits, example=False)
    update_and_check(lived_in, edits, **dict(CHANGES) | {"example": True})
    assert "1 rows already loaded" in lived_in.elt("run", "orders").stdout


def earlier_version(folder):
    """Until there is a release: this template, with a change in each kind of file."""
    template = copy_template(folder) / "template"
    for name, new, old in [
        ("pyproject.toml.jinja", '"duckdb==2.0.1"', '"duckdb==2.0.0"'),
        ("config/airflow.cfg.jinja", "refresh_interval = 10", "refresh_interval = 300"),
        ("dags/nyc_taxi_elt.py", "days=125", "days=100"),
        ("elt/sources.py", "TIMEOUT_SECONDS = 60", "TIMEOUT_SECONDS = 6"),
    ]:
        text = (template / name).read_text()
        assert new in text
        (template / name).write_text(text.replace(new, old))
    (template / "elt/retired.py").write_text("")
    (template / "elt/cli/reload.py").unlink()
    commit(folder, "Earlier")


def release_the_working_tree(folder):
    shutil.rmtree(folder / "template")
    commit(copy_template(folder), "Newer")


@pytest.mark.parametrize("release", RELEASES or [None])
def test_a_newer_template(tmp_path, release):
    source = tmp_path / "source"
    if release:
        run("git", "clone", "--quiet", "--no-tags", REPOSITORY, source)
        run("git", "checkout", "--quiet", "-B", "main", release, cwd=source)
    else:
        earlier_version(source)
    untouched, used, without = (Project(source, tmp_path / name) for name in "abc")
    edits = live_in(used)
    commit(without.path)
    (without.path / "dags/nyc_taxi_elt.py").unlink()
    release_the_working_tree(source)

    untouched.update()
    assert files_of(untouched.path) == files_of(Project(source, tmp_path / "new").path)
    update_and_check(without, [])
    assert not (without.path / "dags/nyc_taxi_elt.py").exists()
    update_and_check(used, [*edits, ("dags/nyc_taxi_elt.py", "recent_partitions(3)")])
    assert used.read("elt/sources.py") == untouched.read("elt/sources.py")
    used.elt("run", "orders")
    assert used.sql("select id, total from staging.stg_orders") == ["1,2.5"]


def test_a_conflict_cannot_be_committed_or_pass_ci(source, tmp_path):
    project = Project(source, tmp_path / "project")
    commit(project.path)
    project.edit("config/airflow.cfg", "executor = LocalExecutor", "executor = ours.Executor")
    project.update(executor="celery")
    project.write("notes.txt.rej", "a hunk\n")
    hooks = {
        "PRE_COMMIT_HOME": str(tmp_path / "hooks"),
        "SKIP": "ruff-check,ruff-format,mypy,sqlfluff",
    }
    project.run("pre-commit", "install", **hooks)
    project.run("git", "add", "--all")
    assert "pre-commit run --all-files" in project.read(".github/workflows/ci.yml")
    for command in (["git", "commit", "--message=Update"], ["pre-commit", "run", "--all-files"]):
        done = project.run(*command, check=False, **hooks)
        assert done.returncode == 1
        assert "config/airflow.cfg" in done.stdout + done.stderr
        assert "notes.txt.rej" in done.stdout + done.stderr
