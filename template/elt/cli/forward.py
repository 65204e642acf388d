"""`--stack`: the same command, run inside the stack."""

import json
import os
import subprocess
import sys
from argparse import Namespace
from datetime import UTC, datetime
from pathlib import Path

from elt import deploy, sources
from elt.errors import Missing, Refused
from elt.sources import folders
from elt.transform import packages

# Saves standard input under the file's name ($0), and runs the command in that folder.
WITH_UPLOAD = 'd=$(mktemp -d) && cd "$d" && cat > "$0" && "$@"; s=$?; rm -rf "$d"; exit $s'
WITH_A_PATH = {"export": "to", "backup": "target", "restore": "source"}


def _outside(args: Namespace) -> str:
    """A path on this machine that the command must reach."""
    given = str(getattr(args, WITH_A_PATH.get(args.command, ""), ""))
    return given if sources.is_local(given) else ""


def forward(args: Namespace, arguments: list[str]) -> int:
    stack = deploy.stack()
    has_upload = args.command == "load" and sources.is_local(args.file)
    # With a terminal, Ctrl+C reaches the command.
    outside = _outside(args)
    has_terminal = (
        not (has_upload or outside) and args.command != "docs" and os.isatty(0) and os.isatty(1)
    )
    if not (
        shell := stack.shell(
            stdin=bool(has_upload or outside) or hasattr(args, "yes"), terminal=has_terminal
        )
    ):
        advice = "The stack is not running. Start it with `elt up`, or leave out --stack."
        raise Refused("\n\n".join([advice, *stack.faults()]))
    print(f"Using {stack.title}", file=sys.stderr)

    if args.command == "doctor":  # from inside, it cannot see the other services
        shell += ["env", f"ELT_STACK_FAULTS={json.dumps(stack.faults())}"]
    if getattr(args, "accept", args.command not in ("sql", "load", "doctor", "clean", "users")):
        packages.install(args.project)  # the stack cannot write to the project's folder
    if args.command == "docs":  # made there, and served here
        from elt.cli import docs

        made = subprocess.run([*shell, "elt", "docs", "--out=-"], stdout=subprocess.PIPE)
        if not made.returncode:
            docs.deliver(made.stdout, args)
        return made.returncode
    if args.command == "remove":
        from elt.cli import remove

        remove.files_of(args.project, args.name)
        if not (status := subprocess.call([*shell, "elt", *arguments])):
            remove.remove_files(args.project, args.name)
        return status
    if outside:
        address, top = sources.absolute(outside), sources.local_path(sources.absolute(outside))
        if args.command == "export":
            from elt.pipeline import export

            top = Path(export.filled(str(top), datetime.now(UTC))).parent
        arguments = [
            address if word == outside else f"--to={address}" if word == f"--to={outside}" else word
            for word in arguments
        ]
        return folders.serve(top, [*shell, "env", f"{folders.PIPED}=1", "elt", *arguments])
    if has_upload:
        file = sources.local_path(args.file) if "://" in args.file else Path(args.file).expanduser()
        if not file.is_file():
            raise Missing(f"There is no file {file}. Check the path.")
        upload = f"./{file.name}"
        arguments = [upload if word == args.file else word for word in arguments]
        arguments += [f"--table={args.table}", f"--partition={args.partition}"]  # may equal it
        command = ["sh", "-c", WITH_UPLOAD, upload, "elt", *arguments]
        with file.open("rb") as stream:
            return subprocess.call([*shell, *command], stdin=stream)
    return subprocess.call([*shell, "elt", *arguments])
