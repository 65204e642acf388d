"""Installs the dbt packages that the project names, when they are missing or have changed."""

import os
from pathlib import Path

from elt.errors import EltError, Refused
from elt.project import Project, paths
from elt.tables import names
from elt.transform import environment

LISTS = ("packages.yml", "dependencies.yml")
STAMP = ".installed-by-elt"


def install(project: Project) -> None:
    if not any((project.dbt / name).exists() for name in LISTS) or _is_current(project):
        return
    if not os.access(project.dbt, os.W_OK):  # as in the stack
        raise Refused(
            "The dbt packages are not installed, or are out of date. Run `elt up`, or "
            "`elt exec dbt deps`, where the project's folder can be written."
        )
    with paths.lock("dbt-packages"), paths.scratch() as logs:
        if _is_current(project):
            return
        if (done := environment.run_dbt(project, logs, "deps")).returncode:
            raise EltError(
                f"dbt could not install its packages.\n{done.stdout[-2000:]}"
                "Check dbt/packages.yml and the network."
            )
        # dbt links to a local package by its full path, which is another one in the stack.
        for link in filter(Path.is_symlink, folder(project).glob("*")):
            target = os.path.relpath(link.resolve(), link.parent.resolve())
            link.unlink()
            link.symlink_to(target)
        folder(project).mkdir(exist_ok=True)
        (folder(project) / STAMP).write_text(_digest(project))


def folder(project: Project) -> Path:
    import yaml

    declared = yaml.safe_load((project.dbt / "dbt_project.yml").read_bytes())
    return project.dbt / str(declared.get("packages-install-path", "dbt_packages"))


def _digest(project: Project) -> str:
    files = [project.dbt / name for name in (*LISTS, "package-lock.yml")]
    return names.digest(repr([file.read_bytes() for file in files if file.exists()]))


def _is_current(project: Project) -> bool:
    stamp = folder(project) / STAMP
    return stamp.exists() and stamp.read_text() == _digest(project)
