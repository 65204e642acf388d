"""dbt, driven by its command line. It works on a copy of the project, and leaves its artifacts in `target`."""

import json
import logging
import shutil
import subprocess
from collections import deque
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import count
from pathlib import Path

from elt.project import Project, paths
from elt.tables import names
from elt.transform import environment, workspace
from elt.transform.runner import DONE

log = logging.getLogger(__name__)
PARSE_CACHE = "partial_parse.msgpack"


class Dbt:
    def __init__(self, project: Project, folder: Path, connection: Mapping[str, str]) -> None:
        self.project, self.folder, self.connection = project, folder, connection
        self.target = folder / "target"
        self.last_lines: deque[str] = deque(maxlen=20)
        self._process: subprocess.Popen[str] | None = None
        self._held = ExitStack()

    def __enter__(self) -> "Dbt":
        return self

    def __exit__(self, *_: object) -> None:
        with self._held:
            if self._process:  # as after the task's timeout
                with self._process, suppress(OSError):
                    self._process.communicate("")  # at the end of its input, it ends at once

    def start(self) -> "subprocess.Popen[str]":
        """Calling this early lets dbt load while we go on."""
        if not self._process:
            python = environment.python(self.project)
            self._process = subprocess.Popen(
                [python, "-P", str(environment.RUNNER), "dbt"],
                cwd=self.project.dbt,
                env={**environment.variables(python), **self.connection, "ELT_BUILDS": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            )
        return self._process

    def use(self, contents: Mapping[str, bytes], kind: object) -> None:
        """Copies of one `kind` share dbt's parse. That has the seeds' full paths, so they are in one place."""
        self.start()
        self._cache = self._place / names.digest(repr([kind, self._place])) / PARSE_CACHE
        shutil.rmtree(self._place / "project", ignore_errors=True)
        self._copy = workspace.write(contents, self._place / "project")
        self.target.mkdir(exist_ok=True)
        (self.target / PARSE_CACHE).unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.copyfile(self._cache, self.target / PARSE_CACHE)

    def call(
        self, *arguments: str, variables: Mapping[str, str] = {}, printed: list[str] | None = None
    ) -> int:
        """Returns the exit status, which is negative if dbt was killed. What it says is logged, or else `printed`."""
        places = {
            "project-dir": self._copy,
            "profiles-dir": self._copy,
            "target-path": self.target,
            "log-path": self.folder,
        }
        flags = [*(f"--{flag}={place}" for flag, place in places.items()), "--log-level-file=error"]
        process = self.start()
        self._send({"arguments": [*arguments, *flags], "variables": dict(variables)})
        self.last_lines.clear()
        for line in process.stdout or ():
            if line.startswith(DONE):
                return int(line[1:])
            if line.strip():
                self.last_lines.append(line)
                log.info("%s", line.rstrip()) if printed is None else printed.append(line)
        return process.wait() or 1

    def end(self) -> None:
        """So that dbt lets go of the warehouse. A later call starts it again."""
        if self._process:
            self._send(None)
            with self._process:
                self._process.stdout.read()  # type: ignore[union-attr]
            self._process = None
            with suppress(FileNotFoundError):
                shutil.copyfile(self.target / PARSE_CACHE, self.folder / PARSE_CACHE)
                self._cache.parent.mkdir(parents=True, exist_ok=True)
                (self.folder / PARSE_CACHE).replace(self._cache)

    @cached_property
    def _place(self) -> Path:
        """The first that no other command is using."""
        for number in count():
            with suppress(TimeoutError):
                self._held.enter_context(paths.lock(f"dbt-{number}", waits=False))
                break
        return paths.home() / "dbt" / str(number)

    def _send(self, command: object) -> None:
        with suppress(BrokenPipeError):  # its output says why
            print(json.dumps(command), file=self.start().stdin, flush=True)
