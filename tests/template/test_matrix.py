"""Every combination of answers. A real tool runs once for each distinct input that it reads."""

import json
import re
import shutil
import sys
import tomllib
from configparser import ConfigParser
from fnmatch import fnmatch
from pathlib import Path, PureWindowsPath

import pytest
import yaml
from packaging.requirements import Requirement
from projects import (
    CHOICES,
    COMBINATIONS,
    DEFAULTS,
    QUESTIONS,
    REPOSITORY,
    Project,
    copy_template,
    files_of,
    run,
)

from elt.project.connection_formats import Connection, as_json

# What a choice brings: no project may have these without it.
BELONGS_TO = {
    ("warehouse", "postgres"): ["dbt-postgres", "pgpq"],
    **{("warehouse", name): [f"dbt-{name}"] for name in ("bigquery", "snowflake", "redshift")},
    ("stack", "compose"): ["infra/compose.yaml"],
    ("stack", "terraform"): ["infra/terraform/*"],
    ("stack", "kubernetes"): ["infra/kubernetes/*", "*-cncf-kubernetes"],
    ("package", "vendored"): ["elt/*"],
    ("example", True): ["*nyc_taxi*", "sample/*", "dbt/models/*.sql", "dbt/tests/*"],
}


@pytest.fixture(scope="module")
def render(tmp_path_factory):
    """Of the package, two files stand for all: a test below shows that no answer changes any."""
    done, template = {}, copy_template(tmp_path_factory.mktemp("template"))
    shutil.rmtree(package := template / "template/elt")
    package.mkdir()
    for name in ("pyproject.toml", ".gitattributes"):
        shutil.copy(REPOSITORY / "template/elt" / name, package)
    as_if_from_git = {"_src_path": "https://example.com/template.git", "_commit": "1"}

    def rendered(answers):
        key = tuple(answers.items())
        if key not in done:
            folder = tmp_path_factory.mktemp("p") / "my project"
            project = done[key] = Project(template, folder, **answers, **as_if_from_git)
            stack = "kubernetes" if answers["executor"] == "kubernetes" else answers["infra"]
            project.answers, project.files = answers | {"stack": stack}, files_of(project.path)
        return done[key]

    return rendered


@pytest.fixture(scope="module")
def projects(render):
    return [render(answers) for answers in COMBINATIONS]


def distinct(projects, *patterns):
    def inputs(project):
        files = project.files.items()
        return tuple(item for item in files if any(fnmatch(item[0], p) for p in patterns))

    return {key: project for project in projects if (key := inputs(project))}.values()


def requirements(text):
    """With the extras of the template's package spelled out."""
    ours = tomllib.loads((REPOSITORY / "template/elt/pyproject.toml").read_text())["project"]
    groups = tomllib.loads(text)["dependency-groups"].values()
    extras = {extra for group in groups for entry in group for extra in Requirement(entry).extras}
    chosen = [entry for extra in extras for entry in ours["optional-dependencies"][extra]]
    return {*ours["dependencies"], *chosen}


def test_the_matrix_is_the_full_product():
    assert CHOICES["xcom_backend"] == ["database", "object_storage", "parquet"]
    assert len(COMBINATIONS) >= 864


def test_files_are_finished_and_parse(projects):
    parsers = {
        ".yml": yaml.safe_load,
        ".yaml": yaml.safe_load,
        ".toml": tomllib.loads,
        ".json": json.loads,
        ".cfg": ConfigParser(interpolation=None).read_string,
    }
    templated = {path.stem for path in (REPOSITORY / "template").rglob("*.jinja")}
    for name, content in {item for project in projects for item in project.files.items()}:
        path = PureWindowsPath(name)
        assert not re.search(r'[<>:"|?*\\{}]|[ .](/|$)|\.jinja$', name), name
        assert not any(PureWindowsPath(part).is_reserved() for part in path.parts), name
        if path.suffix == ".parquet" or not content:
            continue
        text = content.decode()
        assert not re.search(r"[ \t]\n|\n\n\Z|[^\n]\Z|\A\n", text), name
        parsers.get(path.suffix, str)(text)
        if path.name in templated:
            assert not re.search(r"\{%(?! (end)?macro)|(?<!\$)\{\{(?! \(?env_var)|\n\n\n", text), (
                name
            )


