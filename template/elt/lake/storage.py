"""Moves whole files in and out of the lake, which is a folder or an object store."""

import json
import os
import shutil
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elt import sources
from elt.errors import Refused
from elt.project import connections, paths
from elt.sources import stores

if TYPE_CHECKING:
    from airflow.sdk import ObjectStoragePath


def location() -> str:
    connection = connections.get("lake")
    if not connection.extra.get("path"):
        raise Refused(
            'The connection `lake` has no "path" in its extra. Add one, like s3://bucket/folder.'
        )
    path, store = str(connection.extra["path"]), stores.store_of(connection)
    if store in stores.OUR_OWN and "://" not in path:  # it would be a local folder
        raise Refused(f"The path of the connection `lake` must start with {store}://.")
    return path.rstrip("/")


def is_remote() -> bool:
    return _folder() is None


def root() -> "ObjectStoragePath":
    from airflow.sdk import ObjectStoragePath

    if folder := _folder():
        return ObjectStoragePath(str(folder), protocol="file")
    return stores.path_of(location(), "lake")


def files_under(prefix: str) -> list[str]:
    """Paths in the lake, relative to its root."""
    return sorted(times_under(prefix))


def times_under(prefix: str) -> dict[str, datetime]:
    """The same paths, each with when it was written."""
    if folder := _folder():
        times = {}
        for file in (folder / prefix).rglob("*"):
            with suppress(FileNotFoundError):  # a load may remove it meanwhile
                if file.is_file():
                    times[str(file.relative_to(folder))] = datetime.fromtimestamp(
                        file.stat().st_mtime, UTC
                    )
        return times
    top = root()
    top.fs.invalidate_cache()
    start = len(top.path.rstrip("/")) + 1
    with _explained():
        found = top.fs.find((top / prefix).path, detail=True)
    return {path[start:]: sources.modified_at(details) for path, details in found.items()}


def put(path: str, file: Path) -> None:
    """Put a finished file in place in one step, so that no reader sees half of it."""
    if (folder := _folder()) is None:
        target = root() / path
        try:
            with _explained():
                target.fs.put_file(str(file), target.path)
        except FileNotFoundError:
            raise Refused(
                f"The lake's bucket, of {location()}, does not exist. Create it."
            ) from None
        return
    final = folder / path
    final.parent.mkdir(parents=True, exist_ok=True)
    # The lake may be on another disk than the file, and only a rename on one disk is atomic.
    partial = final.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        _link_or_copy(file, partial)
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)


def get(path: str, file: Path) -> datetime | None:
    """Copy a file out of the lake. Returns when it was written, or None if it is not there."""
    try:
        if folder := _folder():
            _link_or_copy(folder / path, file)
            return datetime.fromtimestamp(file.stat().st_mtime, UTC)
        source = root() / path
        source.fs.invalidate_cache()
        with _explained():
            details = source.fs.info(source.path)
            source.fs.get_file(source.path, str(file))
    except FileNotFoundError:
        return None
    return sources.modified_at(details)


def copy(path: str, target: str) -> bool:
    """False if there is no such file."""
    try:
        if folder := _folder():
            put(target, folder / path)
        else:
            top = root()
            top.fs.invalidate_cache()
            with _explained():
                top.fs.cp_file((top / path).path, (top / target).path)
    except FileNotFoundError:
        return False
    return True


def remove(*paths: str) -> None:
    top = _folder() or root()
    for path in paths:
        with nullcontext() if isinstance(top, Path) else _explained():
            (top / path).unlink(missing_ok=True)


def read_json(path: str) -> Any:
    """None if there is no such file."""
    try:
        if folder := _folder():
            return json.loads((folder / path).read_bytes())
        with paths.scratch() as scratch:
            file = scratch / "value.json"
            return json.loads(file.read_bytes()) if get(path, file) else None
    except FileNotFoundError:
        return None
    except ValueError:
        raise Refused(f"{path} in the lake at {location()} is damaged. Delete it.") from None


def write_json(path: str, value: Any) -> None:
    with paths.scratch() as scratch:
        file = scratch / "value.json"
        file.write_text(json.dumps(value, sort_keys=True), encoding="utf-8")
        put(path, file)


def _explained() -> AbstractContextManager[None]:
    return stores.explained(f"the lake at {location()}")


def _folder() -> Path | None:
    """A lake on disk is reached without Airflow, whose import outlasts most loads."""
    where = location().removeprefix("file://")
    return None if "://" in where else paths.ROOT / where


def _link_or_copy(file: Path, target: Path) -> None:
    """No file of the lake is changed in place, so a hard link is as good as a copy."""
    try:
        target.hardlink_to(file)
    except OSError:  # another disk, or a file system without links
        shutil.copyfile(file, target)
        original = file.stat()
        os.utime(target, ns=(original.st_atime_ns, original.st_mtime_ns))
