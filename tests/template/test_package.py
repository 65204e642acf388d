"""`elt` as a package: what it imports, and its wheel."""

import ast
import re
import shutil
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from projects import REPOSITORY, clean_environment, run

PACKAGE = REPOSITORY / "template" / "elt"
PUBLIC_AIRFLOW = r"airflow\.(sdk(\.(exceptions|io|log|serde))?|exceptions|listeners|plugins_manager|policies|providers\..*)"
# Imported only to handle the user's own object or choice, or by the build.
NOT_OURS = {
    "celery",
    "hatchling",
    "polars",
    "selection",
}  # the last is beside the file that imports it


def imports():
    for file in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield file.name, node.module


def test_every_import_is_declared():
    text = re.sub(r"\{%.*%\}", "", (PACKAGE.parent / "pyproject.toml.jinja").read_text())
    platform = tomllib.loads(text)["dependency-groups"]["platform"]
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in platform}
    providers = packages_distributions()
    outside = {name.partition(".")[0] for _, name in imports()} - {"elt", *sys.stdlib_module_names}
    undeclared = {
        name
        for name in outside - NOT_OURS
        if not any(each.lower().replace("_", "-") in declared for each in providers[name])
    }
    assert undeclared == set()


def test_only_one_module_goes_beyond_airflows_public_interface():
    private = {
        file
        for file, name in imports()
        if name.startswith("airflow") and not re.fullmatch(PUBLIC_AIRFLOW, name)
    }
    assert private == {"internals.py"}


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, elt; from elt import Ref, database, lake, sources; print(*sys.modules)"
    assert not {"airflow", "pyarrow", "duckdb"} & set(
        run(sys.executable, "-c", code).stdout.split()
    )


def test_the_users_linters_leave_the_package_alone(make_project):
    project = make_project(example=False)
    project.write("elt/careless.py", "import os\n")
    project.run("ruff", "check", "--no-cache", ".", "elt/careless.py")


@pytest.mark.slow
def test_the_wheel_runs_the_example_with_the_project_elsewhere(make_project, tmp_path):
    project = make_project()
    run("uv", "build", "--wheel", "--out-dir", tmp_path, cwd=project.path)
    shutil.rmtree(project.path / "elt")
    (wheel,) = tmp_path.glob("*.whl")
    run("uv", "venv", "--python", sys.executable, "clean", cwd=tmp_path)
    newest = tomllib.loads(project.read("pyproject.toml"))["tool"]["uv"]["exclude-newer"]
    install = ("uv", "pip", "install", "--python=clean", f"--exclude-newer={newest}", wheel)
    run(*install, cwd=tmp_path)

    def elt(*arguments):
        variables = clean_environment() | {"ELT_PROJECT": str(project.path)}
        return run(tmp_path / "clean/bin/elt", *arguments, cwd=tmp_path, env=variables).stdout

    elt("run", "nyc_taxi_elt", "--from", "2023-01", "--param", "source=sample")
    assert "788" in elt("sql", "select sum(trips) from marts.daily_trips")
    assert "Wrote dags/more.py" in elt("new", "more", "--from", "python")


@pytest.mark.slow
def test_every_dependency_has_a_wheel_for_intel_macs(make_project):
    project = make_project(executor="celery", warehouse="postgres")
    mac = ("--python-platform=x86_64-apple-darwin", "--no-build", "--no-install-project")
    planned = project.run(
        "uv", "sync", "--dry-run", "--python", sys.executable, *mac, MACOSX_DEPLOYMENT_TARGET="14.0"
    )
    assert "+ lazy-object-proxy" in planned.stderr
