"""OAuth's refresh tokens. A server may give a new one with each use, and take the old one back.

So one task at a time uses it, and a process of its own asks the server and writes the answer down. That process
outlives a task that is killed, and holds the lock until it is done.
"""

import fcntl
import os
import signal
import time
from typing import Any, NoReturn

from elt.errors import EltError, Refused
from elt.lake.tokens import LEASE_SECONDS, Kept
from elt.sources.api.client import Client


def refreshed(client: Client, refused: str) -> dict[str, Any]:
    """A grant that has not run out, and whose access token is not the refused one."""
    given = client.connection.extra["refresh_token"]
    kept = Kept(given)
    with kept.file.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with kept.lease():
            last = kept.read()
            if last and last["access_token"] != refused and time.time() < last["expires"]:
                return last
            source, sink = os.pipe()
            if not (child := os.fork()):
                _exchange(client, kept, last.get("refresh_token", given), sink)
            os.close(sink)
            with os.fdopen(source) as pipe:
                said = pipe.read()
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if code:
                raise (Refused if code == 2 else EltError)(
                    said or f"{client.conn_id} gave no token in time. Try again."
                )
            return kept.read()


def _exchange(client: Client, kept: Kept, token: str, sink: int) -> NoReturn:
    code = 1
    try:
        os.setsid()
        for ignored in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(ignored, signal.SIG_IGN)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(LEASE_SECONDS - 10)
        client.start_afresh()
        kept.write_here(client.grant({"grant_type": "refresh_token", "refresh_token": token}))
        code = 0
    except EltError as error:
        code += isinstance(error, Refused)
        os.write(sink, str(error).encode())
    finally:
        os._exit(code)
