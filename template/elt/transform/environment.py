"""Finds the Python that has dbt. Another Airflow's own packages may conflict with dbt's."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

from elt.errors import EltError, Refused
from elt.project import paths, settings
from elt.tables import names

REQUIREMENTS = "dbt-requirements.txt"  # in a bundle's project


def python() -> str:
    if given := settings.setting("dbt_python"):
        if not os.access(given, os.X_OK):
            raise Refused(
                f"[elt] dbt_python is {given}, which is no program on this machine. "
                "Name the Python of dbt's environment, or leave the setting out."
            )
        return given
    return _installed_on_first_use() if paths.is_bundle() else sys.executable


def variables(interpreter: str) -> dict[str, str]:
    """Airflow's packages must not show through in another environment."""
    hidden = () if interpreter == sys.executable else ("PYTHONPATH", "PYTHONHOME", "PIP_USER")
    return {name: value for name, value in os.environ.items() if name not in hidden}


def _installed_on_first_use() -> str:
    requirements = paths.ROOT / REQUIREMENTS
    folder = paths.home() / f"dbt-{names.digest(requirements.read_text() + sys.version)}"
    interpreter, done = str(folder / "bin" / "python"), folder / "installed"
    paths.home().mkdir(mode=0o700, parents=True, exist_ok=True)
    with Path(f"{folder}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        make = [sys.executable, "-m", "venv", "--clear", str(folder)]
        fill = [interpreter, "-m", "pip", "install", "--quiet", "--requirement", str(requirements)]
        for command in () if done.exists() else (make, fill):
            ran = subprocess.run(
                command, env=variables(interpreter), capture_output=True, text=True, check=False
            )
            if ran.returncode:
                raise EltError(
                    f"dbt could not be installed.\n{ran.stderr[-2000:]}Let workers reach a package "
                    f"index, or install {REQUIREMENTS} beforehand and set [elt] dbt_python."
                )
        done.touch()
    return interpreter
