"""Hours, days and months as partition names: 2024-03-01T09, 2024-03-01 and 2024-03."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import TypeVar

from elt.errors import Refused

_NUMBERED = re.compile(r"(?s)(?:shard=(.+)/)?[0-9]{8}")
T = TypeVar("T")
WHOLE_TABLE = "all"


@dataclass(frozen=True)
class Period:
    name: str
    pattern: str
    longest: timedelta

    def containing(self, moment: datetime, zone: tzinfo = UTC) -> str:
        return moment.astimezone(zone).strftime(self.pattern)

    def start(self, partition: str) -> datetime:
        try:
            start = datetime.strptime(partition, self.pattern).replace(tzinfo=UTC)
        except ValueError:
            example = self.containing(datetime(2024, 3, 1, tzinfo=UTC))
            raise Refused(
                f"{partition!r} is not a{'n' * (self == HOUR)} {self.name}. Write it like {example}."
            ) from None
        return start

    def end(self, partition: str) -> datetime:
        return self.start(self.containing(self.start(partition) + self.longest))

    def is_over_at(self, partition: str, zone: tzinfo) -> datetime:
        """When it has ended both in the zone and in UTC, since a source may go by either."""
        end = self.end(partition)
        return max(end, end.replace(tzinfo=zone).astimezone(UTC))

    def after(self, partition: str) -> str:
        return self.containing(self.end(partition))

    def before(self, partition: str) -> str:
        return self.containing(self.start(partition) - timedelta(seconds=1))

    def between(self, first: str, last: str) -> list[str]:
        """Both ends included."""
        if self.start(first) > self.start(last):
            raise Refused(f"{first} comes after {last}. Swap them.")
        found = [self.containing(self.start(first))]
        while self.end(found[-1]) <= self.start(last):
            found.append(self.after(found[-1]))
        return found

    def up_to(self, last: str, count: int) -> list[str]:
        found = [last]
        while len(found) < count:
            found.insert(0, self.before(found[0]))
        return found

    def of(self, partition: str) -> str | None:
        """The day or month of a partition such as `2024-03-01` or `2024-03-01/a.csv`."""
        return partition.partition("/")[0] if period_in(partition) == self else None

    def as_ranges(self, partitions: Iterable[str], most: int = 8) -> str:
        """For a message: `2024-03-01 to 2024-03-05, 2024-03-09`."""
        ranges: list[list[str]] = []
        for partition in sorted(set(partitions)):
            if ranges and self.after(ranges[-1][-1]) == partition:
                ranges[-1][1:] = [partition]
            else:
                ranges.append([partition])
        more = f", and more up to {ranges[-1][-1]}" if len(ranges) > most else ""
        return ", ".join(" to ".join(ends) for ends in ranges[:most]) + more


HOUR = Period("hour", "%Y-%m-%dT%H", timedelta(hours=1))
DAY = Period("day", "%Y-%m-%d", timedelta(days=1))
MONTH = Period("month", "%Y-%m", timedelta(days=31))
PERIODS = {period.name: period for period in (HOUR, DAY, MONTH)}


def period_of(partition: str) -> Period:
    return HOUR if "T" in partition else DAY if partition.count("-") == 2 else MONTH


def period_in(partition: str) -> Period | None:
    """HOUR, DAY or MONTH, if the partition's name is one, or begins with one and a slash."""
    date = partition.partition("/")[0]
    if not re.fullmatch(r"[1-8]\d{3}-\d\d(-\d\d(T\d\d)?)?", date):
        return None
    try:
        period_of(date).start(date)
    except Refused:
        return None
    return period_of(date)


def bounds(partition: str) -> tuple[datetime, datetime]:
    """When a day or a month starts, and when the next one does."""
    period = period_of(partition)
    return period.start(partition), period.end(partition)


def numbered(number: int, shard: str = "") -> str:
    """The name of a synced table's partition. Each shard numbers its own."""
    return f"shard={shard}/{number:08}" if shard else f"{number:08}"


def is_numbered(partition: str) -> bool:
    return bool(_NUMBERED.fullmatch(partition))


def number_of(partition: str) -> int:
    return int(partition.rpartition("/")[2])


def shard_of(partition: str) -> str:
    found = _NUMBERED.fullmatch(partition)
    return (found and found[1]) or ""


def of_shard(by_partition: Mapping[str, T], shard: str) -> dict[str, T]:
    return {name: each for name, each in by_partition.items() if shard_of(name) == shard}
