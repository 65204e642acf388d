"""Decrypts a file with the key in a connection. Sequoia does that, in a process whose output can be cut off."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from elt.errors import Refused
from elt.project import connections, current_project, extras
from elt.project.connection_formats import check_extra, variable
from elt.readers.archives import copy_within
from elt.readers.options import unpacked_limit

DECRYPT = """
import json, sys, pysequoia as pgp
given = json.load(sys.stdin)
key, password, signer = (given.get(name) for name in ("key", "password", "signer"))
try:
    how = {"decryptor": pgp.Tsk.from_bytes(bytes.fromhex(key)).decryptor(password)} if key else {"passwords": [password]}
    if signer:
        how["store"] = lambda ids: [pgp.Cert.from_bytes(bytes.fromhex(signer))]
    done = pgp.decrypt_file(sys.argv[1], "/dev/stdout", **how)
except Exception as error:
    sys.exit(str(error).partition("Stack backtrace")[0])
if signer and not done.valid_sigs:
    sys.exit("It has no valid signature")
"""


def is_encrypted(file: Path) -> bool:
    """A binary one begins with a packet for a key or a password, which has a version."""
    with file.open("rb") as stream:
        start = stream.read(64)
    versions = {0x84: 2, 0x85: 3, 0x8C: 2, 0xC1: 2, 0xC3: 2}.get(start[0] if start else 0, 0)
    has_packet = versions and bool(
        {3, 4, 5, 6} & {*start[versions : versions + 1 + (start[0] == 0xC1)]}
    )
    is_named = file.suffix.lower() in (".pgp", ".gpg")
    return is_named or bool(has_packet) or start.lstrip().startswith(b"-----BEGIN PGP MESSAGE")


def decrypted(file: Path, conn_id: str, folder: Path) -> Path:
    """`folder` must go when this process does."""
    try:
        given = connections.get(conn_id)
    except Refused as error:
        raise Refused(
            f"It is encrypted with PGP, and the key comes from a connection. {error} For example:\n"
            f"""  {variable(conn_id)}='{{"conn_type": "pgp", "password": "…", "extra": {{"key_file": "/keys/ours.asc"}}}}'"""
        ) from None
    extras.need("pgp")
    check_extra(conn_id, given, ["private_key", "key_file", "signer", "signer_file"])
    keys = {
        "key": _key(given.extra, "private_key", "key_file"),
        "signer": _key(given.extra, "signer", "signer_file"),
    }
    if not (keys["key"] or given.password):
        raise Refused(
            f"The connection {conn_id} has no private_key, key_file or password. Give it one."
        )
    name = file.stem if file.suffix.lower() in (".pgp", ".gpg", ".asc") else file.name
    target, limit, pipe = folder / name, unpacked_limit(file.stat().st_size), subprocess.PIPE
    command = [sys.executable, "-P", "-c", DECRYPT, str(file)]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as process:
        assert process.stdin and process.stdout and process.stderr
        try:
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(json.dumps(keys | {"password": given.password}).encode())
            copy_within(process.stdout, target, limit, limit)
            said = " ".join(process.stderr.read().decode(errors="replace").split())
            process.wait()
        finally:
            process.kill()
    if process.returncode and "signature" in said.lower():
        raise Refused(
            f"It is not signed by the signer that the connection {conn_id} names. Ask the sender, or correct that key."
        )
    if process.returncode:
        raise Refused(
            f"It cannot be decrypted with the connection {conn_id} ({said.replace(str(file), 'it'):.300}). "
            "Check the key and its password, and that the file is whole and is PGP."
        )
    return target


def _key(extra: dict[str, str], as_text: str, as_file: str) -> str:
    if not extra.get(as_file):
        return extra.get(as_text, "").encode().hex()
    try:
        return (current_project().root / Path(extra[as_file]).expanduser()).read_bytes().hex()
    except OSError as error:
        raise Refused(
            f"Cannot read the PGP key {extra[as_file]}: {error.strerror}. Check its path."
        ) from None
