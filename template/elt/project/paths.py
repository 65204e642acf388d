"""Where the project is, and where its runs write."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

from elt.errors import Refused

CONFIG = Path("config", "airflow.cfg")  # the file by which a project's folder is known
BUNDLED = "elt_project"  # in another Airflow's DAG folder, the folder that holds the project
BUNDLED_DAGS = "dags.json"  # in that folder: which of the DAG files are this project's


def _find_root() -> Path:
    """ELT_PROJECT, or a bundle's project, or the one around the working folder or on Python's path."""
    if given := os.environ.get("ELT_PROJECT"):
        return Path(given).resolve()
    # A bundle's is beside the DAG file that is being imported, wherever Airflow has put that.
    importing = [frame.f_code for frame, _ in traceback.walk_stack(None)]
    files = [Path(code.co_filename) for code in importing if code.co_name == "<module>"]
    folders = [folder / BUNDLED for file in files for folder in file.parents]
    folders += [below for file in files for below in file.parent.glob(f"*/{BUNDLED}")]
    folders += [Path(each, BUNDLED) for each in sys.path]
    folders += [Path.cwd(), *Path.cwd().parents, *map(Path, sys.path)]
    return next((each for each in folders if os.path.isfile(each / CONFIG)), Path.cwd()).resolve()  # noqa: PTH113 (Path's raises where access is denied)


ROOT = _find_root()
CONFIG_FILE = ROOT / CONFIG
DBT_PROJECT = ROOT / "dbt"


def require_project() -> None:
    if not CONFIG_FILE.is_file():
        raise Refused(
            f"{ROOT} is not a project: it has no {CONFIG}. Run this in a project's folder, "
            "or name that folder in ELT_PROJECT."
        )


def is_bundle() -> bool:
    """True in what `elt bundle` wrote, which may be read-only."""
    return (ROOT / BUNDLED_DAGS).is_file()


def is_dag_file(path: str) -> bool:
    file = Path(path).resolve()
    if is_bundle():
        return file in [
            ROOT.parent / name for name in json.loads((ROOT / BUNDLED_DAGS).read_bytes())
        ]
    return file.is_relative_to(ROOT / "dags") and (DBT_PROJECT / "macros" / "elt").is_dir()


def home() -> Path:
    """The folder for everything that a run writes."""
    given = os.environ.get("ELT_HOME")
    return _private_home(given and os.path.abspath(given))  # noqa: PTH100 (this is called often)


@cache
def _private_home(given: str | None) -> Path:
    """It holds data and logs. A stack's is a volume, which its services share."""
    folder = Path(
        given or (Path(gettempdir(), f"elt-{os.getuid()}") if is_bundle() else ROOT / ".elt")
    )
    if os.environ.get("ELT_SETUP") != "stack":
        with suppress(OSError):  # whoever writes there says why it cannot
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if folder.stat().st_mode & 0o1077 in range(1, 0o100):  # and no shared one, like /tmp
                folder.chmod(0o700)
    return folder


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder for work in progress. `elt clean` removes any that a killed task left."""
    with TemporaryDirectory(dir=_made(home() / "tmp")) as folder:
        yield Path(folder)


@contextmanager
def private_scratch() -> Iterator[Path]:
    """The same for a source's plain values, which must go when this process does, however it ends.

    A shell waits for that, and removes them. If it is killed too, as with a whole container, the next
    call finds the folder unlocked and removes it.
    """
    parent = _made(home() / "plain")
    remove_abandoned_values()
    with TemporaryDirectory(dir=parent) as folder, ExitStack() as held:
        lock, (ended, alive) = os.open(folder, os.O_RDONLY), os.pipe()
        for descriptor in (lock, ended, alive):
            held.callback(os.close, descriptor)
        fcntl.flock(lock, fcntl.LOCK_EX)
        watch = ["/bin/sh", "-c", 'exec 3<&0; (read done <&3 || /bin/rm -rf "$0") &', folder]
        quiet: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(watch, stdin=ended, start_new_session=True, check=True, **quiet)
        held.callback(os.write, alive, b"\n")
        held.callback(shutil.rmtree, folder, ignore_errors=True)  # while the shell still waits
        yield Path(folder)


def remove_abandoned_values() -> None:
    for folder in home().glob("plain/*"):
        with suppress(OSError), ExitStack() as held:  # it is in use, or gone
            if any(folder.iterdir()):  # an empty one may be about to be locked
                held.callback(os.close, lock := os.open(folder, os.O_RDONLY))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder
