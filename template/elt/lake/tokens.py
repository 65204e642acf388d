"""Secrets that a source replaces as it goes, such as a refresh token that rotates.

They are encrypted with the secret that the user gave. So the lake alone does not open them, and a new secret in
the connection starts afresh. Each is written to this machine's disk first, and then to the lake, for other machines.
"""

import base64
import hashlib
import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from cryptography.fernet import Fernet, InvalidToken
from msgspec import Struct

from elt.lake import documents, layout
from elt.project import paths

LEASE_SECONDS = 90


class Stored(Struct):
    sealed: str = ""
    holder: str = ""
    held_until: float = 0


class Kept:
    def __init__(self, given: str) -> None:
        derived = hashlib.pbkdf2_hmac("sha256", given.encode(), b"elt tokens", 50_000, 48)
        self.key, self.name = base64.urlsafe_b64encode(derived[:32]), derived[32:].hex()
        self.folder, self.file = f"{layout.TOKENS}/{self.name}", paths.home() / "tokens" / self.name
        self.file.parent.mkdir(exist_ok=True)

    def read(self) -> dict[str, Any]:
        """The latest, or nothing. What a killed task has left on the disk goes to the lake now."""
        own = self.file.read_text("ascii") if self.file.exists() else ""

        def edit(stored: Stored) -> None:
            if self._opened(own)[0] > self._opened(stored.sealed)[0]:
                stored.sealed = own

        self.number, value = self._opened(documents.change(self.folder, Stored, edit).sealed)
        return value

    def write(self, value: Mapping[str, Any]) -> None:
        self.read()
        self.write_here(value)
        self.read()

    def write_here(self, value: Mapping[str, Any]) -> None:
        """After `read`."""
        sealed = Fernet(self.key).encrypt(json.dumps([self.number + 1, value]).encode())
        with (partial := self.file.with_suffix(".partial")).open("wb") as stream:
            stream.write(sealed)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(self.file)

    @contextmanager
    def lease(self) -> Iterator[None]:
        """Among all machines. Its holder has a lock on its own, so there a dead one's lease is free."""
        holder = f"{os.uname().nodename}:{paths.home()}"

        def take(stored: Stored) -> None:
            if stored.holder == holder or stored.held_until < time.time():
                stored.holder, stored.held_until = holder, int(time.time()) + LEASE_SECONDS

        while documents.change(self.folder, Stored, take).holder != holder:
            time.sleep(1)
        try:
            yield
        finally:
            documents.update(self.folder, Stored, {"held_until": 0})

    def _opened(self, sealed: str) -> tuple[int, dict[str, Any]]:
        with suppress(InvalidToken):
            number, value = json.loads(Fernet(self.key).decrypt(sealed))
            return number, value
        return 0, {}
