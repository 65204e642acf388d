"""Installs the dbt packages that the project names, when they are missing or have changed."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

from elt.errors import EltError, Refused
from elt.project import paths
from elt.tables import names

PROJECT = paths.DBT_PROJECT
LISTS = ("packages.yml", "dependencies.yml")
STAMP = ".installed-by-elt"


def install() -> None:
    if not any((PROJECT / name).exists() for name in LISTS) or _is_current():
        return
    if not os.access(PROJECT, os.W_OK):  # as in the stack
        raise Refused(
            "The dbt packages are not installed, or are out of date. Run `elt up`, or "
            "`elt exec dbt deps`, where the project's folder can be written."
        )
    with (PROJECT / "dbt_project.yml").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _is_current():
            _run_dbt_deps()
            _make_links_relative()
            folder().mkdir(exist_ok=True)
            (folder() / STAMP).write_text(_digest())


def folder() -> Path:
    import yaml

    project = yaml.safe_load((PROJECT / "dbt_project.yml").read_bytes())
    return PROJECT / str(project.get("packages-install-path", "dbt_packages"))


def _digest() -> str:
    files = [PROJECT / name for name in (*LISTS, "package-lock.yml")]
    return names.digest(repr([file.read_bytes() for file in files if file.exists()]))


def _is_current() -> bool:
    stamp = folder() / STAMP
    return stamp.exists() and stamp.read_text() == _digest()


def _run_dbt_deps() -> None:
    with paths.scratch() as logs:
        command = [sys.executable, "-P", "-c", "from dbt.cli.main import cli; cli()", "deps"]
        flags = ["--no-use-colors", "--log-path", str(logs)]
        done = subprocess.run(
            [*command, *flags], cwd=PROJECT, capture_output=True, text=True, check=False
        )
    if done.returncode:
        raise EltError(
            f"dbt could not install its packages.\n{done.stdout[-2000:]}"
            "Check dbt/packages.yml and the network."
        )


def _make_links_relative() -> None:
    """dbt links to a local package by its full path, which is another one in the stack."""
    for link in folder().glob("*"):
        if link.is_symlink():
            target = os.path.relpath(link.resolve(), link.parent.resolve())
            link.unlink()
            link.symlink_to(target)
