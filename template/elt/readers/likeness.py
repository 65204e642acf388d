"""Whether one lake file seems to be made from another."""

from itertools import islice
from typing import Any

from elt.readers.columns import FileColumns
from elt.tables import schema

ROWS_COMPARED = 10_000


def are_about_the_same_things(one: FileColumns, other: FileColumns) -> bool:
    """Half of the first rows of one are in the other, but for their amounts. An id usually comes first."""
    common = [column for column in one.types if column in other.types]
    columns = common[:1] + [c for c in common[1:] if one.types[c].kind not in schema.NUMBERS]
    ours, theirs = (set(_rows(file, columns, 0, ROWS_COMPARED)) for file in (one, other))
    return bool(ours & theirs) and 2 * len(ours & theirs) >= min(len(ours), len(theirs))


def is_cut_from(file: FileColumns, whole: FileColumns) -> bool:
    """It ends as the other goes on, but in the middle of a row."""
    columns = [column for column in file.types if column in whole.types]
    if not 2 <= file.rows <= whole.rows:
        return False
    ends, same = (_rows(each, columns, file.rows - 2, 2) for each in (file, whole))
    last_differs = bool(ends) and ends[0] == same[0] and ends[1] != same[1]
    return last_differs and all(map(str.startswith, same[1], ends[1]))


def _rows(file: FileColumns, columns: list[str], start: int, count: int) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for arrays in file.batches(columns) if columns else ():
        texts = (map(_text, values[start : start + count].to_pylist()) for values in arrays)
        rows += islice(zip(*texts, strict=True), count - len(rows))
        start = max(start - len(arrays[0]), 0)
        if len(rows) == count:
            break
    return rows


def _text(value: Any) -> str:
    return "" if value is None else str(value).removesuffix(".0")
