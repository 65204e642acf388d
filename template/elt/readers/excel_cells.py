"""Turns a cell of a workbook into exact text, by its type and its number format."""

import math
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format

from elt.readers.values import describe

_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")
_LITERAL = r'"[^"]*"|\\.|[-/ ()]'
# Such as 00000, 00000\-0000 or "INV-"0000. With no literal, 0 alone is a plain number.
_CODE = re.compile(rf"({_LITERAL})*0(({_LITERAL})*[0#])+({_LITERAL})*")
# A locale, a colour or a condition, and padding.
_NOT_SHOWN = re.compile(r'("[^"]*"|\\.)|\[[^]]*\]|[_*].')
DAY_MILLISECONDS = 86_400_000
LONGEST_DURATION_DAYS = 1000  # a larger number under h:mm is a moment whose date is hidden
# The East Asian and Thai ones differ by locale, and openpyxl lacks them. Only their kind matters here.
FORMATS_BY_ID = {
    **dict.fromkeys([*range(27, 37), *range(50, 59), *range(71, 82)], "yyyy-mm-dd"),
    **dict.fromkeys([32, 33, 75, 76, 78, 80], "h:mm:ss"),
    79: "[h]:mm:ss",
    **BUILTIN_FORMATS,
}


class Number(str):
    """The text of a number cell, whose decimal mark is therefore known."""

    __slots__ = ()

    def without_noise(self, scale: int) -> str:
        """Excel works with 15 digits, so its 3.3000000000000003 means 3.3."""
        value = float(self.replace(",", "."))
        if abs(value) >= 10 ** (15 - scale):  # rounding would change a digit that the scale keeps
            return str(self)
        text = f"{value:.15g}"
        return text.replace(".", ",") if "," in self else text


def unescape(text: str) -> str:
    """A workbook writes a carriage return as _x000D_, and an underscore as _x005F_."""
    if "_x" not in text:
        return text
    text = _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16")


def number_reader(code: str, decimal: str, *, from_1904: bool) -> Callable[[str], str]:
    """For the cells of one format. It raises OverflowError for a number that is no date."""
    if is_timedelta_format(code):
        return _duration
    if is_date_format(code):
        shows = re.sub(r'"[^"]*"|\[[^]]*\]|\\.', "", code.split(";")[0]).lower()
        return partial(_moment, shows=shows, from_1904=from_1904)
    limit = re.match(r"\[<=(\d+)\]", code)  # as in [<=99999]00000;00000\-0000
    sections = _NOT_SHOWN.sub(r"\1", code).split(";")
    codes = [each if _CODE.fullmatch(each) else "" for each in (sections[0], sections[-1])]
    return partial(
        _number, decimal=decimal, codes=codes, limit=int(limit[1]) if limit else math.inf
    )


def _number(stored: str, decimal: str, codes: list[str], limit: float) -> str:
    value = int(stored) if stored.lstrip("-").isdigit() else float(stored)
    if isinstance(value, float) and not (value.is_integer() and abs(value) < 1e15):
        return Number(repr(value).replace(".", decimal))
    if not (code := codes[value > limit]) or value < 0:
        return str(int(value))
    parts = ["0" if part == "#" else part for part in re.findall(f"{_LITERAL}|[0#]", code)]
    digits = str(int(value)).zfill(parts.count("0"))
    extra = len(digits) - parts.count("0")
    places = iter([digits[: extra + 1], *digits[extra + 1 :]])
    return "".join(
        next(places) if p == "0" else p.strip('"') if p[0] == '"' else p[-1] for p in parts
    )


def _duration(stored: str) -> str:
    return describe(timedelta(milliseconds=round(float(stored) * DAY_MILLISECONDS)))[1]


def _moment(stored: str, shows: str, from_1904: bool) -> str:
    serial = float(stored)
    days, part = divmod(serial, 1)
    span = timedelta(days, 0, 0, round(part * DAY_MILLISECONDS))
    if 0 <= serial < 1 and not span.days:
        return (datetime.min + span).time().isoformat()
    only_time = "d" not in shows and "y" not in shows and ("h" in shows or "s" in shows)
    if only_time and serial < LONGEST_DURATION_DAYS:
        return _duration(stored)  # such as 24:00
    # Excel counts a 29 February 1900, which never was.
    epoch = datetime(1904, 1, 1) if from_1904 else datetime(1899, 12, 31 if 0 < serial < 60 else 30)
    text = (epoch + span).isoformat()
    return text if "h" in shows else text.removesuffix("T00:00:00")
