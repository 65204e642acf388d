"""`elt sql`"""

import re
import sys
from argparse import Namespace
from decimal import Decimal
from itertools import chain, islice
from typing import Any

import msgspec

from elt import warehouse
from elt.cli.output import table

SHOWN_ROWS = 100
NEEDS_QUOTES = re.compile(r'[",\r\n]|\A\Z')


def main(args: Namespace) -> None:
    with warehouse.connect().shown(args.query) as (header, result):
        rows = ([_printable(value) for value in row] for row in result)
        if args.csv:
            sys.stdout.writelines(
                ",".join(map(_field, row)) + "\n" for row in chain([header], rows)
            )
            return
        print(table(header, islice(rows, SHOWN_ROWS)))
        if next(rows, None):
            print(f"These are the first {SHOWN_ROWS} rows. --csv prints them all.")


def _field(value: Any) -> str:
    """Null is nothing, and empty text has quotes. Python's `csv` cannot do that before 3.12."""
    if value is None:
        return ""
    text = str(value)
    return '"' + text.replace('"', '""') + '"' if NEEDS_QUOTES.search(text) else text


def _printable(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict | list):
        from elt.readers.values import to_json  # it imports Arrow

        return msgspec.json.format(to_json(value), indent=0)
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    if isinstance(value, Decimal) and "E" in str(value):
        return f"{value:f}"
    return value
