"""Moves whole files in and out of the lake, which is a folder or an object store."""

import errno
import json
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elt import sources
from elt.errors import EltError, Refused, explaining_a_full_disk
from elt.lake import layout
from elt.project import connections, current_project, paths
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
    if folder := _folder():
        found = (f"{at}/{name}" for at, _, names in os.walk(folder / prefix) for name in names)
        return sorted(path.removeprefix(f"{folder}/") for path in found)
    return sorted(times_under(prefix))


def own_files_under(prefix: str) -> list[str]:
    return list(filter(layout.is_ours, files_under(prefix)))


def times_under(prefix: str) -> dict[str, datetime]:
    """The same paths, each with when it was written."""
    times = {}
    if folder := _folder():
        for path in files_under(prefix):
            with suppress(FileNotFoundError):  # a load may remove it meanwhile
                times[path] = datetime.fromtimestamp((folder / path).stat().st_mtime, UTC)
        return times
    with (
        suppress(FileNotFoundError),
        _store() as (fs, top),
    ):  # a write says if the bucket is missing
        for path, details in fs.find(f"{top}{prefix}".rstrip("/"), detail=True).items():
            if details["size"]:  # some stores list a folder as an empty file
                times[path.removeprefix(top)] = sources.modified_at(details)
    return times


def stamps_under(prefix: str) -> dict[str, tuple[str, float]]:
    """The same paths, each with a text that changes when it does, and with when it was written."""
    stamps = {}
    if folder := _folder():
        for path in files_under(prefix):
            with suppress(FileNotFoundError):
                about = (folder / path).stat()
                stamps[path] = f"{about.st_ino} {about.st_size} {about.st_mtime_ns}", about.st_mtime
        return stamps
    with suppress(FileNotFoundError), _store() as (fs, top):
        for path, details in fs.find(f"{top}{prefix}", detail=True).items():
            if details["size"]:
                at, tag = (
                    sources.modified_at(details).timestamp(),
                    details.get("ETag") or details.get("etag"),
                )
                stamps[path.removeprefix(top)] = f"{tag} {details['size']} {at}", at
    return stamps


def put(path: str, file: Path) -> None:
    """Put a finished file in place in one step, so that no reader sees half of it."""
    if folder := _folder():
        with _partial(folder / path) as partial:
            _link_or_copy(file, partial)
            partial.replace(folder / path)
    else:
        with _store(writes=True) as (fs, top):
            fs.put_file(str(file), top + path)


def create(path: str, content: bytes) -> None:
    """The same for a new, small file. Of two writers only one succeeds, where the store can tell."""
    if folder := _folder():
        with _partial(final := folder / path) as partial:
            partial.write_bytes(content)
            try:
                final.hardlink_to(partial)
            except OSError as error:
                if isinstance(error, FileExistsError) or final.exists():
                    raise EltError(f"{path} is in the lake already.") from None
                partial.replace(final)  # a file system without links
        return
    with _store(writes=True) as (fs, top):
        try:
            fs.pipe_file(top + path, content, mode="create")
        except OSError as error:
            if error.errno != errno.ENOSYS:
                raise
            fs.pipe_file(top + path, content)


def exists(path: str) -> bool:
    if folder := _folder():
        return (folder / path).exists()
    with _store() as (fs, top):
        return bool(fs.exists(top + path))


def get(path: str, file: Path) -> datetime | None:
    """Copy a file out of the lake. Returns when it was written, or None if it is not there."""
    with suppress(FileNotFoundError):
        if folder := _folder():
            _link_or_copy(folder / path, file)
            return datetime.fromtimestamp(file.stat().st_mtime, UTC)
        with _store() as (fs, top):
            details = fs.info(top + path)
            fs.get_file(top + path, str(file))
        return sources.modified_at(details)
    return None


def copy(path: str, target: str) -> bool:
    """False if there is no such file."""
    with suppress(FileNotFoundError):
        if folder := _folder():
            put(target, folder / path)
        else:
            with _store() as (fs, top):
                fs.cp_file(top + path, top + target)
        return True
    return False


def remove(*paths: str) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            if folder := _folder():
                (folder / path).unlink()
            else:
                with _store() as (fs, top):
                    fs.rm_file(top + path)


def read_many(paths: list[str]) -> dict[str, bytes]:
    """Of small files. One that is not there is left out."""
    found, folder = {}, _folder()
    if not folder:
        with _store() as (fs, top), ThreadPoolExecutor(16) as pool:
            reads = {path: pool.submit(fs.cat_file, top + path) for path in paths}
            gone = {p for p in paths if isinstance(reads[p].exception(), FileNotFoundError)}
            return {path: reads[path].result() for path in paths if path not in gone}
    for path in paths:
        with suppress(FileNotFoundError):
            found[path] = (folder / path).read_bytes()
    return found


def read_json(path: str) -> Any:
    """None if there is no such file."""
    try:
        return json.loads(read_many([path]).get(path, b"null"))
    except ValueError:
        raise Refused(f"{path} in the lake at {location()} is damaged. Delete it.") from None


def write_json(path: str, value: Any) -> None:
    with paths.scratch() as scratch:
        file = scratch / "value.json"
        file.write_text(json.dumps(value, sort_keys=True), encoding="utf-8")
        put(path, file)


@contextmanager
def _store(*, writes: bool = False) -> Iterator[tuple[Any, str]]:
    """The object store's file system, and how the lake's paths start in it."""
    (top := root()).fs.invalidate_cache()
    try:
        with stores.explained(f"the lake at {location()}"):
            yield top.fs, f"{top.path.rstrip('/')}/"
    except FileNotFoundError:
        if not writes:
            raise
        raise Refused(f"The lake's bucket, of {location()}, does not exist. Create it.") from None


@contextmanager
def _partial(final: Path) -> Iterator[Path]:
    """Beside it, since only a rename on one disk is atomic."""
    partial = final.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with explaining_a_full_disk(
            f"the lake at {location()}", "Make room, maybe with `elt clean`"
        ):
            final.parent.mkdir(parents=True, exist_ok=True)
            yield partial
    finally:
        partial.unlink(missing_ok=True)


def _folder() -> Path | None:
    """A lake on disk is reached without Airflow, whose import outlasts most loads."""
    where = location().removeprefix("file://")
    return None if "://" in where else current_project().root / where


def _link_or_copy(file: Path, target: Path) -> None:
    """No file of the lake is changed in place, so a hard link is as good as a copy."""
    try:
        target.hardlink_to(file)
    except OSError:  # another disk, or a file system without links
        shutil.copyfile(file, target)
        original = file.stat()
        os.utime(target, ns=(original.st_atime_ns, original.st_mtime_ns))
