"""Finds the header of a CSV file or a sheet, below any title."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from elt.errors import Option, Refused
from elt.readers.options import Options
from elt.readers.text_file import count_lines

log = logging.getLogger(__name__)

SAMPLE_ROWS = 200
VALUE = re.compile(r"[-+]?\d[-\d.,/: TZ+]*|true|false", re.IGNORECASE)
_NO_VALUE = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "unknown"}
_SHAPES = re.compile(
    r"(?P<date>\d{1,4}([-./])\w{1,3}\2\d{2,4}\b.*)|(?P<month>\d{4}-\d\d)|(?P<time>\d+:\d\d.*)"
    r"|(?P<number>[-+(]?[$€£]?\d[\d.,]*\)?)|(?P<boolean>true|false)|(?P<email>\S+@\S+\.\w+)",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[-+(]?[$€£]?\d[\d.,]*\)?")
_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[%$€£¥°/].*|[kmcµ]?(g|m[23²³]?|l|s|wh?|v|a|j|b|hz|pa)|t|h|min|days?|years?|lbs?|oz"
    r"|deg ?[cf]?|k|ft|pcs|units?|count|eur|usd|gbp|chf|jpy",
    re.IGNORECASE,
)
_YEAR = re.compile(r"(19|20)\d\d")


class Row(NamedTuple):
    """A row that is not empty, with the number of the line on which it starts."""

    line: int
    cells: list[str]

    def filled(self) -> list[int]:
        return [position for position, cell in enumerate(self.cells) if cell.strip()]

    def count_values(self) -> int:
        return sum(bool(VALUE.fullmatch(cell.strip())) for cell in self.cells)


def usual_width(rows: Sequence[Row]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it."""
    widths = Counter(len(row.cells) for row in rows)
    return max(widths.items(), key=lambda pair: (pair[1], pair[0]), default=(0, 0))


def find_header(rows: Sequence[Row], options: Options) -> tuple[Row, list[str]]:
    """The header's row, and the columns' names. `rows` are the first ones.

    With no header, the row is an empty one on line 0.
    """
    if options.header_line == 0:
        if not options.columns:
            raise Refused("A file with no header needs its names in ", Option("columns"), ".")
        return Row(0, []), options.rename(options.columns)
    if not rows:
        return Row(0, []), []
    if options.header_line is None:
        header = _guess(rows)
    else:
        wanted = max(options.header_line, rows[0].line)  # empty lines may have come in front
        header = next((row for row in rows if row.line == wanted), Row(0, []))
        if not header.line:
            raise Refused(
                f"There is no header on line {wanted}. Check ", Option("header_line"), "."
            )
    cells = [cell.strip() for cell in header.cells]
    if options.columns is not None:
        return header, options.rename(cells)
    try:
        options.rename([name for name in cells if name])
    except Refused as error:
        raise Refused(f"Line {header.line}: ", *error.args) from None
    return header, options.with_old_names(cells)


def first_line_of_data(rows: Sequence[Row], header: Row, options: Options) -> int | None:
    """Below any rows of units or of more names. `rows` are the first ones."""
    below = [row for row in rows if row.line > header.line]
    count = options.skip_rows
    if count is None and header.line and _holds_units(below, header, options):
        raise Refused(
            f"Line {below[0].line} has words where the rows below it have numbers or dates, as a row "
            "of units or a second row of names does. Leave it out with the option ",
            Option("skip_rows", 1), ", or keep it with ", Option("skip_rows", 0), ". To give other names, add ", Option("columns"), ".",
        )  # fmt: skip
    if count and below[count - 1 :] and _has_a_value_above_values(below[count - 1 :]):
        raise Refused(
            f"Line {below[count - 1].line} looks like data, and ", Option("skip_rows"),
            " would leave it out. Lower that option, or name a later line in ", Option("header_line"), ".",
        )  # fmt: skip
    return next((row.line for row in below[count or 0 :]), None)


def _of_values(rows: Sequence[Row]) -> list[int]:
    """The columns that hold nothing but numbers or dates below the first row."""
    columns = enumerate(
        [c for c in cells if c.lower() not in _NO_VALUE] for cells in _columns_below(rows)
    )
    return [i for i, column in columns if column and all(map(VALUE.fullmatch, column))]


def _has_a_value_above_values(rows: Sequence[Row]) -> bool:
    return any(VALUE.fullmatch(rows[0].cells[i].strip()) for i in _of_values(rows))


def _holds_units(rows: Sequence[Row], header: Row, options: Options) -> bool:
    if len(rows) < 2 or rows[0].count_values():
        return False
    named = options.columns or header.cells
    cells = [
        rows[0].cells[i].strip()
        for i in _of_values(rows)
        if not any(map(options.declared, named[i : i + 1]))
    ]
    words = [c for c in cells if c.lower() not in _NO_VALUE and c not in options.null_words]
    is_clear = len(rows) > 2 and len(cells) > 1 and not all(map(_SHAPES.fullmatch, words))
    return is_clear or any(_UNIT.fullmatch(word) and not _SHAPES.fullmatch(word) for word in words)


