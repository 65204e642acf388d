"""Which days or months a table still needs. It follows from the ledger, and does no I/O."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

from elt.errors import Refused
from elt.tables.partitions import DAY, HOUR, MONTH, Period

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
LOOK_BACK = {HOUR: 3, DAY: 3, MONTH: 2}
PATIENCE = {HOUR: timedelta(days=1), DAY: timedelta(days=3), MONTH: timedelta(days=45)}
# Where a source cannot be listed, an empty table starts with so many of the latest periods.
FIRST_RUN_PERIODS = 14


@dataclass(frozen=True)
class Coverage:
    period: Period
    look_back: int
    patience: timedelta | None
    skip: Collection[str] = ()
    zone: tzinfo = UTC
    include_open: bool = False

    def __post_init__(self) -> None:
        if self.look_back < 0:
            raise Refused(f"look_back is {self.look_back}. Give 0 or more.")
        for entry in self.skip:
            is_weekday = self.period != MONTH and entry.lower() in WEEKDAYS
            if not is_weekday and self.period.of(entry) != entry:
                example = self.period.containing(datetime(2024, 3, 1, tzinfo=UTC))
                days = ', "sunday"' if self.period == DAY else ""
                raise Refused(f'`skip` has {entry!r}. Write it like skip=["{example}"{days}].')

    def read_times(self, ledger: Mapping[str, datetime]) -> dict[str, datetime]:
        """When each loaded period was last read. A period may have a partition for each file."""
        times: dict[str, datetime] = {}
        for partition, read_at in ledger.items():
            if name := self.period.of(partition):
                times[name] = max(read_at, times.get(name, read_at))
        return times

    def is_skipped(self, name: str) -> bool:
        weekday = WEEKDAYS[self.period.start(name).weekday()]
        return any(entry == name or entry.lower() == weekday for entry in self.skip)

    def recent(self, newest: str, now: datetime) -> list[str]:
        """The newest period, and those that are looked back on."""
        is_open = newest >= self.period.containing(now, self.zone)
        return self.period.up_to(newest, self.look_back + is_open)

    def due(
        self, read: Mapping[str, datetime], first: str, newest: str, now: datetime
    ) -> list[str]:
        """Those from `first` to `newest` that are missing, recent, or were last read while so."""
        if first > newest:
            return []
        recent = self.recent(newest, now)
        return [
            name
            for name in self.period.between(first, newest)
            if name not in read or name in recent or read[name] < self._final_at(name)
        ]

    def _final_at(self, name: str) -> datetime:
        """A read from then on is the last that a period needs, however seldom the DAG runs."""
        last = name
        for _ in range(self.look_back - 1):
            last = self.period.after(last)
        looked_back = self.period.end(last).replace(tzinfo=self.zone)
        return max(self.period.is_over_at(name, self.zone), looked_back)

    def is_overdue(self, name: str, now: datetime) -> bool:
        ended = self.period.is_over_at(name, self.zone)
        return self.patience is not None and now > ended + self.patience
