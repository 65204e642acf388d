"""Finds a row of totals at the end of a table, which would double every sum."""

import re
from collections.abc import Sequence

from elt.errors import Option, Refused
from elt.readers.header import VALUE, Row, usual_width
from elt.readers.options import Options

LAST_ROWS = 1000
TOTAL = (
    r"(grand |sub-? ?|zwischen)?(total[est]?|totaal|sum(m?[ae])?|gesamt(summe)?|razem|celkem|toplam|yhteensä"
    r"|(closing|ending) balance|итого|всего|合計|合计|总计|總計|小計|합계)"
)
_LABEL = re.compile(rf"{TOTAL}([\s:(].*)?|.*\b{TOTAL}:?", re.IGNORECASE)
_STATISTIC = re.compile(r"(?i)(average|avg|mean|median|count|min|minimum|max|maximum):?")
_NUMBER = re.compile(r"[-+(]?[$€£]? ?\d[\d.,' ]*\)? ?[$€£%]?")


def find_footer(rows: Sequence[Row], options: Options) -> tuple[int | None, list[Refused]]:
    """The first line to leave out, and the doubts about it. `rows` are the last ones."""
    count = options.skip_footer
    rows = rows[-LAST_ROWS - (count or 0) :]
    if count is None and options.totals == "keep":
        return None, []
    first = _start_of_totals(rows) if count is None else max(len(rows) - count, 0)
    kept, left_out = rows[:first], rows[first:]
    if not left_out or options.totals == "skip":
        return left_out[0].line if left_out else None, []
    line = left_out[0].line
    if count is None:
        doubt = Refused(
            f"Line {line} looks like a row of totals. Leave it and any note below it out "
            "with the option ", Option("skip_footer", len(left_out)), ", or keep it with ",
            Option("totals", "keep"), ".",
        )  # fmt: skip
        return line, [doubt]
    if not _is_total(left_out[0], kept) and _is_data(left_out[0], kept or rows):
        doubt = Refused(
            f"Line {line} looks like data, and ", Option("skip_footer"), " would leave it out. "
            "Lower that option. If the line is a footer all the same, add ", Option("totals", "skip"), ".",
        )  # fmt: skip
        return line, [doubt]
    return line, []


def as_number(text: str) -> float | None:
    """Good enough for a guess: a mark before three digits is taken to part thousands."""
    plain = re.sub(r"[^\d.,(-]|[.,](?=\d{3}(\D|$))", "", text).replace(",", ".").replace("(", "-")
    try:
        return float(plain) if _NUMBER.fullmatch(text) else None
    except ValueError:
        return None


def is_sum(total: float, parts: Sequence[float], *, is_whole: bool) -> bool:
    """If the parts are only the last ones, a total is at least their sum."""
    is_rounded = any(part % 1 for part in parts)  # as three times 33.3 make 100
    leeway = max(0.015, min(0.05 * len(parts), abs(total) / 500)) if is_rounded else 0.015
    return total != 0 and (
        abs(total - sum(parts)) < leeway or (not is_whole and total > sum(parts) > 0)
    )


def _start_of_totals(rows: Sequence[Row]) -> int:
    if rows and _sums_every_column(rows[-1], rows[:-1]):
        return len(rows) - 1
    first = len(rows)
    for index in reversed(range(len(rows))):
        if _is_total(rows[index], rows[:index]):
            first = index
        elif _is_data(rows[index], rows) and not _STATISTIC.fullmatch(rows[index].cells[0].strip()):
            break
    return first


def _is_data(row: Row, rows: Sequence[Row]) -> bool:
    """And no note: it is filled like the others, and has no word where they have numbers or dates."""
    width, filled = usual_width(rows)[0], row.filled()
    if width == 1:
        return bool(row.count_values())
    if len(filled) < 2 or not (row.count_values() or len(filled) == width):
        return False
    for position, cell in enumerate(row.cells):
        column = [each.cells[position].strip() for each in rows if len(each.cells) > position]
        has_values = sum(bool(VALUE.fullmatch(text)) for text in column) * 2 >= len(column)
        is_label = position == filled[0] and has_values and not VALUE.fullmatch(cell.strip())
        if is_label or (not cell.strip() and has_values and column.count("") == 1):
            return False
    return True


def _is_total(row: Row, above: Sequence[Row]) -> bool:
    """ "Total" may be a shop, so a label needs more: a gap, or a sum of the rows above."""
    cells = [cell.strip() for cell in row.cells]
    label = next((i for i in row.filled() if not VALUE.fullmatch(cells[i])), None)
    if label is None or not _LABEL.fullmatch(cells[label]) or not re.search(r"\d", "".join(cells)):
        return False
    others = [
        each for each in above if not any(map(_LABEL.fullmatch, each.cells[label : label + 1]))
    ]
    if not (parts := _columns(others, len(cells))) or "balance" in cells[label].lower():
        return True
    for cell, column in zip(cells, parts, strict=False):
        is_out_of_place = cell == cells[label] and all(map(VALUE.fullmatch, column))
        if is_out_of_place or (not cell and all(column)) or _may_be_sum(cell, column):
            return True
    return False


def _sums_every_column(row: Row, above: Sequence[Row]) -> bool:
    """Whatever its label. Few small numbers may add up by chance."""
    cells = [cell.strip() for cell in row.cells]
    numbers = [i for i, cell in enumerate(cells) if as_number(cell) is not None]
    if len(above) * len(numbers) < 6 or len(above) < 3 or len(above) >= LAST_ROWS // 2:
        return False
    columns = _columns(above, len(cells))
    is_labelled = len(row.filled()) > len(numbers)
    are_sums = (_may_be_sum(cells[i], columns[i], least=3) for i in numbers)
    return bool(is_labelled and columns) and all(are_sums)


def _columns(rows: Sequence[Row], width: int) -> list[tuple[str, ...]]:
    body = [[cell.strip() for cell in row.cells] for row in rows if len(row.cells) == width]
    return list(zip(*body, strict=True))


def _may_be_sum(cell: str, column: Sequence[str], least: int = 1) -> bool:
    total, parts = as_number(cell), [n for n in map(as_number, column) if n is not None]
    is_whole = len(column) < LAST_ROWS // 2
    has_enough = len(parts) - parts.count(0) >= least
    return total is not None and has_enough and is_sum(total, parts, is_whole=is_whole)
