"""Copies one file from a disk, a web server or an object store."""

import fcntl
import gzip
import shutil
import signal
import time
import zlib
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, BinaryIO, TypeVar
from urllib.parse import urlsplit

from elt.errors import EltError, Forbidden, Missing, Refused
from elt.project import settings, setup
from elt.sources import stores
from elt.sources.addresses import has_password, is_http, is_local, local_path, without_secrets
from elt.sources.files import version_of

HTTP_TIMEOUT_SECONDS = 60
HEADERS = {"Accept-Encoding": "gzip"}  # the one encoding whose end is checked
# A file on disk is taken to be whole once it has been still for so long, or ten times that while it is open.
QUIET_SECONDS = 2

T = TypeVar("T")


def read_whole(
    source: str, folder: Path, read: Callable[[Path], T]
) -> tuple[Path, T, datetime | None]:
    """Download and read a file, and again if it changed meanwhile, as one that is being uploaded does.

    Returns the copy, what `read` gave, and when the file was modified.
    """
    deadline = time.monotonic() + settings.number("lock_wait_seconds")
    while True:
        before, own = version_of(source), Path(mkdtemp(dir=folder))
        file = download(source, own)
        try:
            result = read(file)
        except Refused as error:  # it may have ended in the middle of a row
            if _has_stayed(source, before):
                raise type(error)(f"{without_secrets(source)}: ", *error.args) from None
        else:
            if _has_stayed(source, before):
                return file, result, before[0] if before else None
        shutil.rmtree(own)
        if time.monotonic() > deadline:
            raise EltError(
                f"{without_secrets(source)} is still being written. Load it once it is whole."
            )


def _has_stayed(source: str, version: tuple[datetime, int] | None) -> bool:
    if version and is_local(source):
        changed = min(version[0].timestamp(), time.time())
        time.sleep(max(changed + QUIET_SECONDS - time.time(), 0))
        while time.time() < changed + QUIET_SECONDS * 10 and _has_a_writer(local_path(source)):
            time.sleep(0.2)
    return version_of(source) in (version, None)  # it may be moved away once it is read


def _has_a_writer(file: Path) -> bool:
    """Only Linux tells, by refusing a lease. This process may well have a file open that is whole."""
    try:
        with file.open("rb") as stream:
            fcntl.fcntl(stream, fcntl.F_SETSIG, signal.SIGURG)  # the default one would kill us
            fcntl.fcntl(stream, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        import psutil

        return str(file.resolve()) not in (each.path for each in psutil.Process().open_files())
    except (OSError, AttributeError):
        pass
    return False


def download(source: str, folder: Path) -> Path:
    """Copy a file into `folder`, keeping its endings, which tell its format."""
    name = urlsplit(without_secrets(source)).path if is_http(source) else source
    file = folder / ("download" + "".join(Path(name).suffixes[-2:]).lower()[-20:])
    try:
        if is_http(source):
            _download_http(source, file)
        elif is_local(source):
            with local_path(source).open("rb") as original, file.open("wb") as copy:
                shutil.copyfileobj(original, copy, 2**20)
        else:
            remote = stores.path_of(source)
            with stores.explained(source):
                remote.fs.get_file(remote.path, str(file))
    except (FileNotFoundError, NotADirectoryError):
        sees = (
            " Tasks see only the project's folder. An image or a bundle has of it only the code,"
            " and what `[elt] ship_folders` names."
        )
        hint = sees if not setup.is_embedded() and is_local(source) else ""
        raise Missing(
            f"There is no file {without_secrets(source)}. Check the path.{hint}"
        ) from None
    except IsADirectoryError:
        raise Refused(f"{source} is a folder. Name a file in it.") from None
    except PermissionError as error:
        raise Refused(
            f"Cannot read {without_secrets(source)}: {error}. Check its permissions."
        ) from None
    return file


def _download_http(url: str, file: Path) -> None:
    import requests
    import urllib3

    shown = without_secrets(url)
    if has_password(url) and "@" not in urlsplit(url).netloc and not _has_port(url):
        raise Refused(f"The password for {shown} must have / as %2F, ? as %3F and # as %23.")
    try:
        with requests.get(
            url, headers=HEADERS, stream=True, timeout=HTTP_TIMEOUT_SECONDS
        ) as response:
            answer = f"{shown} answered {response.status_code} {response.reason}."
            if response.status_code == 403:
                raise Forbidden(
                    f"{answer} Either the file is not published, or access to it is lost: "
                    "check the address and the credentials."
                )
            if response.status_code in (404, 410):
                raise Missing(f"{answer} Check the address, and that the file is published.")
            if response.status_code in (408, 425, 429) or response.status_code >= 500:
                raise EltError(f"{answer} Try again later.")
            if response.status_code != 200:
                raise Refused(f"{answer} Check the address and the credentials.")
            with file.open("wb") as copy:
                _copy_body(response, copy)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise EltError(f"The download of {shown} was cut off. Try again.") from None
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        # The library's own message repeats the whole URL.
        advice = setup.localhost_advice(urlsplit(shown).hostname)
        raise EltError(
            f"Could not download {shown} ({type(error).__name__}). "
            + (advice or "Check the address and the network, then try again.")
        ) from None


def _has_port(url: str) -> bool:
    return urlsplit(url).netloc.rpartition(":")[2].isdecimal()


def _copy_body(response: Any, copy: BinaryIO) -> None:
    """urllib3 unpacks a compressed body that is cut off without an error, so gzip does that."""
    if response.headers.get("Content-Encoding", "").lower() not in ("gzip", "x-gzip"):
        copy.writelines(response.iter_content(2**20))
        return
    with gzip.open(response.raw) as body:
        shutil.copyfileobj(body, copy, 2**20)
        if body.mtime is None:  # not even gzip's header came
            raise EOFError
