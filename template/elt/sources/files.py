"""Lists the files that match a pattern, in the order in which they are to be loaded."""

import glob
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import groupby
from pathlib import Path
from typing import Any

from elt.errors import Missing, Refused
from elt.sources import stores
from elt.sources.addresses import is_http, is_local, is_sftp, local_path, without_secrets
from elt.sources.patterns import PLACEHOLDER, as_glob, date_in, fill, period_of_pattern
from elt.tables import file_names

CLOCK_SKEW = timedelta(minutes=1)  # between an object store and this machine


@dataclass(frozen=True)
class File:
    path: str
    partition: str  # its date, followed by its name where the pattern has a `*`
    date: str  # its day or month; empty where the pattern has no placeholder
    modified: datetime
    size: int = 0

    @property
    def changed(self) -> datetime:
        """Also notices a file that was copied into place with its old time, as by rsync."""
        if not is_local(self.path):
            return self.modified + CLOCK_SKEW
        return datetime.fromtimestamp(Path(self.path).stat().st_ctime, UTC)


def find(pattern: str, partition: str | None = None) -> list[list[str]]:
    """`[partition, file]` for each file that matches a pattern with `*` or a date placeholder.

    With no `partition`, every date matches.
    """
    if not (files := listing(pattern, partition)):
        raise no_match(pattern, partition)
    return [[file.partition, file.path] for file in sorted(files, key=lambda file: file.path)]


def no_match(pattern: str, partition: str | None) -> Missing:
    wanted = fill(pattern, partition) if partition else pattern
    return Missing(f"No file matches {without_secrets(wanted)}.")


def listing(pattern: str, partition: str | None = None) -> list[File]:
    """The files that match, by date. Of one date's files, the newest comes last."""
    wanted = fill(pattern, partition) if partition else pattern
    if is_http(pattern):
        raise Refused("A web server cannot list its files. Use `sources.fill`, and fetch that URL.")
    if is_local(pattern):
        pattern, wanted = (str(local_path(text)) for text in (pattern, wanted))
    fixed_part = re.split(rf"\*|{PLACEHOLDER.pattern}", pattern)[0]
    name_starts = fixed_part.rfind("/") + 1
    found, has_star = [], "*" in pattern
    # A revision such as `2024-01_v2.csv` must not be overlooked.
    for path, modified, size in _glob(wanted if has_star else "*".join(file_names.split(wanted))):
        for spelled in [path] if has_star else file_names.originals(path):
            if PLACEHOLDER.search(pattern):
                date = date_in(spelled, pattern)
            else:
                date = "" if has_star or path == pattern else None
            if date is not None:
                revision = "" if spelled == path else Path(path).name
                name = path[name_starts:] if has_star else revision
                found.append(File(path, "/".join(filter(None, (date, name))), date, modified, size))
                break
    found.sort(key=lambda file: (file.date, file_names.name_order(file.path)))
    if not period_of_pattern(pattern):
        return found
    return [file for _, files in groupby(found, lambda f: f.date) for file in _by_age(list(files))]


def version_of(source: str) -> tuple[datetime, int] | None:
    """When a file was modified, and its size. None if it is not there, or is on a web server."""
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        if is_local(source):
            found = local_path(source).stat()
            return datetime.fromtimestamp(found.st_mtime, UTC), found.st_size
        if not is_http(source):
            remote = stores.path_of(source)
            remote.fs.invalidate_cache()
            with stores.explained(source):
                details = remote.fs.info(remote.path)
            return modified_at(details), details["size"]
    return None


def stamp(modified: datetime, size: int) -> str:
    """An upload by SFTP often keeps the file's old time, so only a comparison with this shows that it is new."""
    return f"{modified.timestamp():.0f}-{size}"


def modified_at(details: dict[str, Any]) -> datetime:
    """From the details of an fsspec listing, in which each store has its own name for it."""
    value = details.get("mtime") or details.get("LastModified") or details.get("last_modified")
    return value if isinstance(value, datetime) else datetime.fromtimestamp(value or 0, UTC)


def _by_age(files: list[File]) -> list[File]:
    by_path = {file.path: file for file in files}
    return [by_path[path] for path in file_names.by_age({f.path: f.modified for f in files})]


def _glob(pattern: str) -> Iterator[tuple[str, datetime, int]]:
    pattern = as_glob(pattern)
    if is_local(pattern):
        matches = glob.iglob(pattern, recursive=True)  # noqa: PTH207 (Path.glob finds hidden files)
        for match in map(Path, matches):
            # Excel keeps a lock file, named ~$..., beside an open workbook.
            if match.is_file() and not match.name.startswith("~$"):
                yield (
                    str(match),
                    datetime.fromtimestamp(match.stat().st_mtime, UTC),
                    match.stat().st_size,
                )
        return
    store, bucket, key = re.split(r"(?<=://)([^/]+)/", pattern, maxsplit=1)
    top = stores.path_of(f"{store}{bucket}/")
    top.fs.invalidate_cache()
    with stores.explained(f"{store}{bucket}"):
        found = top.fs.glob(f"{top.path.rstrip('/')}/{key}", detail=True)
        if is_sftp(pattern):
            from elt.sources import sftp

            found = sftp.whole_files(top.fs, found)
    for path, details in found.items():
        is_folder_marker = path.endswith("/") or details.get("Key", "").endswith("/")
        if details["type"] == "file" and not is_folder_marker:
            yield f"{store}{bucket}/{path.partition('/')[2]}", modified_at(details), details["size"]