def test_nothing_of_a_choice_not_taken(projects):
    for project in projects:
        packages = [re.split(r"[\[=>]", r)[0] for r in requirements(project.read("pyproject.toml"))]
        for (question, choice), patterns in BELONGS_TO.items():
            for pattern in patterns:
                has = any(fnmatch(name, pattern) for name in [*project.files, *packages])
                assert has == (project.answers[question] == choice), (project.answers, pattern)
        can_use_celery = (
            project.answers["executor"] == "celery" or project.answers["stack"] == "terraform"
        )
        assert ("celery" in packages) == can_use_celery


def test_dags_and_models_are_the_same_under_every_answer(projects):
    for example in (True, False):
        alike = [project for project in projects if project.answers["example"] == example]
        assert len(distinct(alike, "dags/*", "dbt/models/*", "dbt/macros/*", "dbt/tests/*")) == 1


def test_the_package_is_the_same_under_every_answer(make_project):
    ours = files_of(REPOSITORY / "template/elt")
    assert not [name for name in ours if "{" in name or name.endswith(".jinja")]
    assert [rule for rule in QUESTIONS["_exclude"] if "/elt" in rule] == [
        "{% if package | default('') == 'git' %}/elt{% endif %}"
    ]
    assert files_of(make_project(example=False).path / "elt") == ours


def test_a_project_that_depends_on_the_package_is_small(projects):
    for project in (each for each in projects if each.answers["package"] == "git"):
        texts = [text for name, text in project.files.items() if not name.endswith(".parquet")]
        assert sum(text.count(b"\n") for text in texts) < 3000


def test_pools_cap_what_the_layout_says_and_leave_slots_over(projects):
    for project in projects:
        pools = json.loads(project.read("config/pools.json"))
        assert all(pool.keys() == {"slots", "description"} for pool in pools.values())
        parallelism = re.search(r"^parallelism = (\d+)", project.read("config/airflow.cfg"), re.M)
        assert sum(pool["slots"] for pool in pools.values()) < int(parallelism[1])
        assert (pools["warehouse"]["slots"] > 1) == (project.answers["warehouse"] == "postgres")
        assert (len(pools) == 1) == (project.answers["pool_layout"] == "minimal")


def test_versions_agree_wherever_they_are_named(projects):
    texts = [
        content
        for project in distinct(projects, "infra/*", "*.toml")
        for content in project.files.values()
    ]
    texts += [
        path.read_bytes()
        for pattern in ("Makefile", "*.toml", "docs/*.md")
        for path in REPOSITORY.glob(pattern)
    ]
    for pattern in (
        rb"uv==[\d.]+",
        rb"exclude-newer = \S+",
        rb"\bpostgres:\d+\.[\w-]+",
        rb"valkey:[\d.]+\d",
        rb"seaweedfs:[\d.]+\d",
        rb"copier(?:==|@)([\d.]+)",
    ):
        assert len({found for text in set(texts) for found in re.findall(pattern, text)}) == 1, (
            pattern
        )


@pytest.mark.slow
def test_ruff_and_mypy(projects, mypy):
    installed = [project for project in projects if project.answers["package"] == "git"]
    for project in distinct(installed, "dags/*", "tests/*", "ruff.toml", "mypy.ini"):
        project.run("ruff", "check", "--no-cache")
        project.run("ruff", "format", "--check", "--no-cache")
        assert "note:" not in mypy(project).stdout


def test_dags_import(projects):
    with_dags = [project for project in projects if project.answers["example"]]
    folders = [project.path for project in distinct(with_dags, "dags/*", "config/*")]
    projects[0].elt("exec", "python", Path(__file__).with_name("import_dags.py"), *folders)


PARSE = """
import sys
from dbt.cli.main import dbtRunner
for folder in sys.argv[1:]:
    assert dbtRunner().invoke(["parse", "--project-dir", folder, "--profiles-dir", folder]).success
"""


