"""JSON Lines and JSON arrays, in bulk where `json_bulk` can, and else one record at a time."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from io import StringIO
from itertools import chain, groupby
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from elt.errors import Refused
from elt.readers import records
from elt.readers.json_bulk import DECODER, BulkReader
from elt.readers.options import MAX_RECORD, Options
from elt.readers.text_file import check_text, is_text, line_at, open_text
from elt.readers.values import too_deep

READ_CHARACTERS = 2**23
# Where a record may end. If it is inside one, the bulk reader finds that the text is not JSON.
_IN_ARRAY, _IN_LINES = re.compile(r"}\s*,\s*{"), re.compile(r"}\r?\n")
_SPACE = re.compile(r"[ \t\r\n]*")


def convert(file: Path, target: Path, options: Options) -> dict[str, Any]:
    with open_text(file, options.encoding) as stream:
        scanner = _Scanner(stream, BulkReader(options), partial(line_at, file, options.encoding))
        return records.write(_batches(scanner, options), target, options, dates_in_text=True)


def convert_pieces(
    pieces: Iterable[bytes], fields: Sequence[str], target: Path, options: Options
) -> dict[str, Any]:
    """Each piece has whole lines, and is cut into columns before the next is asked for."""

    def batches() -> Iterator[records.Batch]:
        yield 0, dict.fromkeys(fields, records.Chunk(pa.nulls(0), set()))
        bulk, first_line = BulkReader(options), 1
        for piece in pieces:
            text = piece.decode(errors="surrogateescape")
            lines = partial(_line_in, text, first_line)
            yield from _batches(_Scanner(StringIO(text, newline=""), bulk, lines), options)
            first_line += piece.count(b"\n")

    return records.write(batches(), target, options, dates_in_text=True)


def _line_in(text: str, first_line: int, position: int) -> int:
    return first_line + text.count("\n", 0, position)


def _batches(scanner: "_Scanner", options: Options) -> Iterator[records.Batch]:
    found = groupby(_records(scanner), lambda item: isinstance(item, dict))
    return chain.from_iterable(
        records.in_batches(items, options) if are_dicts else items for are_dicts, items in found
    )


class _Scanner:
    def __init__(self, stream: TextIO, bulk: BulkReader, line_at: Callable[[int], int]) -> None:
        self._stream, self._bulk, self._line_in_stream = stream, bulk, line_at
        self._may_try_bulk = True  # once for each read
        self._text, self._position = "", 0
        self._passed = 0  # the characters before `_text`

    def refusal(self, cause: str, position: int | None = None) -> Refused:
        line = self._line_at(self._position if position is None else position)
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

    def some_records(self, *, in_array: bool) -> Any:
        """A batch of them, or one as a dict."""
        if self.peek() and self._may_try_bulk:
            self._may_try_bulk = False
            tail = max(self._position, len(self._text) - 2**16)
            ends = [*(_IN_ARRAY if in_array else _IN_LINES).finditer(self._text, tail)]
            text = self._text[self._position : ends[-1].start() + 1] if ends else ""
            if text and (batch := self._bulk.read(text, in_array=in_array)):
                self._position += len(text)
                self._read_more()  # so that the few records left join the next batch
                return batch
        return self.record()

    def record(self) -> Any:
        if self.peek() != "{":
            raise self.refusal('expected a JSON object. Each record must be one, like {"id": 1}.')
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self._position)
            except RecursionError:
                raise too_deep() from None
            except Refused as error:
                raise self.refusal(str(error)) from None
            except json.JSONDecodeError as error:
                cut_off = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")
                if cut_off and len(self._text) - self._position > MAX_RECORD:
                    raise self._too_long() from None
                if not (cut_off and self._read_more()):
                    fault = re.sub("( starting)? at$", "", error.msg)
                    cause = f"this is not JSON ({fault}). Mend it, or get the file again."
                    raise self.refusal(cause, error.pos) from None
            else:
                if end - self._position > MAX_RECORD:
                    raise self._too_long()
                self._position = end
                return value

    def _too_long(self) -> Refused:
        return self.refusal(
            f"a record is over {MAX_RECORD:,} characters long, the limit. "
            "Deliver an array of records, or one record a line."
        )

    def _read_more(self) -> bool:
        if not (more := self._stream.read(READ_CHARACTERS)):
            return False
        self._passed += self._position
        self._text, self._position = self._text[self._position :] + more, 0
        self._may_try_bulk = True
        if not is_text(more):
            check_text(self._text, self._line_at(0), self._bulk.options.encoding)
        return True

    def _line_at(self, position: int) -> int:
        return self._line_in_stream(self._passed + position)


def _records(scanner: _Scanner) -> Iterator[Any]:
    while scanner.peek():
        if not scanner.take("["):
            yield scanner.some_records(in_array=False)
        elif not scanner.take("]"):
            yield scanner.some_records(in_array=True)
            while scanner.take(","):
                yield scanner.some_records(in_array=True)
            if not scanner.take("]"):
                raise scanner.refusal("expected , or ] in the array. Is the file cut off?")
