"""Runs dbt's commands in one process, because importing dbt takes longer than most of them.

It runs the command that follows the word `dbt` in its arguments. With none there, each line of its input has
a command's arguments and variables, and is answered with the exit status.
It imports nothing of `elt`, which dbt's own environment may lack.
"""

import gc
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from queue import SimpleQueue
from typing import cast

DONE, LISTED = "\0", "\1"
programs: list[subprocess.Popen[bytes]] = []


def main() -> None:
    gc.set_threshold(100_000)  # at the default, collecting is a good part of dbt's start
    start = _as_library if find_spec("dbt") and find_spec("dbt.cli") else lambda: _as_program
    if arguments := sys.argv[2:]:
        sys.exit(start()(arguments))
    lines: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_listen, args=(lines,), daemon=True).start()
    run = start()
    while command := json.loads(lines.get()):
        os.environ.update(command["variables"])
        print(f"\n{DONE}{run(command['arguments'])}", flush=True)
    gc.freeze()  # spares Python a last search through every object


def _listen(lines: "SimpleQueue[bytes]") -> None:
    """The parent's lock on the warehouse ends with it, and then nothing more may be built."""
    with open(sys.stdin.fileno(), "rb", closefd=False) as stream:
        for line in stream:
            lines.put(line)
            if not json.loads(line):
                return
    for program in programs:
        program.kill()
    os._exit(1)


def _as_library() -> Callable[[list[str]], int]:
    from dbt.cli.main import dbtRunner

    manifest = None

    def run(arguments: list[str]) -> int:
        nonlocal manifest
        done = dbtRunner(None if arguments[0] == "parse" else manifest).invoke(arguments)
        if done.exception:
            print(done.exception)
        if (
            arguments[0] == "ls" and done.success
        ):  # what dbt prints has stars for each secret, also within a name
            print(*(f"{LISTED}{line}" for line in cast(list[str], done.result)), sep="\n")
        manifest = done.result if arguments[0] == "parse" else manifest
        return 0 if done.success else 1

    return run


def _as_program(arguments: list[str]) -> int:
    """dbt 2 is a program beside its environment's Python."""
    programs.append(
        subprocess.Popen(
            [Path(sys.executable).with_name("dbt"), *arguments], stdin=subprocess.DEVNULL
        )
    )
    return programs[-1].wait()


if __name__ == "__main__":
    main()
