"""dbt's docs and lineage, as one page."""

import subprocess

from elt import warehouse
from elt.errors import Refused
from elt.project import paths
from elt.transform import environment, packages


def page() -> bytes:
    packages.install()
    target, python = warehouse.connect(), environment.python()
    with paths.scratch() as folder, target.locked_for_dbt():
        command = [
            python,
            "-P",
            "-c",
            "from dbt.cli.main import cli; cli()",
            "docs",
            "generate",
            "--static",
        ]
        flags = ["--no-use-colors", f"--target-path={folder}", f"--log-path={folder}"]
        variables = environment.variables(python) | warehouse.dbt_environment(target)
        done = subprocess.run(
            [*command, *flags],
            cwd=paths.DBT_PROJECT,
            env=variables,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            raise Refused(f"dbt could not write its docs.\n{done.stdout[-2000:]}")
        return (folder / "static_index.html").read_bytes()
