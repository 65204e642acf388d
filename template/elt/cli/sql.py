"""`elt sql`"""

import csv
import json
import sys
from argparse import Namespace
from decimal import Decimal
from itertools import islice
from typing import Any

from elt import warehouse
from elt.cli.output import table

SHOWN_ROWS = 100


def main(args: Namespace) -> None:
    with warehouse.connect().query(args.query) as (header, result):
        rows = ([_printable(value) for value in row] for row in result)
        if args.csv:
            writer = csv.writer(sys.stdout, lineterminator="\n")
            writer.writerow(header)
            writer.writerows(rows)
            return
        print(table(header, islice(rows, SHOWN_ROWS)))
        if next(rows, None):
            print(f"These are the first {SHOWN_ROWS} rows. --csv prints them all.")


def _printable(value: Any) -> Any:
    if isinstance(value, bool | dict | list):
        return json.dumps(value, default=str, ensure_ascii=False)
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    if isinstance(value, Decimal) and "E" in str(value):
        return f"{value:f}"
    return value
