"""Addresses with a date in them, such as `data/{date:%Y/%m/%d}.csv`."""

import glob
import re
from datetime import UTC, datetime

from elt.errors import Refused
from elt.tables.partitions import DAY, HOUR, MONTH, Period

PLACEHOLDER = re.compile(r"\{(hour|date|month)(?::([^{}]+))?\}")
_PERIODS = {"hour": HOUR, "date": DAY, "month": MONTH}


def period_of_pattern(pattern: str) -> Period | None:
    used = {match[1] for match in PLACEHOLDER.finditer(pattern)}
    return next((period for name, period in _PERIODS.items() if name in used), None)


def fill(pattern: str, partition: str) -> str:
    """Put a partition into `{date}`, `{month}`, or one with a format, like `{date:%Y/%m/%d}`."""
    start = (period_of_pattern(pattern) or DAY).start
    return PLACEHOLDER.sub(lambda match: start(partition).strftime(_format(match)), pattern)


def as_glob(pattern: str) -> str:
    # Only `*` is special: brackets and question marks occur in real names.
    pattern = glob.escape(pattern).replace("[*]", "*")
    return PLACEHOLDER.sub(
        lambda m: re.sub("%.", "?" * 2, _format(m).replace("%Y", "%Y%Y")), pattern
    )


def date_in(file: str, pattern: str) -> str | None:
    """The partition whose filled pattern gives this file, if any does."""
    expression, seen = "", set()
    for part in re.split(r"(%[YmdH]|\*\*/|\*)", PLACEHOLDER.sub(_format, pattern)):
        if part in seen:
            expression += f"(?P={part[1]})"
        elif part in ("%Y", "%m", "%d", "%H"):
            seen.add(part)
            expression += rf"(?P<{part[1]}>\d{{{4 if part == '%Y' else 2}}})"
        else:
            expression += {"*": "[^/]*", "**/": "(?:.*/)?"}.get(part, re.escape(part))
    period = period_of_pattern(pattern) or DAY
    if seen != set(re.findall(r"%.", period.pattern)):
        raise Refused(
            f"The placeholders in {pattern} do not spell out a {period.name}. "
            "Use %Y and %m in {month:...}, %d too in {date:...}, and %H too in {hour:...}."
        )
    if not (match := re.fullmatch(expression, file)):
        return None
    try:
        year, month, day, hour = (int(match.groupdict().get(c, c != "H")) for c in "YmdH")
        return period.containing(datetime(year, month, day, hour, tzinfo=UTC))
    except ValueError:
        return None


def _format(placeholder: re.Match[str]) -> str:
    if placeholder[0] == "{hour}" and "{date" in placeholder.string:
        return "%H"
    return placeholder[2] or _PERIODS[placeholder[1]].pattern
