"""Finds the Python that has dbt. Another Airflow's own packages may conflict with dbt's."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from elt.errors import EltError, Refused
from elt.project import Project, paths, settings
from elt.tables import names

REQUIREMENTS = "dbt-requirements.txt"  # in a bundle's project


def python(project: Project) -> str:
    if given := settings.setting("dbt_python"):
        if not os.access(given, os.X_OK):
            raise Refused(
                f"[elt] dbt_python is {given}, which is no program on this machine. "
                "Name the Python of dbt's environment, or leave the setting out."
            )
        return given
    return (
        _installed_on_first_use(project.root / REQUIREMENTS)
        if project.is_bundle
        else sys.executable
    )


def run_dbt(
    project: Project, logs: Path, *arguments: str, connection: Mapping[str, str] = {}
) -> subprocess.CompletedProcess[str]:
    command = [python(project), "-P", "-c", "from dbt.cli.main import cli; cli()", *arguments]
    return subprocess.run(
        [*command, "--no-use-colors", f"--log-path={logs}"],
        cwd=project.dbt,
        env={**variables(command[0]), **connection},
        capture_output=True,
        text=True,
    )


def variables(interpreter: str) -> dict[str, str]:
    """Airflow's packages must not show through in another environment."""
    hidden = () if interpreter == sys.executable else ("PYTHONPATH", "PYTHONHOME", "PIP_USER")
    return {name: value for name, value in os.environ.items() if name not in hidden}


def _installed_on_first_use(requirements: Path) -> str:
    folder = paths.home() / f"dbt-{names.digest(requirements.read_text() + sys.version)}"
    interpreter, done = str(folder / "bin" / "python"), folder / "installed"
    with paths.lock(folder.name):
        make = [sys.executable, "-m", "venv", "--clear", str(folder)]
        fill = [interpreter, "-m", "pip", "install", "--quiet", "--requirement", str(requirements)]
        for command in () if done.exists() else (make, fill):
            ran = subprocess.run(
                command, env=variables(interpreter), capture_output=True, text=True
            )
            if ran.returncode:
                raise EltError(
                    f"dbt could not be installed.\n{ran.stderr[-2000:]}Let workers reach a package "
                    f"index, or install {REQUIREMENTS} beforehand and set [elt] dbt_python."
                )
        done.touch()
    return interpreter
