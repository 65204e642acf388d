"""CSV and TSV. Python reads the first and the last rows, and Arrow splits all of them in bulk."""

import codecs
import csv
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc

from elt.errors import Option, Refused
from elt.readers.checked_text import CheckedText, split_rows
from elt.readers.footer import LAST_ROWS, find_footer
from elt.readers.header import SAMPLE_ROWS, Row, find_header, first_line_of_data, usual_width
from elt.readers.inference.column import TextColumn
from elt.readers.inference.table import write_typed
from elt.readers.options import MAX_LINE, Earlier, Options
from elt.readers.subtotals import without_subtotals
from elt.readers.text_file import check_text, open_text

DELIMITERS = ",;\t|"
RARE_DELIMITERS = "^~\x01\x1f¦§"
SAMPLE_BYTES = 4 * MAX_LINE  # fewer rows are looked at if they are long
_SAVE_AGAIN = "Save it with one of , ; | or tabs."
_QUOTED = re.compile(
    rf'(?<![^{DELIMITERS}\r\n])"[^"]*+(?:""[^"]*+)*+(?:"(?![^{DELIMITERS}\r\n])|\Z)'
)


def convert(file: Path, target: Path, options: Options, *, tabs: bool) -> dict[str, Any]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    sample_size = SAMPLE_ROWS + (options.header_line or 0)
    with open_text(file, options.encoding) as stream:
        start = _first_lines(stream, sample_size)
    check_text("".join(start), 1, options.encoding)
    stated = start and re.fullmatch(r'(?i)"?sep=([^\r\n])"?\s*', start[0])  # Excel's hint
    if stated and not (stated[1].isascii() and stated[1] != '"'):
        raise Refused(f"Its separator is {stated[1]!r}. {_SAVE_AGAIN}")
    delimiter = options.delimiter or (
        stated[1] if stated else _find_delimiter(start, options, tabs)
    )

    is_utf8 = codecs.lookup(options.encoding).name == "utf-8"
    with (
        open_text(file, options.encoding) as stream,
        file.open("rb") if is_utf8 else TemporaryFile(dir=target.parent) as utf8,
    ):
        if stated:
            stream.readline()
        text = CheckedText(utf8, delimiter, no_quotes=options.no_quotes)
        pieces = list(text.fill(stream, 2 if stated else 1, options.encoding))
        sample = list(islice(text.rows(p for p in pieces if p.offset < SAMPLE_BYTES), sample_size))
        width, _ = usual_width(sample)
        spare = _spare_fields(sample, options)
        trimmed = [
            Row(n, cells[:-spare] if spare and len(cells) == width else cells)
            for n, cells in sample
        ]
        header_row, header = find_header(trimmed, options)
        while len(header) > width and not header[-1]:  # only the header ends in a separator
            header.pop()
        if not options.no_quotes:
            _check_no_space_before_quotes(header_row)

        last: list[Row] = []
        for piece in reversed(pieces):
            last[:0] = [row for row in text.rows([piece]) if row.line > header_row.line]
            spare_rows = len(last) - (options.skip_footer or 0)
            if spare_rows > LAST_ROWS or (
                spare_rows > 2 and text.size - piece.offset > SAMPLE_BYTES
            ):
                break
        end, doubts = find_footer(last, options)
        first = first_line_of_data(trimmed, header_row, options)
        body = text.between(pieces, first, end) if first else []
        options = replace(options, earlier=_of_like_files(options.earlier, delimiter))
        columns = [TextColumn(name, options) for name in header]
        batches = text.batches(body, header_row, len(header), spare)
        if delimiter != " " and _has_a_space_after_each_separator(trimmed, header_row):
            batches = map(_without_those_spaces, batches)
        detected = write_typed(
            columns,
            without_subtotals(batches, options.totals, lambda: text.rows(body)),
            target,
            points_are_decimal=delimiter == ",",
            doubts=doubts,
        )
    for shown in detected["by_column"].values():
        if "decimal" in shown:
            shown["delimiter"] = delimiter
    return {
        "delimiter": delimiter,
        "header_line": header_row.line,
        "ends_mid_line": text.ends_mid_line,
        **detected,
    }


