"""JSON Lines and JSON arrays, read one record at a time."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from elt.errors import Refused
from elt.readers import records
from elt.readers.options import MAX_RECORD, Options
from elt.readers.text_file import check_text, open_text
from elt.readers.values import JsonNumber, too_deep

_SPACE = re.compile(r"[ \t\r\n]*")


def convert(file: Path, target: Path, options: Options) -> dict[str, Any]:
    with open_text(file, options.encoding) as stream:
        found = _records(_Scanner(stream, options.encoding))
        return records.convert(found, target, options, dates_in_text=True)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise Refused(f"an object has the key {key!r} twice. Keep one.")
    return found


_DECODER = json.JSONDecoder(parse_float=JsonNumber, parse_int=JsonNumber, object_pairs_hook=_object)


class _Scanner:
    def __init__(self, stream: TextIO, encoding: str) -> None:
        self._stream, self._encoding = stream, encoding
        self._text, self._position, self._first_line = "", 0, 1

    def refusal(self, cause: str, position: int | None = None) -> Refused:
        end = self._position if position is None else position
        line = self._first_line + self._text.count("\n", 0, end)
        return Refused(f"Line {line}: {cause}")

    def peek(self) -> str:
        """The next character that is not white space; '' at the end."""
        while True:
            if space := _SPACE.match(self._text, self._position):
                self._position = space.end()
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._position += found
        return found

    def record(self) -> Any:
        if self.peek() != "{":
            raise self.refusal('expected a JSON object. Each record must be one, like {"id": 1}.')
        while True:
            try:
                value, self._position = _DECODER.raw_decode(self._text, self._position)
            except RecursionError:
                raise too_deep() from None
            except Refused as error:
                raise self.refusal(str(error)) from None
            except json.JSONDecodeError as error:
                cut_off = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")
                if cut_off and len(self._text) - self._position > MAX_RECORD:
                    raise self.refusal(
                        f"a record is over {MAX_RECORD:,} characters long, the limit. "
                        "Deliver an array of records, or one record a line."
                    ) from None
                if not (cut_off and self._read_more()):
                    cause = f"this is not JSON ({error.msg}). Mend it, or get the file again."
                    raise self.refusal(cause, error.pos) from None
            else:
                return value

    def _read_more(self) -> bool:
        if not (more := self._stream.read(2**20)):
            return False
        self._first_line += self._text.count("\n", 0, self._position)
        self._text, self._position = self._text[self._position :] + more, 0
        check_text(self._text, self._first_line, self._encoding)
        return True


def _records(scanner: _Scanner) -> Iterator[Any]:
    while scanner.peek():
        if not scanner.take("["):
            yield scanner.record()
        elif not scanner.take("]"):
            yield scanner.record()
            while scanner.take(","):
                yield scanner.record()
            if not scanner.take("]"):
                raise scanner.refusal("expected , or ] in the array. Is the file cut off?")
