"""Finds a row of totals at the end of a table, which would double every sum."""

import re
from collections.abc import Sequence

from elt import notices
from elt.errors import Option, Refused
from elt.readers.header import VALUE, Row, usual_width

LAST_ROWS = 1000
_TOTAL = (
    r"(grand |sub-? ?)?(total[est]?|totaal|sum(m?[ae])?|gesamt(summe)?|razem|celkem|toplam|yhteensä"
    r"|(closing|ending) balance|итого|всего|合計|合计|总计|總計|小計|합계)"
)
_LABEL = re.compile(rf"{_TOTAL}([\s:(].*)?|.*\b{_TOTAL}:?", re.IGNORECASE)


def find_footer(rows: Sequence[Row], count: int | None) -> tuple[int | None, list[Refused]]:
    """The first line to leave out. `rows` are the last ones. With no `count`, totals are a doubt."""
    rows = rows[-LAST_ROWS - (count or 0) :]
    first = _start_of_totals(rows) if count is None else max(len(rows) - count, 0)
    kept, left_out = rows[:first], rows[first:]
    if count is None and left_out:
        doubt = Refused(
            f"Line {left_out[0].line} looks like a row of totals. Leave it and any note below it out "
            "with the option ", Option("skip_footer", len(left_out)), ", or keep it with ",
            Option("skip_footer", 0), ".",
        )  # fmt: skip
        return left_out[0].line, [doubt]
    if left_out and not _is_total(left_out[0], kept) and _is_data(left_out[0], kept or rows):
        notices.warn(f"`skip_footer` left out line {left_out[0].line}, which looks like data.")
    inner = (row for index, row in enumerate(kept) if _is_total(row, kept[:index]))
    if count != 0 and (total := next(inner, None)):
        notices.warn(f"Line {total.line} looks like a row of totals, and was loaded as data.")
    return left_out[0].line if left_out else None, []


def _start_of_totals(rows: Sequence[Row]) -> int:
    first = len(rows)
    for index in reversed(range(len(rows))):
        if _is_total(rows[index], rows[:index]):
            first = index
        elif _is_data(rows[index], rows):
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
    cells = [cell.strip() for cell in row.cells]
    label = next((i for i in row.filled() if not VALUE.fullmatch(cells[i])), None)
    if label is None or not _LABEL.fullmatch(cells[label]) or not re.search(r"\d", "".join(cells)):
        return False
    if label == row.filled()[0] and re.fullmatch(f"{_TOTAL}:?", cells[label], re.IGNORECASE):
        return True
    # "Total Wine" may be a shop, so a longer label needs more: a gap, or a sum of the rows above.
    body = [
        [cell.strip() for cell in each.cells] for each in above if len(each.cells) == len(cells)
    ]
    for cell, column in zip(cells, zip(*body, strict=True), strict=False):
        is_out_of_place = cell == cells[label] and all(map(VALUE.fullmatch, column))
        if is_out_of_place or (not cell and all(column)) or _may_be_sum(cell, column):
            return True
    return False


def _may_be_sum(cell: str, column: Sequence[str]) -> bool:
    """The rows at hand may be only the table's last, so a total is at least their sum."""
    try:
        total, *parts = (float(_plain(text)) for text in (cell, *filter(None, column)))
    except ValueError:
        return False
    is_sum = abs(total - sum(parts)) < 0.015 or (len(parts) > 100 and total > sum(parts) > 0)
    return len(parts) > 1 and total != 0 and is_sum


def _plain(number: str) -> str:
    """Good enough for a guess: a mark before three digits is taken to part thousands."""
    return re.sub(r"[^\d.,-]|[.,](?=\d{3}(\D|$))", "", number).replace(",", ".")
