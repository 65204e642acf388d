"""Finds the Python that has dbt. Another Airflow's own packages may conflict with dbt's."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from elt.errors import EltError, Refused
from elt.project import Project, paths, settings
from elt.tables import names

REQUIREMENTS = "dbt-requirements.txt"  # in a bundle's project
RUNNER = Path(__file__).with_name("runner.py")
# dbt asks for this and runs without it. It would download a program while it installs.
LEFT_OUT = "dbt_core_experimental_parser", "2.99"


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


def version(project: Project) -> list[str]:
    """Of dbt and its adapters, by the folders that an install makes for them."""
    if project.is_bundle and not settings.setting("dbt_python"):
        return [(project.root / REQUIREMENTS).read_text()]
    installed = Path(python(project)).parent.parent.glob(
        "lib/python3*/site-packages/dbt*.dist-info"
    )
    return sorted(folder.name for folder in installed)


def is_dbt_2(project: Project) -> bool:
    return any(re.match(r"dbt(_core|_oss)?-2\.", name) for name in version(project))


def run_dbt(
    project: Project, logs: Path, *arguments: str, connection: Mapping[str, str] = {}
) -> subprocess.CompletedProcess[str]:
    interpreter = python(project)
    return subprocess.run(
        [interpreter, "-P", str(RUNNER), "dbt", *arguments, f"--log-path={logs}"],
        cwd=project.dbt,
        env={**variables(interpreter), **connection},
        capture_output=True,
        text=True,
    )


def variables(interpreter: str) -> dict[str, str]:
    """Airflow's packages must not show through in another environment."""
    hidden = () if interpreter == sys.executable else ("PYTHONPATH", "PYTHONHOME", "PIP_USER")
    given = {name: value for name, value in os.environ.items() if name not in hidden}
    return given | {"DBT_USE_COLORS": "false", "NO_COLOR": "1"}


def _installed_on_first_use(requirements: Path) -> str:
    folder = paths.home() / f"dbt-{names.digest(requirements.read_text() + sys.version)}"
    interpreter, done = str(folder / "bin" / "python"), folder / "installed"
    with paths.lock(folder.name):
        make = [sys.executable, "-m", "venv", "--clear", str(folder)]
        fill = [interpreter, "-m", "pip", "install", "--quiet", "--requirement", str(requirements)]
        for command in () if done.exists() else (make, fill):
            if command is fill:
                _mark_as_installed(folder, *LEFT_OUT)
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


def _mark_as_installed(folder: Path, name: str, version: str) -> None:
    """pip has no other way to leave one dependency out."""
    (found,) = folder.glob("lib/python3*/site-packages")
    (note := found / f"{name}-{version}.dist-info").mkdir()
    (note / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
