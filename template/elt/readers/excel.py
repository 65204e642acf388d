"""Excel workbooks. Cells become exact text, which is then typed as a CSV file's is."""

import zlib
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

import pyarrow as pa
import pyarrow.compute as pc

from elt.errors import Option, Refused
from elt.readers.excel_cells import Number
from elt.readers.excel_sheet import Workbook
from elt.readers.footer import without_footer
from elt.readers.header import SAMPLE_ROWS, Row, check_not_repeated, find_header
from elt.readers.inference.column import TextColumn
from elt.readers.inference.table import write_typed
from elt.readers.options import Options, too_large_unpacked, unpacked_limit

BATCH_CELLS = 200_000


def convert(file: Path, target: Path, options: Options) -> dict[str, Any]:
    limit = unpacked_limit(file.stat().st_size)
    try:
        with ZipFile(file) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > limit:
                raise too_large_unpacked(limit)
            book = Workbook(archive, options.decimal or ".")
            rows = book.rows(_choose_sheet(book, options.sheet))
            sample = list(islice(rows, SAMPLE_ROWS + (options.header_line or 0)))
            width = max((len(row.cells) for row in sample), default=0)
            header_row, header = find_header(_padded(sample, width), options)
            columns = [TextColumn(name, options) for name in header]
            body = chain((row for row in sample if row.line > header_row.line), rows)
            doubts: list[Refused] = []
            batches = list(_batches(body, header_row, columns, options, doubts, limit))
    except (BadZipFile, zlib.error, LookupError, ValueError, ParseError) as error:
        raise Refused(f"It is not a whole .xlsx workbook ({error}). Save it again.") from None
    settled = write_typed(columns, batches, target, doubts=doubts)
    return {"header_line": header_row.line, **settled}


def _choose_sheet(book: Workbook, name: str | None) -> str:
    if name is not None and name not in book.sheets:
        known = list(book.sheets)
        raise Refused(f"It has no sheet {name!r}. Give one of {known} as ", Option("sheet"), ".")
    used = [name] if name else [sheet for sheet in book.visible if next(book.rows(sheet), None)]
    if len(used) > 1:
        raise Refused(f"It has data in the sheets {used}. Choose one with ", Option("sheet"), ".")
    return (used or list(book.sheets))[0]


def _padded(rows: list[Row], width: int) -> list[Row]:
    for _, cells in rows:
        cells += [""] * (width - len(cells))
    return rows


def _batches(
    rows: Iterator[Row],
    header: Row,
    columns: list[TextColumn],
    options: Options,
    doubts: list[Refused],
    limit: int,
) -> Iterator[list[pa.Array]]:
    width, room = len(columns), limit
    size = max(BATCH_CELLS // max(width, 1), SAMPLE_ROWS + (options.skip_footer or 0))
    following = _padded(list(islice(rows, size)), width)
    while batch := following:
        following = _padded(list(islice(rows, size)), width)
        if len(following) < size:
            kept, doubts[:] = without_footer(batch + following, options.skip_footer)
            batch, following = list(kept), []
        check_not_repeated(header, batch)
        if wide := next((row for row in batch if len(row.cells) > width), None):
            raise Refused(
                f"Row {wide.line} has a value to the right of the header. Remove it, "
                "give that column a header, or check the option ", Option("header_line"), ".",
            )  # fmt: skip
        texts = list(zip(*(row.cells for row in batch), strict=True))
        # One long text may stand in thousands of cells.
        if (room := room - sum(sum(map(len, cells)) for cells in texts)) < 0:
            raise too_large_unpacked(limit)
        for position, (column, cells) in enumerate(zip(columns, texts, strict=False)):
            column.is_stated_text = True
            if Number in map(type, cells):
                column.only_numbers_with(options.decimal or ".")
                if column.declared and column.declared.kind == "decimal":
                    texts[position] = tuple(c.as_shown() if type(c) is Number else c for c in cells)
        if texts:
            arrays = (pa.array(cells, pa.string()) for cells in texts)
            yield [pc.if_else(pc.equal(values, ""), None, values) for values in arrays]
