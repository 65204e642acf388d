"""Runs `elt clean` once a day, and looks for stale sources once an hour."""

import subprocess
import time

from elt.deploy.stale_watcher import StaleWatcher
from elt.project import paths

DAY_SECONDS = 24 * 3600
CHECK_SECONDS = 600


def clean_if_due() -> None:
    # The time of the last success is on disk, so a stack that restarts daily is cleaned too.
    stamp = paths.home() / "cleaned"
    if not stamp.exists() or (
        time.time() - stamp.stat().st_mtime >= DAY_SECONDS
        and not subprocess.call(["elt", "clean"], stdin=subprocess.DEVNULL)
    ):
        stamp.touch()


if __name__ == "__main__":
    watcher = StaleWatcher()
    while True:
        clean_if_due()
        watcher.look_if_due()
        time.sleep(CHECK_SECONDS)
