"""Days and months as partition names: 2024-03-01 and 2024-03. All are in UTC."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from elt.errors import Refused

WHOLE_TABLE = "all"


@dataclass(frozen=True)
class Period:
    name: str
    pattern: str
    longest: timedelta

    def containing(self, moment: datetime) -> str:
        return moment.astimezone(UTC).strftime(self.pattern)

    def start(self, partition: str) -> datetime:
        try:
            start = datetime.strptime(partition, self.pattern).replace(tzinfo=UTC)
        except ValueError:
            example = self.containing(datetime(2024, 3, 1, tzinfo=UTC))
            raise Refused(f"{partition!r} is not a {self.name}. Write it like {example}.") from None
        return start

    def end(self, partition: str) -> datetime:
        return self.start(self.containing(self.start(partition) + self.longest))

    def before(self, partition: str) -> str:
        return self.containing(self.start(partition) - timedelta(days=1))

    def between(self, first: str, last: str) -> list[str]:
        """Both ends included."""
        if self.start(first) > self.start(last):
            raise Refused(f"{first} comes after {last}. Swap them.")
        found = [self.containing(self.start(first))]
        while self.end(found[-1]) <= self.start(last):
            found.append(self.containing(self.end(found[-1])))
        return found

    def up_to(self, last: str, count: int) -> list[str]:
        found = [last]
        while len(found) < count:
            found.insert(0, self.before(found[0]))
        return found


DAY = Period("day", "%Y-%m-%d", timedelta(days=1))
MONTH = Period("month", "%Y-%m", timedelta(days=31))


def period_of(partition: str) -> Period:
    return DAY if partition.count("-") == 2 else MONTH


def bounds(partition: str) -> tuple[datetime, datetime]:
    """When a day or a month starts, and when the next one does."""
    period = period_of(partition)
    return period.start(partition), period.end(partition)
