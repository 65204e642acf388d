"""Holds a DAG's schedule back while `elt run` has the DAG unpaused.

A paused DAG runs nothing, and unpausing it would start its schedule. So `elt run` locks a file, and
while that is locked, the cluster policy lets the DAG have manual runs only.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from elt.project import paths


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Waits for the lock. It ends with the process, however that ends."""
    folder = paths.home() / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def held(dag_id: str) -> Iterator[None]:
    with locked(f"{dag_id}.hold"):
        yield


def is_held(dag_id: str) -> bool:
    with suppress(OSError), (paths.home() / "locks" / f"{dag_id}.hold").open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
