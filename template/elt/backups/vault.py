"""A backup's target. Each file is encrypted with age, and is stored once, under a keyed digest of its content.

backups/<time>.age   one backup: its secrets, and the list of its files
files/<digest>.age
"""

import gzip
import hashlib
import hmac
import re
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import pyrage
from msgspec import Struct

from elt.errors import Refused
from elt.lake.erasures import Entry
from elt.project import paths
from elt.sources import folders

FORMAT = 1
KEY = "ELT_BACKUP_KEY"
TIME = "%Y-%m-%dT%H-%M-%S.%f"
NAME = re.compile(r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d\.\d{6}(?=\.age$)")


class File(Struct, frozen=True, array_like=True):
    digest: str
    stamp: str  # by which the next backup knows it for unchanged
    written: float


class Backup(Struct):
    at: datetime
    lakes: list[str]  # the lake's names
    secrets: str
    files: dict[str, File] = {}  # by their path in the lake
    airflow: tuple[str, str] | None = None  # the kind of its database, and the digest of its copy
    erased: list[Entry] = []  # also all that the backups before it had
    format: int = FORMAT

    @property
    def digests(self) -> set[str]:
        return {*(each.digest for each in self.files.values()), *(self.airflow or ())[1:]}


class Vault:
    def __init__(self, address: str, key: str) -> None:
        self.address, self.folder, self.key, self.bytes_added = (
            address,
            folders.at(address),
            key.strip(),
            0,
        )
        try:
            self.identity = pyrage.x25519.Identity.from_str(self.key)
        except pyrage.IdentityError:
            raise Refused(
                f"{KEY} must be the key from the .env that was backed up. It begins with AGE-SECRET-KEY-1. Set it in the shell, or in .env."
            ) from None

    @cached_property
    def digests(self) -> set[str]:
        return {name.removesuffix(".age") for name in self.folder.names("files")}

    def backups(self) -> list[str]:
        """Oldest first."""
        return sorted(found[0] for found in map(NAME.match, self.folder.names("backups")) if found)

    def read(self, name: str) -> Backup:
        with paths.private_scratch() as scratch:
            self._get(f"backups/{name}.age", file := scratch / "backup")
            stored: dict[str, Any] = msgspec.json.decode(gzip.decompress(file.read_bytes()))
        if stored["format"] > FORMAT:
            raise Refused(
                f"A newer version of this project has written the backup {name}. Update this copy."
            )
        return msgspec.convert(stored, Backup)

    def write(self, backup: Backup) -> str:
        """Last, so that a backup which is listed is whole."""
        with paths.private_scratch() as scratch:
            (file := scratch / "backup").write_bytes(gzip.compress(msgspec.json.encode(backup), 1))
            self._put(f"backups/{(name := backup.at.strftime(TIME))}.age", file)
        return name

    def add(self, file: Path) -> str:
        """Returns its digest."""
        if (digest := self._digest(file)) not in self.digests:
            self._put(f"files/{digest}.age", file)
            self.digests.add(digest)
        return digest

    def fetch(self, digest: str, file: Path) -> None:
        self._get(name := f"files/{digest}.age", file)
        if self._digest(file) != digest:
            raise Refused(
                f"{name} in {self.address} has another file's content. Choose another backup, with --at."
            )

    def remove_before(self, cutoff: datetime) -> None:
        """The last one always stays."""
        listed = self.backups()
        old = [
            name
            for name in listed[:-1]
            if datetime.strptime(name, TIME).replace(tzinfo=UTC) < cutoff
        ]
        needed = (
            {digest for name in listed[len(old) :] for digest in self.read(name).digests}
            if old
            else set()
        )
        for name in old:
            unused = self.read(name).digests - needed
            self.folder.remove(f"backups/{name}.age")
            for digest in unused:
                self.folder.remove(f"files/{digest}.age")

    def _digest(self, file: Path) -> str:
        with file.open("rb") as stream:
            return hmac.digest(
                self.key.encode(), hashlib.file_digest(stream, "sha256").digest(), "sha256"
            ).hex()[:40]

    def _put(self, name: str, file: Path) -> None:
        pyrage.encrypt_file(
            str(file), str(sealed := file.with_name("sealed")), [self.identity.to_public()]
        )
        self.bytes_added += sealed.stat().st_size
        self.folder.put(name, sealed)
        sealed.unlink(missing_ok=True)

    def _get(self, name: str, file: Path) -> None:
        if not self.folder.get(name, sealed := file.with_name("sealed")):
            raise Refused(f"{self.address} lacks {name}. Choose another backup, with --at.")
        try:
            pyrage.decrypt_file(str(sealed), str(file), [self.identity])
        except (pyrage.DecryptError, OSError) as error:
            if getattr(error, "errno", None):
                raise  # the disk, not the file
            if "No matching keys" in str(error):
                raise Refused(
                    f"{KEY} is not the key of the backups in {self.address}. Set that one, or choose another folder."
                ) from None
            raise Refused(
                f"{name} in {self.address} is damaged. Run this again with a good copy of that file, or try an older backup, with --at."
            ) from None
        finally:
            sealed.unlink()
