"""Cuts a sheet's XML into cells, with Arrow.

Splitting the XML as text is several times as fast as parsing it. So only a row that is not written
the way Excel writes it goes to the XML parser.
"""

import io
import re
from collections.abc import Iterator
from string import ascii_uppercase, digits
from typing import IO
from xml.etree.ElementTree import ParseError, fromstring, tostring

import pyarrow as pa
import pyarrow.compute as pc
from openpyxl.utils import column_index_from_string, get_column_letter

BLOCK_CHARACTERS = 2**22
_PREFIX = re.compile(r"(</?)\w+:")
_ROW = re.compile(r"""<row\b(?:[^>]*?\sr=["'](\d+))?[^>]*>""")
_MERGED = re.compile(r"""mergeCell\s[^>]*?ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_CELL = '<c r="'
_USUAL_ROW = rf'^(?:[^<]|<[^c!]|{_CELL}[A-Z]{{1,3}}\d+")*$'


def cells_in(sheet: IO[bytes], merged: list[str]) -> Iterator[pa.RecordBatch]:
    """Blocks of whole rows. A cell has its `line`, its `column` from 0, and its `xml` after the reference.

    At the end, `merged` is given the ranges of merged cells.
    """
    line = 0
    for rows in _blocks(sheet, merged):
        is_odd = pc.invert(pc.match_substring_regex(rows.view(pa.binary()), _USUAL_ROW))
        if is_odd.true_count:
            usual = pa.array(map(_in_the_usual_form, rows.filter(is_odd).to_pylist()), pa.string())
            rows = pc.replace_with_mask(rows, is_odd, usual)
        parts, lines = pc.split_pattern(rows, _CELL), []
        for start in pc.list_element(parts, 0).to_pylist():
            for stated in _ROW.findall(start) or [0]:  # more than one, if some are empty
                line = max(int(stated or 0), line + 1)
            lines.append(line)
        parts = pc.list_slice(parts, 1)
        cells = parts.flatten()
        letters = pc.ascii_rtrim(pc.utf8_slice_codeunits(cells, 0, 3), f'{digits}"')
        coded = letters.dictionary_encode()
        columns = [column_index_from_string(each) - 1 for each in coded.dictionary.to_pylist()]
        yield pa.record_batch(
            {
                "line": pa.array(lines, pa.int32()).take(parts.value_parent_indices()),
                "column": pa.array(columns, pa.int16()).take(coded.indices),
                "xml": pc.ascii_ltrim(cells, ascii_uppercase + digits).dictionary_encode(),
            }
        )


def _blocks(sheet: IO[bytes], merged: list[str]) -> Iterator[pa.Array]:
    rest = ""
    with io.TextIOWrapper(sheet, "utf-8", newline="") as stream:
        while block := stream.read(BLOCK_CHARACTERS):
            rest += block
            *rows, rest = (_PREFIX.sub(r"\1", rest) if ":row" in rest else rest).split("</row>")
            if rows:
                yield pa.array(rows, pa.string())
    if "sheetData" not in rest:
        raise ParseError("its sheet is cut off")
    merged += _MERGED.findall(rest)


def _in_the_usual_form(row: str) -> str:
    *_, start = _ROW.finditer(row)
    parts, position = [match[0] for match in _ROW.finditer(row)], 0
    for cell in fromstring(f"<row>{row[start.end() :]}</row>").iterfind("c"):
        letters = cell.attrib.pop("r", "").rstrip(digits)
        position = column_index_from_string(letters) if letters else position + 1
        xml = tostring(cell, encoding="unicode").removeprefix("<c")
        parts.append(f'{_CELL}{get_column_letter(position)}0"{xml}')
    return "".join(parts)