def check_not_repeated(header: Row, rows: Iterable[Row]) -> None:
    """Files that were joined end to end have the header again, maybe behind a BOM."""

    def names(row: Row) -> list[str]:
        return [row.cells[position].strip('\ufeff" ') for position in row.filled()]

    if len(wanted := names(header)) < 2:
        return
    last = header.filled()[-1]
    for row in rows:
        if row.cells[last : last + 1] == [header.cells[last]] and names(row) == wanted:
            raise Refused(
                f"Line {row.line} repeats the header, as when files are joined. "
                "Remove each such line, or load each file as a partition of its own."
            )


def _columns_below(rows: Sequence[Row]) -> list[list[str]]:
    body = [row.cells for row in rows[1:] if len(row.cells) == len(rows[0].cells)]
    return [[cell.strip() for cell in cells if cell.strip()] for cells in zip(*body, strict=True)]


def _heads_values(rows: Sequence[Row]) -> bool:
    """Whether the first row is all words, above a column of nothing but numbers or dates."""
    columns = _columns_below(rows)
    return not rows[0].count_values() and any(c and all(map(VALUE.fullmatch, c)) for c in columns)


def _looks_like_data(rows: Sequence[Row]) -> bool:
    """Whether the first row has a date above dates, a number above numbers, or the like."""

    def shape(cell: str) -> str | None:
        return match.lastgroup if (match := _SHAPES.fullmatch(cell)) else None

    cells = [cell.strip() for cell in rows[0].cells]
    has_years = sum(bool(_YEAR.fullmatch(cell)) for cell in cells) > 1  # as a pivot table has
    for cell, below in zip(cells, _columns_below(rows) or [[]] * len(cells), strict=True):
        if has_years and _YEAR.fullmatch(cell) and not (below and all(map(_YEAR.fullmatch, below))):
            continue
        if shape(cell) and (len(rows) == 1 or shape(cell) in map(shape, below)):
            return True
    return rows[0].count_values() == len(rows[0].filled())


def _guess(rows: Sequence[Row]) -> Row:
    width, _ = usual_width(rows)
    used = {i for row in rows if len(row.cells) == width for i in row.filled()}

    def may_be_title(row: Row) -> bool:
        sparse = len(row.filled()) * 2 <= len(used) and row.filled()[-1] < max(used)
        return len(row.cells) < width or sparse

    index = next((i for i, row in enumerate(rows) if not may_be_title(row)), 0)
    header, below = rows[index], rows[index + 1 :]
    if index:
        above = rows[index - 1]
        set_apart = header.line > above.line + 1
        # Several words side by side may as well be a header that lacks a name.
        wordy = len(above.filled()) > 1 and not above.count_values()
        evident = (set_apart and not wordy) or (
            (set_apart or not wordy) and _heads_values(rows[index:])
        )
        if header.count_values() or not evident:
            raise _unsure(rows[0], header)
        log.info("Took line %s for the header, and what is above it for a title.", header.line)
    if below:
        # A title can be as wide as the table: it has commas, or the table has one column.
        set_apart = below[0].line > header.line + 1 + sum(map(count_lines, header.cells))
        gap_is_rare = len(below) > 1 and below[1].line == below[0].line + 1
        words = (cell.strip().lower() for cell in below[0].cells)
        names_below = {word for word in words if not _NUMBER.fullmatch(word)} - _NO_VALUE
        second_header = len(below) > 2 and len(names_below) == width > 1
        if (set_apart and gap_is_rare and len(used) == 1 and not below[0].count_values()) or (
            (set_apart or second_header or header.count_values()) and _heads_values(below)
        ):
            raise _unsure(header, below[0])
    for position, (above, row) in enumerate(pairwise(below[:10]), 1):  # a title of several lines
        if (
            row.line > above.line + 1
            and len(row.filled()) == width
            and _heads_values(below[position:])
        ):
            raise _unsure(header, row)
    if _looks_like_data(rows[index:]):
        raise Refused(
            f"Line {header.line} looks like data, and not like names. If the file has no header, "
            "give the options ", Option("header_line", 0), " and ", Option("columns"),
            ". If that line is the header, give ", Option("header_line", header.line), ".",
        )  # fmt: skip
    return header


def _unsure(first: Row, second: Row) -> Refused:
    doubt = f"The header may be line {first.line} or, below a title, line {second.line}. "
    parts = [doubt, "Give the option ", Option("header_line"), "."]
    if len(first.cells) != len(second.cells):
        sizes = f" They have {len(first.cells)} and {len(second.cells)} fields: "
        parts += [
            sizes,
            "if that is a fault, mend the ragged row or give ",
            Option("delimiter"),
            ".",
        ]
    return Refused(*parts)
