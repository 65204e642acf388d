"""dbt's docs and lineage, as one page."""

from elt import warehouse
from elt.errors import Refused
from elt.project import Project, paths
from elt.transform import environment, packages


def page(project: Project) -> bytes:
    packages.install(project)
    target = warehouse.connect()
    with paths.scratch() as folder, target.locked_for_dbt():
        command = ("docs", "generate", "--static", f"--target-path={folder}")
        done = environment.run_dbt(
            project, folder, *command, connection=warehouse.dbt_environment(target)
        )
        if done.returncode:
            raise Refused(f"dbt could not write its docs.\n{done.stdout[-2000:]}")
        return (folder / "static_index.html").read_bytes()
