"""`.env`: secrets made on first use, and the user's own settings. Git ignores it."""

import base64
import os
import re
import secrets
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from elt.errors import Refused
from elt.project import current_project, paths

# What Compose, Terraform and this module all read alike.
_LINE = re.compile(r"""(?:export )?(\w+)=(?:'([^']*)'|"([^"$\\]*)"|([^\s$'"#][^\s$]*|))\s*""")

_ROLES = ("ADMIN", "POSTGRES", "METADATA", "WAREHOUSE", "READER", "BROKER")
_short_secret = partial(secrets.token_hex, 16)


def _backup_key() -> str:
    import pyrage

    return str(pyrage.x25519.Identity.generate())


SECRETS: dict[str, Callable[[], str]] = {
    "ELT_BACKUP_KEY": _backup_key,
    "AIRFLOW__CORE__FERNET_KEY": lambda: base64.urlsafe_b64encode(os.urandom(32)).decode(),
    **dict.fromkeys(
        ["AIRFLOW__API_AUTH__JWT_SECRET", "AIRFLOW__API__SECRET_KEY"], secrets.token_hex
    ),
    **{f"ELT_{role}_PASSWORD": _short_secret for role in _ROLES},
    **dict.fromkeys(
        ["ELT_LAKE_USER", "ELT_LAKE_SECRET", "ELT_HASH_KEY", "ELT_METRICS_TOKEN"], _short_secret
    ),
}


def read() -> dict[str, str]:
    values = {}
    file = current_project().root / ".env"
    text = file.read_text(encoding="utf-8-sig") if file.exists() else ""
    for number, line in enumerate(text.splitlines(), 1):
        if match := _LINE.fullmatch(line):
            values[match[1]] = match[2] or match[3] or match[4] or ""
        elif line.strip() and not line.lstrip().startswith("#"):
            raise Refused(
                f"Line {number} of .env is not NAME=value. Put a value with spaces, quotes or $ "
                "in single quotes, and a comment on a line of its own."
            )
    return values


def ensure(makers: Mapping[str, Callable[[], object]]) -> dict[str, str]:
    """Add the values that are missing, and change none. Returns the whole file's."""
    if not makers.keys() <= read().keys():
        path = current_project().root / ".env"
        with paths.lock("env"), open(path, "a+", encoding="utf-8", opener=_private) as file:
            os.fchmod(file.fileno(), 0o600)
            present = read()
            file.write("\n" if file.tell() else "# Keep this file out of git, and back it up.\n")
            file.writelines(f"{n}={make()}\n" for n, make in makers.items() if n not in present)
    return read()


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def lines_by_name(text: str) -> dict[str, str]:
    return {match[1]: line for line in text.splitlines() if (match := _LINE.fullmatch(line))}


def write(path: Path, text: str) -> None:
    with open(path, "w", encoding="utf-8", opener=_private) as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(text)
