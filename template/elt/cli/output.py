"""What several commands print."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from elt import warehouse
from elt.errors import Refused
from elt.project import settings


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    from tabulate import tabulate

    body = list(rows)
    sides = [
        "right" if any(type(value) in (int, float, Decimal) for value in column) else "left"
        for column in zip(*body, strict=True)
    ]
    texts = [[_cell(value) for value in row] for row in body]
    # Left to itself, it would show the text 00501 as 501.
    return tabulate(texts, header, colalign=sides, disable_numparse=True, preserve_whitespace=True)


def _cell(value: Any) -> str:
    text = "NULL" if value is None else str(value)
    return text if text.isprintable() else repr(text)[1:-1]


def destination() -> str:
    """Where a command is about to write."""
    prefix = settings.schema_prefix()
    return f"Writing to {warehouse.connect()}" + (f", in the schemas {prefix}*" if prefix else "")


def agrees(args: Namespace) -> bool:
    if args.yes:
        return True
    print("Go on? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def confirm(args: Namespace, otherwise: str) -> None:
    if not agrees(args):
        raise Refused(f"{otherwise} Answer y, or give --yes.")
