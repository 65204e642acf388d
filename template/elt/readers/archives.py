"""Unpacks gzip, bzip2, Zstandard, zip and tar. An archive holds one data file, or the parts of one."""

import bz2
import gzip
import re
import tarfile
import zlib
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from tempfile import mkdtemp
from typing import IO, Any
from zipfile import BadZipFile, ZipFile, is_zipfile

import pyarrow as pa

from elt.errors import Option, Refused
from elt.readers.options import SUFFIXES, too_large_unpacked, unpacked_limit

OPENERS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\x28\xb5\x2f\xfd": lambda file: pa.input_stream(file, compression="zstd"),
}
PACKED = r"\.(gz|bz2|zst|tgz)$"
DAMAGE = (
    EOFError,
    OSError,
    zlib.error,
    BadZipFile,
    tarfile.TarError,
    RuntimeError,
    pa.ArrowException,
)
BESIDE_DATA = re.compile(r"(?i)[._]|(readme|licen[sc]e)\b|(.*[-_.])?(manifest|metadata)(\.json)?$")
VERSION = re.compile(r"(?i)(?<![a-z])(?:v|ver|version|rev|revision|copy|draft)[-_ .]?\d+|\(\d+\)")
MOST_LAYERS = 4
MOST_PARTS = 10_000


def without_member(source: str, options: dict[str, Any]) -> str:
    """`export.zip#orders*.csv` is short for the option `member`, which `options` then gains."""
    named = re.fullmatch(
        r"(?i)(.*\.(?:zip|tar|tgz|gz|bz2|zst|pgp|gpg|asc)(?:\?[^#]*)?)#(.+)", source
    )
    if named:
        options["member"] = named[2]
    return named[1] if named else source


def unpacked(file: Path, member: str | None) -> list[tuple[str, Path]]:
    """Each part with its name in the archive. That is the file itself if it is not packed, and else new ones."""
    try:
        return _Unpacking(unpacked_limit(file.stat().st_size)).parts("", file, member, MOST_LAYERS)
    except DAMAGE as error:
        if getattr(error, "errno", None):
            raise  # the disk, not the file
        raise Refused(f"The packed file is damaged or locked ({error}). Get it again.") from None


class _Unpacking:
    def __init__(self, limit: int) -> None:
        self.limit = self.room = limit

    def parts(
        self, name: str, file: Path, member: str | None, layers: int
    ) -> list[tuple[str, Path]]:
        if not layers:
            raise Refused(f"It is packed more than {MOST_LAYERS - 1} times over. Unpack it first.")
        with file.open("rb") as stream:
            start = stream.read(512)
        for magic, opener in OPENERS.items():
            if re.match(magic, start):
                target = file.with_name(f"unpacked-{re.sub(PACKED, '', file.name)}")
                return self.parts(name, self._copy(opener(file), target), member, layers - 1)
        if start.startswith(b"PK\x03\x04") and is_zipfile(file):
            with ZipFile(file) as zipped:
                if "[Content_Types].xml" not in zipped.namelist():  # a workbook has that
                    listed = [each.filename for each in zipped.infolist() if not each.is_dir()]
                    return self._members(file, _chosen(listed, member), zipped.open, layers)
        elif start[257:263] in (b"ustar\0", b"ustar "):
            with tarfile.open(file, "r:") as tar:
                listed = [each.name for each in tar if each.isfile()]
                if (
                    file.stat().st_size < tar.offset + tarfile.BLOCKSIZE
                ):  # it ends with empty blocks
                    raise EOFError("it is cut off")
                return self._members(file, _chosen(listed, member), tar.extractfile, layers)
        if member:
            raise Refused("It is no zip or tar, so leave out ", Option("member"), ".")
        return [(name, file)]

    def _members(
        self, archive: Path, chosen: list[str], opened: Callable[[str], Any], layers: int
    ) -> list[tuple[str, Path]]:
        found = []
        for name in chosen:  # a member's own name never becomes a path
            endings = re.sub(r"[^a-z0-9.]", "", "".join(PurePosixPath(name).suffixes[-2:]).lower())
            folder = Path(mkdtemp(dir=archive.parent)) if chosen[1:] else archive.parent
            target = folder / f"part{layers}{endings[-20:]}"
            found += self.parts(name, self._copy(opened(name), target), None, layers - 1)
        return found

    def _copy(self, packed: IO[bytes], target: Path) -> Path:
        with packed:
            self.room -= copy_within(packed, target, self.room, self.limit)
        return target


def copy_within(stream: IO[bytes], target: Path, room: int, limit: int) -> int:
    with target.open("wb") as copy:
        while chunk := stream.read(2**20):
            if copy.tell() + copy.write(chunk) > room:
                raise too_large_unpacked(limit)
        return copy.tell()


def _chosen(listed: Iterable[str], member: str | None) -> list[str]:
    """In the order of their numbers."""
    files = sorted(
        (name for name in {*listed} if not PurePosixPath(name).name.startswith(".")),  # macOS's own
        key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name),
    )
    if member:
        found = [name for name in files if _matches(name.lower(), member.lower())]
    else:
        found = [name for name in files if not BESIDE_DATA.match(PurePosixPath(name).name)] or files
        found = list(filter(_is_data, found)) or found
    shown = ", ".join((found or files)[:5]) or "nothing"
    if not found:
        raise Refused(f"The archive has no file like {member or 'a table'}. It has: {shown}.")
    if len(found) > MOST_PARTS:
        raise Refused(
            f"The archive has over {MOST_PARTS:,} parts, the limit. Choose some with ",
            Option("member"),
            ".",
        )
    are_parts = len({re.sub(rf"\d+|{PACKED}", "", name.lower()) for name in found}) == 1
    are_versions = len({tuple(VERSION.findall(name)) for name in found}) > 1
    if found[1:] and not member and (are_versions or not are_parts):
        raise Refused(
            f"The archive has several files that are not the parts of one: {shown}. Choose with ",
            Option("member", PurePosixPath(found[0]).name),
            ", in which * stands for any text.",
        )
    return found


def _matches(name: str, pattern: str) -> bool:
    """A pattern need not name the folders."""
    return any(name == each or fnmatchcase(name, each) for each in (pattern, f"*/{pattern}"))


def _is_data(name: str) -> bool:
    return re.sub(PACKED, "", name.lower()).rpartition(".")[2] in (*SUFFIXES, "txt", "dat")
