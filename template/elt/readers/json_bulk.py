"""Cuts many JSON records into columns at once, with each value still spelled as in the file.

It gives up on anything odd. `json_file` then reads the same text slowly, and names the fault.
"""

import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any, cast

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw
from pyarrow import csv

from elt.errors import Refused
from elt.readers.inference.table import THREADS
from elt.readers.options import MAX_NESTING, Options
from elt.readers.records import Batch, Chunk, described
from elt.readers.values import JsonNumber, to_json
from elt.tables import names

_AS_LINES = bytes.maketrans(b"\2\r\n", b"\n  ")
_SCALAR = r'true|false|null|-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?|"([^"\\\x00-\x1f]|\\.)*"'
_KEY = re.compile(rb'[{ ]?"([^"\\\0-\x1f]+)": ?')
MOST_CELLS = 4_000_000  # where records have few keys in common, columns would be mostly gaps
KINDS = {'"': "text", "t": "boolean", "f": "boolean"} | dict.fromkeys("-0123456789", "number")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise Refused(f"an object has the key {key!r} twice. Keep one.")
    return found


DECODER = json.JSONDecoder(parse_float=JsonNumber, parse_int=JsonNumber, object_pairs_hook=_object)

_ANY = msgspec.json.Decoder()


class BulkReader:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.keys: list[str] = []
        self.record: Any = msgspec.defstruct("Record", [], forbid_unknown_fields=True)

    def read(self, text: str, *, in_array: bool) -> Batch | None:
        data = (f"[{text}]" if in_array else text).encode()
        try:
            if not in_array and (batch := self._read_alike(data)):
                return batch
            if len(self.keys) > 30 and data.count(b"{") * len(self.keys) > MOST_CELLS:
                return None
            try:
                rows = _decode(data, self.record, in_array)
            except msgspec.ValidationError:  # a new key
                if not self._learn_keys(_decode(data, dict[str, Raw], in_array)):
                    return None
                rows = _decode(data, self.record, in_array)
            # JSON never holds these control characters, so they can part values and records.
            joined = b"\2".join(map(b"\1".join, map(msgspec.structs.astuple, rows)))
            columns = _split(joined.translate(_AS_LINES) + b"\n", len(self.keys))
            # Of a key that a record has twice, one is dropped. Then its quotes are missing here.
            keys = sum(len(values) - values.null_count for values in columns)
            if not keys or data.count(b'"') != joined.count(b'"') + 2 * keys:
                return None
            return len(rows), {
                key: self._chunk(_coded(values))
                for key, values in zip(self.keys, columns, strict=True)
            }
        except (ValueError, RecursionError, Refused):
            return None

    def _read_alike(self, data: bytes) -> Batch | None:
        """Flat records with the same keys, one to a line, as exports have. Arrow splits those alone."""
        first = data[: data.find(b"\n")].rstrip()
        gap = b' "' if b', "' in first else b'"'
        head, *others = first.split(b"," + gap)
        starts = [_KEY.match(part) for part in (head, *(gap + other for other in others))]
        keys = [start[1].decode() for start in starts if start]
        if len(set(keys)) < len(starts) or not first.startswith(b'{"') or b"\1" in data:
            return None
        try:
            columns = _split(data, len(keys), ",")
        except pa.ArrowInvalid:  # a text may hold a comma
            try:
                columns = _split(data.replace(b"," + gap, b"\1" + gap), len(keys))
            except pa.ArrowInvalid:
                return None

        def chunk(position: int) -> Chunk | None:
            coded, start = _coded(columns[position]), starts[position][0].decode()  # type: ignore[index]
            end = "}" if position == len(keys) - 1 else ""
            sound = pc.match_substring_regex(
                coded.dictionary.view(pa.binary()), rf"^\Q{start}\E({_SCALAR}){re.escape(end)}$"
            )
            if coded.null_count or sound.false_count:
                return None
            texts = pc.utf8_slice_codeunits(coded.dictionary, len(start), -1 if end else None)
            return self._chunk(pa.DictionaryArray.from_arrays(coded.indices, texts, safe=False))

        with ThreadPoolExecutor(THREADS) as threads:
            chunks = dict(zip(keys, threads.map(chunk, range(len(keys))), strict=True))
        return None if None in chunks.values() else (len(columns[0]), cast(Any, chunks))

    def _learn_keys(self, rows: list[dict[str, Raw]]) -> bool:
        keys = list(dict.fromkeys(chain(self.keys, *rows)))
        if len(keys) > names.MAX_COLUMNS or len(keys) * len(rows) > MOST_CELLS:
            return False
        renamed = {f"field_{n}": key for n, key in enumerate(keys)}
        fields = [(field, Raw, Raw()) for field in renamed]
        options: Any = {"rename": renamed, "forbid_unknown_fields": True, "gc": False}
        self.record, self.keys = msgspec.defstruct("Record", fields, **options), keys
        return True

    def _chunk(self, coded: pa.DictionaryArray) -> Chunk:
        def for_each_record(texts: pa.Array) -> pa.Array:
            return pa.DictionaryArray.from_arrays(coded.indices, texts, safe=False)

        texts = coded.dictionary
        texts = pc.if_else(pc.equal(texts, "null"), None, texts)
        kinds = {
            KINDS.get(c)
            for c in pc.utf8_slice_codeunits(texts, 0, 1).unique().drop_null().to_pylist()
        }
        if kinds == {"text"} and not (
            self.options.null_words or pc.any(pc.match_substring(texts, "\\")).as_py()
        ):
            return Chunk(for_each_record(pc.utf8_slice_codeunits(texts, 1, -1)), {"text"})
        if kinds in (set(), {"number"}, {"boolean"}) and not self.options.null_words:
            return Chunk(for_each_record(texts), set(filter(None, kinds)))
        if kinds == {None} and not self.options.null_words:
            return Chunk(for_each_record(_compacted(texts)), {"json"})
        found = described(
            [text and DECODER.decode(text) for text in texts.to_pylist()], self.options
        )
        each = found.kind_of_each and [
            n if n is None else found.kind_of_each[n] for n in coded.indices.to_pylist()
        ]
        return Chunk(for_each_record(found.values), found.kinds, each)


