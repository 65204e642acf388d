"""Where a run writes: its home, its locks and its scratch folders."""

import fcntl
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import TYPE_CHECKING, Any

from elt.errors import explaining_a_full_disk
from elt.project import Project, current_project, settings
from elt.tables import names

if TYPE_CHECKING:
    from filelock import BaseFileLock

MAKE_ROOM = "Make room on it, or move it to another with ELT_HOME"


def home() -> Path:
    """The folder for everything that a run writes."""
    given = os.environ.get("ELT_HOME")
    return _private_home(given and os.path.abspath(given), current_project())  # noqa: PTH100 (this is called often)


@cache
def _private_home(given: str | None, project: Project) -> Path:
    """It holds data and logs. A stack's is a volume, which its services share."""
    temporary = Path(gettempdir(), f"elt-{os.getuid()}")
    folder = Path(given or (temporary if project.is_bundle else project.root / ".elt"))
    if os.environ.get("ELT_SETUP") != "stack":
        with suppress(OSError):  # whoever writes there says why it cannot
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if folder.stat().st_mode & 0o1077 in range(1, 0o100):  # and no shared one, like /tmp
                folder.chmod(0o700)
    return folder


def lock(name: str, *, waits: bool = True) -> "BaseFileLock":
    """Among the processes that share this home. It ends with its holder, however that ends.

    One that is taken and does not wait raises TimeoutError.
    """
    from filelock import FileLock

    return FileLock(_made(home() / "locks") / name, blocking=waits)


def table_lock(table: str) -> "BaseFileLock":
    """For a sync or an erase, whose loads belong together."""
    return lock(f"{settings.raw_schema()}-{names.digest(names.table_name(table))}.sync")


def is_locked(name: str) -> bool:
    if not (home() / "locks" / name).exists():
        return False
    with suppress(TimeoutError), lock(name, waits=False):
        return False
    return True


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder for work in progress. It is locked, so that one which a killed task left can be told."""
    with (
        explaining_a_full_disk(str(home()), MAKE_ROOM),
        TemporaryDirectory(dir=_made(home() / "tmp")) as folder,
        _locked(Path(folder)),
    ):
        yield Path(folder)


def remove_abandoned_scratch() -> None:
    remove_abandoned_values()
    for folder in home().glob("tmp/*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > 1:  # or its task is about to lock it
                with _locked(folder):
                    shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def private_scratch() -> Iterator[Path]:
    """The same for a source's plain values, which must go when this process does, however it ends.

    A shell waits for that, and removes them. If it is killed too, as with a whole container, the next
    call finds the folder unlocked and removes it.
    """
    remove_abandoned_values()
    folder, (ended, alive) = home() / "plain" / os.urandom(8).hex(), os.pipe()
    with lock(folder.name) as in_use, ExitStack() as held:
        held.enter_context(explaining_a_full_disk(str(home()), MAKE_ROOM))
        for descriptor in (ended, alive):
            held.callback(os.close, descriptor)
        held.callback(Path(in_use.lock_file).unlink, missing_ok=True)
        _made(folder).chmod(0o700)
        watch = ["/bin/sh", "-c", 'exec 3<&0; (read done <&3 || /bin/rm -rf "$0") &', str(folder)]
        quiet: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(watch, stdin=ended, start_new_session=True, check=True, **quiet)
        held.callback(os.write, alive, b"\n")
        held.callback(shutil.rmtree, folder, ignore_errors=True)  # while the shell still waits
        yield folder


def remove_abandoned_values() -> None:
    for folder in home().glob("plain/*"):
        if not is_locked(folder.name):
            shutil.rmtree(folder, ignore_errors=True)
            (home() / "locks" / folder.name).unlink(missing_ok=True)


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder
