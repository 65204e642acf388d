"""A folder outside the project to which we write: on a disk, in a bucket or on an SFTP server.

A file appears there whole, or not at all. `stage` does the slow part, and `place` makes it appear.
"""

import json
import os
import shutil
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any

from elt.errors import EltError, Refused
from elt.project import paths
from elt.sources import stores
from elt.sources.addresses import has_password, is_http, is_local, is_sftp, local_path

PIPED = "ELT_FOLDER_IS_PIPED"  # in the stack, for a folder on the machine on which the command was typed


class Folder(ABC):
    @abstractmethod
    def names(self, below: str) -> list[str]:
        """Of the files in one of its folders."""

    @abstractmethod
    def get(self, name: str, file: Path) -> bool:
        """False if it is not there."""

    @abstractmethod
    def stage(self, name: str, file: Path) -> None:
        """It may move the file away."""

    @abstractmethod
    def place(self, name: str) -> None: ...

    @abstractmethod
    def was_placed(self, name: str) -> bool:
        """Of one that was staged, even if someone has fetched and removed it since."""

    @abstractmethod
    def remove(self, name: str) -> None: ...

    def put(self, name: str, file: Path) -> None:
        self.stage(name, file)
        self.place(name)


def at(address: str) -> Folder:
    if is_http(address) or has_password(address):
        raise Refused(
            "Name a folder, or write it like s3://CONN_ID@bucket/folder or sftp://CONN_ID@/folder."
        )
    if is_local(address):
        return _Piped() if os.environ.pop(PIPED, "") else _OnDisk(local_path(address))
    return _OnServer(address) if is_sftp(address) else _InBucket(address)


def _hidden(path: str | Path) -> str:
    return str(PurePosixPath(path).with_name(f".{PurePosixPath(path).name}.part"))


class _OnDisk(Folder):
    def __init__(self, top: Path) -> None:
        self.top = top

    def names(self, below: str) -> list[str]:
        with self._explained():
            return [each.name for each in (self.top / below).glob("*")]

    def get(self, name: str, file: Path) -> bool:
        with self._explained(), suppress(FileNotFoundError):
            return bool(shutil.copyfile(self.top / name, file))
        return False

    def stage(self, name: str, file: Path) -> None:
        if (self.top / name).is_dir():
            raise Refused(f"{self.top / name} is a folder. Choose another name for the file.")
        with self._explained():
            (self.top / name).parent.mkdir(parents=True, exist_ok=True)
            with Path(shutil.move(file, _hidden(self.top / name))).open("rb") as stream:
                os.fsync(stream.fileno())

    def place(self, name: str) -> None:
        with self._explained():
            Path(_hidden(self.top / name)).replace(self.top / name)

    def was_placed(self, name: str) -> bool:
        return not Path(_hidden(self.top / name)).exists()

    def remove(self, name: str) -> None:
        with self._explained():
            (self.top / name).unlink(missing_ok=True)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise EltError(
                f"Cannot use the folder {self.top}: {error.strerror}. Mend that, or choose another."
            ) from None


class _Remote(Folder):
    def __init__(self, address: str) -> None:
        self.address, found = address, stores.path_of(f"{address.rstrip('/')}/")
        self.fs, self.top = found.fs, found.path.rstrip("/")

    def names(self, below: str) -> list[str]:
        with suppress(FileNotFoundError), self._used():
            return [
                PurePosixPath(each).name for each in self.fs.ls(f"{self.top}/{below}", detail=False)
            ]
        return []

    def get(self, name: str, file: Path) -> bool:
        with suppress(FileNotFoundError), self._used():
            self.fs.get_file(f"{self.top}/{name}", str(file))
            return True
        return False

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError), self._used():
            self.fs.rm_file(f"{self.top}/{name}")

    @contextmanager
    def _used(self) -> Iterator[None]:
        self.fs.invalidate_cache()
        with stores.explained(self.address):
            yield


class _InBucket(_Remote):
    """An upload is whole by itself."""

    def stage(self, name: str, file: Path) -> None:
        self._staged = file

    def place(self, name: str) -> None:
        try:
            with self._used():
                self.fs.put_file(str(self._staged), f"{self.top}/{name}")
        except FileNotFoundError:
            raise Refused(f"The bucket of {self.address} does not exist. Create it.") from None

    def was_placed(self, name: str) -> bool:
        return False  # a second upload only takes the place of the first


class _OnServer(_Remote):
    def stage(self, name: str, file: Path) -> None:
        with self._used():
            self.fs.makedirs(str(PurePosixPath(path := f"{self.top}/{name}").parent), exist_ok=True)
            self.fs.ftp.put(str(file), _hidden(path))

    def place(self, name: str) -> None:
        path = f"{self.top}/{name}"
        with self._used():
            try:
                self.fs.ftp.posix_rename(_hidden(path), path)
            except OSError:  # not every server has that, and the plain kind replaces nothing
                self.remove(name)
                self.fs.ftp.rename(_hidden(path), path)

    def was_placed(self, name: str) -> bool:
        with self._used():
            return not self.fs.exists(_hidden(f"{self.top}/{name}"))


class _Piped(Folder):
    """`serve` does each step, at the other end of standard input and output."""

    def __init__(self) -> None:
        sys.stdout.flush()
        self.answers, self.requests = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def names(self, below: str) -> list[str]:
        return list(self._call("names", below))

    def get(self, name: str, file: Path) -> bool:
        return bool(self._call("get", name, into=file))

    def stage(self, name: str, file: Path) -> None:
        self._call("stage", name, file=file)

    def place(self, name: str) -> None:
        self._call("place", name)

    def was_placed(self, name: str) -> bool:
        return bool(self._call("was_placed", name))

    def remove(self, name: str) -> None:
        self._call("remove", name)

    def _call(
        self, step: str, name: str, file: Path | None = None, into: Path | None = None
    ) -> Any:
        _send(self.requests, [step, name], file)
        failure, result = _receive(self.answers, into) or ("The command was cut short.", None)
        if failure:
            raise EltError(failure)
        return result


def serve(top: Path, command: list[str]) -> int:
    """Runs a command in the stack, and lends it this folder. What it prints comes on standard error."""
    folder, pipe = _OnDisk(top), subprocess.PIPE
    with (
        paths.scratch() as scratch,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=1) as process,
    ):
        assert process.stdin and process.stdout
        while request := _receive(process.stdout, file := scratch / "file"):
            step, name = request
            if not (top / name).resolve().is_relative_to(top.resolve()):
                raise Refused(f"{name} is outside {top}.")
            try:
                result = getattr(folder, step)(name, *[file] * (step in ("get", "stage")))
                _send(process.stdin, ["", result], file if step == "get" and result else None)
            except EltError as error:
                _send(process.stdin, [str(error), None], None)
    return process.returncode


def _send(pipe: IO[bytes], message: list[Any], file: Path | None) -> None:
    pipe.write(json.dumps([message, file.stat().st_size if file else None]).encode() + b"\n")
    if file:
        with file.open("rb") as stream:
            shutil.copyfileobj(stream, pipe, 2**20)
    pipe.flush()


def _receive(pipe: IO[bytes], into: Path | None) -> Any:
    """None if the other end has gone."""
    if not (line := pipe.readline()):
        return None
    message, left = json.loads(line)
    if into and left is not None:
        with into.open("wb") as stream:
            while left and (chunk := pipe.read(min(left, 2**20))):
                left -= stream.write(chunk)
    return None if left else message
