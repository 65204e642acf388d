"""Runs `elt clean` and the backup once a day, and looks for stale sources once an hour."""

import os
import subprocess
import time
from pathlib import Path

from elt.deploy.stale_watcher import StaleWatcher
from elt.project import paths
from elt.tables import names

DAY_SECONDS = 24 * 3600
CHECK_SECONDS = 600


def clean_if_due() -> None:
    if not (stamp := paths.home() / "cleaned").exists():
        stamp.touch()
    _daily(stamp, "clean")


def back_up_if_due() -> None:
    if target := os.environ.get("ELT_BACKUP_TO"):
        _daily(paths.home() / f"backed-up-{names.digest(target)}", "backup", target)


def _daily(stamp: Path, *arguments: str) -> None:
    # The time of the last success is on disk, so a stack that restarts daily gets its turn too.
    is_due = not stamp.exists() or time.time() - stamp.stat().st_mtime >= DAY_SECONDS
    if is_due and not subprocess.call(["elt", *arguments], stdin=subprocess.DEVNULL):
        stamp.touch()


if __name__ == "__main__":
    watcher = StaleWatcher()
    while True:
        clean_if_due()
        back_up_if_due()
        watcher.look_if_due()
        time.sleep(CHECK_SECONDS)
