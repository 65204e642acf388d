"""The drivers that only some sources need. Each is an extra of this package."""

import importlib
import os
import subprocess
import tomllib
from collections.abc import Iterable
from importlib.util import find_spec

from packaging.requirements import Requirement

from elt.errors import EltError, Refused
from elt.project import Project

PACKAGE = "copier-elt"
MODULES = {
    "mongodb": "pymongo",
    "mysql-log": "pymysqlreplication",
    "pgp": "pysequoia",
    "singer": "uv",
}


def need(extra: str) -> None:
    if not find_spec(MODULES[extra]):
        raise Refused(
            f"This source needs a driver that is not installed. Run: uv add '{PACKAGE}[{extra}]'. For the stack, run `elt up` after that."
        )


def among(requirements: Iterable[str]) -> set[str]:
    return {
        extra
        for each in map(Requirement, requirements)
        if each.name == PACKAGE
        for extra in each.extras
    }


def add(project: Project, extra: str) -> None:
    """To the project's dependencies, and to the environment that this command runs in."""
    declared = tomllib.loads((project.root / "pyproject.toml").read_text("utf-8"))["project"]
    if extra in among(declared.get("dependencies", ())):
        return need(extra)
    is_installed = find_spec(MODULES[extra]) and not (project.root / "uv.lock").exists()
    command = [
        os.environ.get("UV", "uv"),
        "add",
        "--quiet",
        *["--frozen"] * bool(is_installed),
        f"{PACKAGE}[{extra}]",
    ]
    try:
        done = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
    except FileNotFoundError:
        return need(extra)
    if done.returncode:
        raise EltError(f"uv could not add the driver, {PACKAGE}[{extra}].\n{done.stderr[-2000:]}")
    print(f"Added {PACKAGE}[{extra}] to pyproject.toml")
    importlib.invalidate_caches()
    return need(extra)
