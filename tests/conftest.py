import compileall
import gc
import os
import random
import shutil
import signal
import tempfile
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from py_compile import PycInvalidationMode

import pytest
from projects import REPOSITORY, Project, copy_template
from servers import POSTGRES_18, REAL_MYSQL, mongo_server, mysql_server, postgres_server
from source_under_test import Source
from stand_ins import warehouses
from stand_ins.shims import loopback_only
from warehouse_under_test import ACCOUNT, in_its_words, variables_for

from elt.project.connection_formats import as_json

gc.set_threshold(100_000)  # as `elt` does; with Airflow imported, each collection is slow

# Importing Airflow writes to its home, which must not be the developer's own.
AIRFLOW_HOME = tempfile.TemporaryDirectory()
os.environ["AIRFLOW_HOME"] = AIRFLOW_HOME.name
if not ACCOUNT:
    os.environ.update(warehouses.NO_CLOUD)
    loopback_only.install()


def pytest_unconfigure():
    AIRFLOW_HOME.cleanup()


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    return copy_template(tmp_path_factory.mktemp("template"))


@pytest.fixture(scope="session")
def make_project(template, tmp_path_factory):
    """Each project gets the package's bytecode, which its first command would take seconds to compile."""
    compiled = shutil.copytree(
        template / "template/elt", tmp_path_factory.mktemp("bytecode") / "elt"
    )
    compileall.compile_dir(compiled, quiet=1, invalidation_mode=PycInvalidationMode.CHECKED_HASH)

    def make(**answers):
        project = Project(template, tmp_path_factory.mktemp("p") / "my project", **answers)
        for cache in compiled.rglob("__pycache__") if (project.path / "elt").exists() else ():
            shutil.copytree(
                cache, project.path / cache.relative_to(compiled.parent), copy_function=os.link
            )
        return project

    return make


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def mysql():
    with mysql_server() as server:
        yield server


@pytest.fixture(scope="session")
def postgres18():
    with postgres_server(POSTGRES_18) as server:
        yield server


@pytest.fixture(scope="session")
def mysql9():
    with mysql_server(mysqld=REAL_MYSQL) as server:
        yield server


@pytest.fixture(scope="session")
def lone_mongo():
    with mongo_server(is_replica_set=False) as server:
        yield server


@pytest.fixture(scope="session")
def replica_set():
    with mongo_server(is_replica_set=True) as server:
        yield server


@pytest.fixture
def mongo_of(request, monkeypatch):
    """Gives an empty database of `lone_mongo` or `replica_set`, as the connection `ops`."""

    def make(kind):
        server, name = request.getfixturevalue(kind), f"d{os.urandom(4).hex()}"
        monkeypatch.setenv("AIRFLOW_CONN_OPS", as_json(replace(server.connection, schema=name)))
        return server.client[name]

    return make


@pytest.fixture
def source_of(request, tmp_path, monkeypatch):
    """Makes an empty source database of a kind, as the connection `ops`."""
    with ExitStack() as opened:

        def make(kind, **extra):
            source = opened.enter_context(closing(Source(kind, request, tmp_path, extra)))
            monkeypatch.setenv("AIRFLOW_CONN_OPS", source.variable)
            return source

        yield make


@pytest.fixture(scope="session")
def stand_in(request, tmp_path_factory):
    """Starts a cloud warehouse's stand-in when it is first asked for."""
    running = {}
    with ExitStack() as servers:

        def started(kind):
            if kind not in running:
                running[kind] = servers.enter_context(
                    warehouses.START[kind](tmp_path_factory.mktemp(kind))
                )
            return running[kind]

        yield started
    if "bigquery" in running and request.config.getoption("zetasql"):
        assert warehouses.refused_by_zetasql(running["bigquery"]) == []


@pytest.fixture
def project_on(request, make_project):
    """Makes a project whose runs with no servers fill a warehouse of this kind."""
    with ExitStack() as in_use:

        def make(kind, **answers):
            project = make_project(warehouse=kind, **answers)
            project.env |= in_use.enter_context(variables_for(kind, request))
            prefix = project.env.get("AIRFLOW__ELT__SCHEMA_PREFIX", "")
            project.in_its_words = partial(in_its_words, kind=kind, prefix=prefix)
            if not ACCOUNT:
                project.env["PYTHONPATH"] += f"{os.pathsep}{warehouses.SHIMS}"
            return project

        yield make


@pytest.fixture(scope="session")
def real_data():
    if "REAL_DATA" not in os.environ:
        pytest.skip("REAL_DATA names no folder; see docs/testing.md")
    return Path(os.environ["REAL_DATA"])


@pytest.fixture(scope="session")
def mypy(tmp_path_factory):
    """With one cache, Airflow's own types are checked only once."""
    cache = tmp_path_factory.mktemp("mypy")
    if (warm := REPOSITORY / "template" / ".mypy_cache").exists():
        shutil.copytree(warm, cache, dirs_exist_ok=True)
    return lambda project: project.run("mypy", "--cache-dir", cache, PYTHONPATH="")


def pytest_sessionstart():
    # Tests stop their programs as Ctrl-C does. A run that was started with `&` would pass on
    # to those that it ignores the signal, and then wait for them for good.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--shuffle", type=int, metavar="SEED", help="shuffle the tests of each file")
    parser.addoption("--zetasql", action="store_true", help="analyse all that BigQuery was sent")


def pytest_collection_modifyitems(config, items):
    if (seed := config.getoption("shuffle")) is not None:
        random.Random(seed).shuffle(items)
    # The long files go first, so that no core is left alone with one at the end.
    items.sort(key=lambda item: (item.path.parent.name == "package", item.path))
