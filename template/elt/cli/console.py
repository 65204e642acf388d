"""Loads Airflow for a command, with all that Airflow prints going to a log file."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TextIO

from elt import notices
from elt.deploy import embedded
from elt.masking import masked, masked_file
from elt.project import paths, setup


@dataclass(frozen=True)
class Console:
    """The terminal, while standard output goes to the log."""

    log: Path
    terminal: TextIO
    errors: TextIO

    def say(self, text: str) -> None:
        print(masked(text), file=self.terminal, flush=True)

    def tell(self, text: str) -> None:
        """On standard error."""
        print(masked(text), file=self.errors, flush=True)


def log_file(name: str) -> Path:
    folder = paths.home() / "commands"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.getpid()}-{name}.log"


@contextmanager
def loaded_airflow(name: str) -> Iterator[Console]:
    log = log_file(name)
    sys.stdout.flush()
    # By descriptor, to catch the programs that tasks start too.
    with (
        os.fdopen(os.dup(1), "w", encoding="utf-8") as out,
        os.fdopen(os.dup(2), "w") as err,
        masked_file(log) as file,
    ):
        os.dup2(file, 1)
        os.dup2(file, 2)
        notices.terminals[:] = [err] if err.isatty() else []
        try:
            if setup.is_embedded():
                embedded.activate()
                is_new = not (embedded.airflow_home() / "airflow.db").exists()
                embedded.migrate()
                if is_new:
                    from elt.airflow import pools

                    pools.apply()
            yield Console(log, out, err)
        finally:
            notices.terminals.clear()
            logging.disable(logging.INFO)  # Airflow's handlers would now write to the terminal
            sys.stdout.flush()
            sys.stderr.flush()
            os.dup2(out.fileno(), 1)
            os.dup2(err.fileno(), 2)