def test_dbt_parses(projects):
    extras = {
        "postgres": {},
        "bigquery": {"project": "x"},
        "snowflake": {"account": "x", "database": "x", "warehouse": "x"},
        "redshift": {"staging_path": "s3://x"},
    }
    connections = {
        kind: as_json(Connection(kind, "h", 1, "d", "u", "hush", extra))
        for kind, extra in extras.items()
    }
    for kind in CHOICES["warehouse"]:  # in one process, since starting dbt is most of the time
        alike = distinct([each for each in projects if each.answers["warehouse"] == kind], "dbt/*")
        command = "exec", "python", "-c", PARSE, *(project.path / "dbt" for project in alike)
        said = (
            next(iter(alike)).elt(*command, AIRFLOW_CONN_WAREHOUSE=connections.get(kind, "")).stdout
        )
        assert said.count(f"adapter: {kind}") == len(alike) and "Deprecat" not in said


@pytest.mark.slow
def test_the_sql_is_clean(projects):
    for project in distinct(projects, "dbt/models/*.sql", "dbt/tests/*.sql"):
        project.run("sqlfluff", "lint", "dbt/models", "dbt/tests")


IMPORTS = """
import importlib.util
from airflow.executors.executor_loader import ExecutorLoader
from airflow.sdk.execution_time.xcom import XCom
ExecutorLoader.import_default_executor_cls()
if importlib.util.find_spec("celery"):
    import airflow.providers.celery.executors.celery_executor_utils
import adlfs, gcsfs, elt.readers.excel, elt.deploy.services.init
elt.warehouse.kind(elt.project.settings.setting("warehouse"))
print(XCom.__module__)
"""


@pytest.mark.slow
def test_each_set_of_dependencies_installs_and_imports(projects, make_project, tmp_path):
    # One environment is synced from set to set, so that most bytecode is compiled only once.
    variables = {
        "UV_PROJECT_ENVIRONMENT": str(tmp_path),
        "UV_COMPILE_BYTECODE": "0",
        "PYTHONPATH": "",
    }
    vendored = [each for each in projects if each.answers["package"] == "vendored"]
    for each in distinct(vendored, "pyproject.toml"):
        project = make_project(**{name: each.answers[name] for name in CHOICES})
        project.run("uv", "sync", "--no-group", "checks", "--python", sys.executable, **variables)
        variables |= {
            "AIRFLOW_CONFIG": str(project.path / "config/airflow.cfg"),
            "AIRFLOW_HOME": str(project.path / ".elt"),
        }
        imported = project.run(tmp_path / "bin/python", "-c", IMPORTS, **variables)
        assert imported.stdout.split()[-1] == "elt.xcom"


def varying(render, *questions):
    """The projects that differ in these answers alone. A test below shows that no other matters."""
    others = {name: value for name, value in DEFAULTS.items() if name not in questions}
    return [render(answers) for answers in COMBINATIONS if answers.items() >= others.items()]


INFRA_QUESTIONS = ("infra", "executor", "warehouse", "package")


def test_the_container_tools_see_every_distinct_input(projects, render):
    for pattern in ("infra/*", ".github/*"):
        some = varying(render, *INFRA_QUESTIONS)
        assert len(distinct(some, pattern)) == len(distinct(projects, pattern))


@pytest.mark.tools
def test_compose_terraform_and_workflows_are_valid(render):
    projects = varying(render, *INFRA_QUESTIONS)
    for project in distinct(projects, "infra/compose.yaml"):
        project.elt("sql", "select 1")  # makes the secrets
        settings = "COMPOSE_FILE=infra/compose.yaml\nELT_PORT=1\nELT_WAREHOUSE_PORT=2\n"
        project.write(".env", project.read(".env") + settings + "COMPOSE_PROJECT_NAME=x\n")
        assert project.run("docker", "compose", "config", "--quiet").stderr == ""
    for project in distinct(projects, "infra/terraform/*"):
        for program in ("tofu", "terraform"):
            for command in (["fmt", "-check"], ["init"], ["validate"]):
                project.run(program, "-chdir=infra/terraform", *command)
        project.run("tflint", "--chdir=infra/terraform")
    for project in distinct(projects, ".github/*"):
        project.run("bash", "-n", ".github/read-template.sh")
        project.run("actionlint", *project.path.glob(".github/workflows/*"))
    run("actionlint", *REPOSITORY.glob(".github/workflows/*"))
