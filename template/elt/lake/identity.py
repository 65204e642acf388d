"""A lake's name, by which a warehouse knows the lake that filled it. It moves with the lake's files."""

import os

from elt.lake import storage

FOLDER = "identity"
HASH_KEY = f"{FOLDER}/hash-key.json"  # a digest of the key with which values were hashed


def names() -> list[str]:
    """Each is a file of its own, so two first loads at once give the lake two names, and lose none."""
    found = [path.rpartition("/")[2] for path in storage.files_under(FOLDER)]
    if found := [name for name in found if name.isalnum()]:
        return found
    storage.write_json(f"{FOLDER}/{(name := os.urandom(16).hex())}", name)
    return [name]
