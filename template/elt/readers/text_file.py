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


def check_text(text: str, first_line: int, encoding: str) -> None:
    if ("\0" in text or not text.isascii()) and (found := _NOT_TEXT.search(text)):
        line = first_line + count_lines(text[: found.start()])
        raise _wrong_encoding(f"Line {line} is not {encoding} text")


def count_lines(text: str) -> int:
    """The line ends in the text, of any system."""
    return text.count("\n") + ("\r" in text and text.count("\r") - text.count("\r\n"))


def _wrong_encoding(cause: str) -> Refused:
    return Refused(
        f"{cause}. Give the option ",
        Option("encoding"),
        ": 'cp1252' for most files from Windows, 'utf-16' for what it saves as Unicode, "
        "or 'utf-16-le' if that has no BOM.",
    )