def _first_lines(stream: TextIO, count: int) -> list[str]:
    """Fewer if they are long, so that a line past the limit is refused at little cost."""
    lines: list[str] = []
    room = SAMPLE_BYTES
    while len(lines) < count and room > 0 and (line := stream.readline(MAX_LINE + 1)):
        lines.append(line)
        room -= len(line)
    return lines


def _has_a_space_after_each_separator(rows: Sequence[Row], header: Row) -> bool:
    later = [cell for row in rows if row.line >= header.line for cell in row.cells[1:] if cell]
    return bool(later) and all(cell.startswith(" ") for cell in later)


def _without_those_spaces(columns: list[pa.Array]) -> list[pa.Array]:
    trimmed = (pc.utf8_ltrim(values, " ") for values in columns[1:])
    return [columns[0], *(pc.if_else(pc.equal(values, ""), None, values) for values in trimmed)]


def _check_no_space_before_quotes(header: Row) -> None:
    if any(re.fullmatch(r' +".*"\s*', cell) for cell in header.cells):
        raise Refused(
            f"Line {header.line} has a space between a separator and a quote, so the quotes would "
            "become part of each value. Remove those spaces, or keep all quotes with the option ",
            Option("no_quotes", True), ".",
        )  # fmt: skip


def _of_like_files(earlier: Earlier, delimiter: str) -> Earlier:
    """A file with another separator was saved another way, so its decimal mark may differ too."""
    return {
        column: {
            key: values
            for key, values in shown.items()
            if key != "decimal" or delimiter in shown.get("delimiter", delimiter)
        }
        for column, shown in earlier.items()
    }


def _find_delimiter(lines: list[str], options: Options, tabs: bool) -> str:
    """The one that cuts the most rows into the same number of fields."""
    if options.header_line:
        lines = lines[options.header_line - 1 :]
    if not options.no_quotes:
        lines = _one_line_each(lines)
    scores = {}
    for delimiter in DELIMITERS:
        rows: list[Row] = []
        with suppress(Refused):  # the sample may end inside quotes
            rows.extend(split_rows(lines, delimiter, no_quotes=bool(options.no_quotes)))
        width, count = usual_width(rows)
        if rows and len(rows[0].cells) > 1:
            scores[delimiter] = count if width > 1 else 0
        elif width > 1 and not options.header_line:
            scores[delimiter] = count
    if not scores:
        _check_no_rare_delimiter(lines)
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if tabs and ("\t" in scores or not any("," in line or ";" in line for line in lines[:1])):
        return "\t"
    if len(best) > 1:
        choices = " or ".join(map(repr, best))
        raise Refused(f"The separator may be {choices}. Give the option ", Option("delimiter"), ".")
    return best[0] if best else ","


def _check_no_rare_delimiter(lines: list[str]) -> None:
    """Such a file would load as one column. The sign may as well be text, so it is not taken."""
    filled = [line for line in lines if line.strip()]
    for sign in RARE_DELIMITERS:
        if sum(sign in line for line in filled) > max(1, len(filled) / 2) and sign in filled[0]:
            fix = ["Give ", Option("delimiter", sign), "."] if sign.isascii() else [_SAVE_AGAIN]
            raise Refused(
                f"Its separator seems to be {sign!r}. ", *fix,
                " If the file has one column, give ", Option("delimiter", ","), ".",
            )  # fmt: skip


def _one_line_each(lines: list[str]) -> list[str]:
    """A wrong separator would see a row in each line of a quoted field, and win by their number."""
    text = _QUOTED.sub(lambda field: re.sub(r"[\r\n]", " ", field[0]), "".join(lines))
    joined = list(io.StringIO(text, newline=""))
    # The sample may end in the middle of its last row.
    return joined[:-1] if len(lines) >= SAMPLE_ROWS and len(joined) > 1 else joined


def _spare_fields(rows: Sequence[Row], options: Options) -> int:
    """1 if every row ends in a separator that the header lacks, as some banks write."""
    width, _ = usual_width(rows)
    first = next((i for i, row in enumerate(rows) if len(row.cells) == width), 0)
    if options.header_line == 0:
        named = len(options.columns or ())
    else:
        named = len(rows[first - 1].filled()) if first else width
        is_header = bool(first) and options.header_line in (None, rows[first - 1].line)
        named = named if is_header and named == len(rows[first - 1].cells) else width
    ends_empty = all(not cells[-1].strip() for _, cells in rows if len(cells) == width)
    return int(named == width - 1 and ends_empty)
