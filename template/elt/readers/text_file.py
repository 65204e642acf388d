"""Opens a text file so that a wrong encoding is refused with its line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from elt.errors import Option, Refused

_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


@contextmanager
def open_text(file: Path, encoding: str) -> Iterator[TextIO]:
    """Bytes that do not decode come through as surrogates, for `check_text` to find."""
    try:
        with file.open(encoding=encoding, errors="surrogateescape", newline="") as stream:
            start = stream.read(3)
            if start == "\xef\xbb\xbf":
                raise Refused(
                    f"It says that it is UTF-8, not {encoding}. Change ", Option("encoding"), "."
                )
            stream.seek(0)
            stream.read(start.startswith("\ufeff"))
            yield stream
    except UnicodeError as error:
        raise _wrong_encoding(f"It is not {encoding} text ({error})") from None


def is_text(text: str) -> bool:
    return "\0" not in text and (text.isascii() or not _NOT_TEXT.search(text))


def check_text(text: str, first_line: int, encoding: str) -> None:
    if not is_text(text) and (found := _NOT_TEXT.search(text)):
        line = first_line + count_lines(text[: found.start()])
        raise _wrong_encoding(f"Line {line} is not {encoding} text")


def count_lines(text: str) -> int:
    """The line ends in the text, of any system."""
    return text.count("\n") + ("\r" in text and text.count("\r") - text.count("\r\n"))


def line_at(file: Path, encoding: str, position: int) -> int:
    """The line of a character. Reading the file again spares a sound one all counting."""
    line, last = 1, ""
    with open_text(file, encoding) as stream:
        while text := stream.read(min(position, 2**20)):
            line += count_lines(last + text) - count_lines(last)  # a read may part CR from LF
            position, last = position - len(text), text[-1]
    return line


def _wrong_encoding(cause: str) -> Refused:
    return Refused(
        f"{cause}. Give the option ",
        Option("encoding"),
        ": 'cp1252' for most files from Windows, 'utf-16' for what it saves as Unicode, "
        "or 'utf-16-le' if that has no BOM.",
    )
