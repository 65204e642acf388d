"""Copies the lake while runs go on, and puts such a copy back.

A kill at any moment leaves a lake that runs go on from. So any moment's files are a consistent copy. We list the
files, copy what is new, and list them again, until two lists agree.
"""

import os
import time
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from elt.backups.vault import File, Vault
from elt.errors import EltError, Refused
from elt.lake import erasures, facts, identity, layout, storage

WHOLLY_OURS = (layout.RAW, identity.FOLDER, erasures.FOLDER, facts.FOLDER)
SHARED = (
    layout.VERSIONS,
    layout.STATE,
    layout.SHARDS,
    layout.PIPELINES,
    layout.SNAPSHOTS,
    layout.KEPT,
    layout.TOKENS,
    layout.EXPORTS,
    layout.ACTIVITY,
    "xcom",
)
OF_A_TABLE = (layout.RAW, layout.VERSIONS, layout.STATE, layout.SHARDS)
ROUNDS_FOR_ALL = 8  # after these, it is enough that each table's files are of one moment
LONGEST_SECONDS = 1800
UNFINISHED = "identity/restore.unfinished"


def save(vault: Vault, earlier: Mapping[str, File], scratch: Path) -> dict[str, File]:
    known, settled, listed = dict(earlier), dict[str, dict[str, File]](), _listing()
    deadline = 0.0
    for number in count():
        copied: dict[str, File] = {}
        for path, (stamp, written) in listed.items():
            if _group(path) in settled:
                continue
            if path in known and known[path].stamp == stamp and known[path].digest in vault.digests:
                copied[path] = known[path]
            elif storage.get(path, file := scratch / "file"):
                copied[path] = known[path] = File(vault.add(file), stamp, written)
                file.unlink()
        deadline = (
            deadline or time.monotonic() + LONGEST_SECONDS
        )  # the first round takes what it takes
        listed = _listing()
        stamps = {path: each.stamp for path, each in copied.items()}
        moved = {
            _group(path) for path, _ in stamps.items() ^ {(p, s) for p, (s, _) in listed.items()}
        } - settled.keys()
        if not moved or number >= ROUNDS_FOR_ALL:
            for path, each in copied.items():
                if (group := _group(path)) not in moved:
                    settled.setdefault(group, {})[path] = each
        if not moved:
            break
        if time.monotonic() > deadline:
            raise EltError(
                f"The lake's files of {min(moved)} never stood still, so no backup was made. Try again later."
            )
    return {path: each for files in settled.values() for path, each in files.items()}


def is_empty() -> bool:
    """One that a restore has left unfinished counts as empty."""
    return storage.exists(UNFINISHED) or not any(
        _group(path) != path.partition("/")[0] for path in _listing()
    )


def put_back(vault: Vault, files: Mapping[str, File], scratch: Path) -> None:
    """In the order in which they were written, by which a reload goes."""
    if lacking := {each.digest for each in files.values()} - vault.digests:
        raise Refused(
            f"{vault.address} lacks files/{min(lacking)}.age. Nothing was restored. Choose another backup, with --at."
        )
    storage.write_json(UNFINISHED, None)
    storage.remove(*_listing())
    for path, each in sorted(files.items(), key=lambda item: (item[1].written, item[0])):
        vault.fetch(each.digest, file := scratch / "file")
        os.utime(file, (each.written, each.written))
        storage.put(path, file)
        file.unlink()


def finish() -> None:
    storage.remove(UNFINISHED)


def _listing() -> dict[str, tuple[str, float]]:
    found = {
        path: each
        for top in (*WHOLLY_OURS, *SHARED)
        for path, each in storage.stamps_under(top).items()
    }
    found |= {
        path: each
        for path, each in storage.stamps_under("reports").items()
        if path.endswith(".json") and path.count("/") == 1
    }
    return {
        path: each
        for path, each in found.items()
        if not path.endswith((".lock", ".partial", UNFINISHED))
        and (path.partition("/")[0] not in SHARED or layout.is_ours(path))
    }


def _group(path: str) -> str:
    """The files that must be of one moment."""
    top, name, *_ = path.split("/")
    return (
        f"raw.{name}"
        if top in OF_A_TABLE
        else f"{top}/{name}"
        if top in (layout.SNAPSHOTS, layout.KEPT)
        else top
    )
