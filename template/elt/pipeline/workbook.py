"""Writes rows as an Excel workbook. Text stays text, and a value that a cell would round becomes text."""

import math
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from elt.errors import Refused
from elt.readers.values import describe
from elt.warehouse import unloading
from elt.warehouse.contract import Warehouse

MOST_ROWS, MOST_CHARACTERS, MOST_DIGITS = 2**20 - 1, 2**15 - 1, 15
FIRST_DAY = date(1900, 3, 1)  # Excel counts earlier days wrongly
INSTEAD = "Nothing was sent. Export it as .csv or .parquet."


class _Exact(float):
    def __format__(self, _: str) -> str:
        """The library asks for 16 digits, and a double may need 17."""
        return repr(float(self))


def write(source: Warehouse, relation: str, file: Path, name: str) -> int:
    """Returns the number of rows."""
    import xlsxwriter

    some = f"select 1 as one from {relation} limit {MOST_ROWS + 1}"
    with source.query(f"select count(*) from ({some}) as _elt_rows") as (_, counted):
        if next(counted)[0] > MOST_ROWS:
            raise Refused(
                f"{name} has more than {MOST_ROWS:,} rows, which is all that a sheet holds. {INSTEAD}"
            )
    count = unloading.to_file(
        source, relation, parquet := file.with_suffix(".parquet"), "parquet", unfit_as_text=True
    )
    rows = pq.ParquetFile(parquet)
    with xlsxwriter.Workbook(
        file, {"constant_memory": True, "tmpdir": file.parent, "use_zip64": True}
    ) as book:
        sheet, columns = book.add_worksheet(), rows.schema_arrow.names
        day, moment = (
            book.add_format({"num_format": each}) for each in ("yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss")
        )
        sheet.set_column(0, len(columns) - 1, 20)
        batches = (
            zip(*(c.to_pylist() for c in batch.columns), strict=True)
            for batch in rows.iter_batches(2000)
        )
        for number, row in enumerate(row for batch in chain([[columns]], batches) for row in batch):
            for place, value in enumerate(map(_cell, row)):
                if isinstance(value, str):
                    if len(value) > MOST_CHARACTERS:
                        raise Refused(
                            f"A value of {columns[place]} is longer than a cell's {MOST_CHARACTERS:,} characters. {INSTEAD}"
                        )
                    _write_text(sheet, number, place, value)
                elif isinstance(value, date):
                    sheet.write_datetime(
                        number, place, value, moment if isinstance(value, datetime) else day
                    )
                elif value is not None:
                    (sheet.write_boolean if isinstance(value, bool) else sheet.write_number)(
                        number, place, value
                    )
    return count


def _write_text(sheet: Any, row: int, column: int, text: str) -> None:
    if text.startswith("<r>") and text.endswith(
        "</r>"
    ):  # the library would take it for its own markup
        sheet.write_rich_string(row, column, "<", "r", text[2:])
    else:
        sheet.write_string(row, column, text)


def _cell(value: Any) -> Any:
    if isinstance(value, datetime):
        value = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
        return value if value.date() >= FIRST_DAY and not value.microsecond % 1000 else str(value)
    if isinstance(value, date):
        return value if value >= FIRST_DAY else str(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, float):
        return _Exact(value) if math.isfinite(value) else repr(value)
    if isinstance(value, int | Decimal):
        digits = "".join(map(str, Decimal(value).as_tuple().digits))
        fits = len(digits.rstrip("0")) <= MOST_DIGITS and abs(value) < 10**MOST_DIGITS
        return float(value) if fits else describe(value)[1]
    return f"\\x{value.hex()}" if isinstance(value, bytes) else describe(value)[1]
