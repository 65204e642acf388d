"""Plain tables for the terminal."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    body = list(rows)
    texts = [list(header), *([_cell(value) for value in row] for row in body)]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    numeric = [
        any(type(row[index]) in (int, float, Decimal) for row in body)
        for index in range(len(header))
    ]
    texts.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join(
            text.rjust(width) if right else text.ljust(width)
            for text, width, right in zip(line, widths, numeric, strict=True)
        ).rstrip()
        for line in texts
    )


def _cell(value: Any) -> str:
    text = "NULL" if value is None else str(value)
    return text if text.isprintable() else repr(text)[1:-1]
