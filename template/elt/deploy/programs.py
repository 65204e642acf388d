"""Runs the programs that a stack is made with."""

import os
import shutil
import subprocess
from collections.abc import Mapping

from elt.errors import EltError, Refused
from elt.project import current_project


def run(*command: str, env: Mapping[str, str] | None = None, umask: int = -1) -> str:
    """Returns what the program printed, which is shown only if it fails."""
    if not shutil.which(command[0]):
        raise Refused(f"Cannot find {command[0]}. Install it.")
    done = subprocess.run(
        command,
        cwd=current_project().root,
        env=env,
        umask=umask,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        ending = [*done.stdout.splitlines()[-10:], *done.stderr.splitlines()[-20:]]
        raise EltError("\n".join([f"`{' '.join(command)}` failed:", *ending]))
    return done.stdout


def terraform(folder: str, values: Mapping[str, str], *arguments: str) -> None:
    """Apply or destroy, with OpenTofu or Terraform. `values` are those of `.env`."""
    environment = {**values, **os.environ}
    chosen = environment.get("ELT_TERRAFORM")
    program = next(filter(shutil.which, [chosen] if chosen else ["tofu", "terraform"]), None)
    if program is None:
        raise Refused(f"Cannot find {chosen or 'tofu or terraform'}. Install it.")
    for command in (["init"], [*arguments, "-auto-approve"]):
        # The state file holds the secrets, so only its owner may read it.
        flags = ["-input=false", "-no-color"]
        run(program, f"-chdir={folder}", *command, *flags, env=environment, umask=0o077)
