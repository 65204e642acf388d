"""Paths and URLs: which is which, and how to show one without its secrets."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from elt.project import current_project


def is_http(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def is_local(source: str) -> bool:
    return "://" not in source.removeprefix("file://")


def is_sftp(source: str) -> bool:
    return source.startswith("sftp://")


def local_path(source: str) -> Path:
    """A relative path starts at the project's folder, so it is the same file in the stack."""
    path = unquote(source.removeprefix("file://")) if source.startswith("file://") else source
    return current_project().root / Path(path).expanduser()


def without_secrets(source: str) -> str:
    """A URL's login and query can hold credentials, so messages leave them out."""
    scheme, _, rest = source.partition("://")
    if is_local(source):
        return source
    if has_password(source) or (is_http(source) and "@" in re.split("[/?#]", rest)[0]):
        rest = rest.rpartition("@")[2]
        # The last @ may have been in the query.
        return f"{scheme}://{re.split('[?#&]', rest)[0]}"
    return f"{scheme}://{re.split('[?#]', rest)[0]}" if is_http(source) else source


def has_password(url: str) -> bool:
    """Also where the password holds a /, ? or #, at which a URL parser ends the host."""
    rest = url.partition("://")[2]
    if re.match(r"[^/?#@:]+:\d+/[^@?#]*[?#]", rest):  # a port and a path, and an @ in the query
        return False
    return bool(re.match(r"[^/:\[]*:.*@", rest, re.DOTALL))


def absolute(address: str) -> str:
    """A path that was typed starts at the working folder."""
    return address if "://" in address else os.path.normpath(Path(address).expanduser().absolute())
