"""A lake's name, by which a warehouse knows the lake that filled it. It moves with the lake's files."""

import os

from elt.lake import storage

FOLDER = "identity"
FORMER = "former-"
HASH_KEY = f"{FOLDER}/hash-key.json"  # a digest of the key with which values were hashed


def names() -> list[str]:
    """Each is a file of its own, so two first loads at once give the lake two names, and lose none."""
    if found := known_names():
        return found
    storage.write_json(f"{FOLDER}/{(name := os.urandom(16).hex())}", name)
    return [name]


def known_names() -> list[str]:
    """None for a lake that is new, or lost."""
    return [name for name in _files() if name.isalnum()]


def former_names() -> list[str]:
    """Of the lakes whose warehouse this one has taken over."""
    return [name.removeprefix(FORMER) for name in _files() if name.startswith(FORMER)]


def add_former_name(name: str) -> None:
    storage.write_json(f"{FOLDER}/{FORMER}{name}", name)


def _files() -> list[str]:
    return [path.rpartition("/")[2] for path in storage.files_under(FOLDER)]