def _decode(data: bytes, record: Any, in_array: bool) -> Any:
    if in_array:
        return msgspec.json.decode(data, type=list[record])
    return msgspec.json.Decoder(record).decode_lines(data)


def _split(lines: bytes, width: int, delimiter: str = "\1") -> list[pa.ChunkedArray]:
    texts = dict.fromkeys(map(str, range(width)), pa.string())
    table = csv.read_csv(
        pa.BufferReader(lines),
        csv.ReadOptions(column_names=list(texts), block_size=2**20),
        csv.ParseOptions(delimiter=delimiter, quote_char=False, ignore_empty_lines=False),
        csv.ConvertOptions(
            check_utf8=False, column_types=texts, null_values=[""], strings_can_be_null=True
        ),
    )
    return list(table.columns)


def _coded(values: pa.ChunkedArray) -> pa.DictionaryArray:
    return values.dictionary_encode().combine_chunks()


def _compacted(texts: pa.Array) -> pa.Array:
    """Objects and lists, as `to_json` spells them. Only an escape or a great depth needs that itself."""
    compact: list[Any] = texts.view(pa.binary()).to_pylist()
    plain = []
    for position, text in enumerate(compact):
        if text and (b"\\" in text or text.count(b"{") + text.count(b"[") > MAX_NESTING):
            compact[position] = to_json(DECODER.decode(text.decode())).encode()
        elif text:
            compact[position] = msgspec.json.format(text, indent=-1)
            plain.append(text)
    for start in range(0, len(plain), 500):
        some = b"[%b]" % b",".join(plain[start : start + 500])
        # Of a key that an object has twice, one is dropped, with its quotes.
        if msgspec.json.encode(_ANY.decode(some)).count(b'"') != some.count(b'"'):
            raise ValueError
    return pa.array(compact, pa.binary()).view(pa.string())
