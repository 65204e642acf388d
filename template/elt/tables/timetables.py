"""Which day or month is the newest for a run, on any schedule.

Days and months are those of the schedule's time zone: a Berlin run at midnight on 1 March is for
February, although in UTC February has an hour to go.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from croniter import croniter

from elt.tables.partitions import DAY, MONTH, Period

SECOND = timedelta(seconds=1)


@dataclass(frozen=True)
class Timetable:
    expressions: Sequence[str] = ()  # of cron
    delta: Any = None  # or the time between two runs
    zone: tzinfo = UTC

    @property
    def period(self) -> Period:
        """Months for a schedule that fires on one day of the month, days for any other."""
        fields = self.expressions[0].split() if len(self.expressions) == 1 else []
        once_a_month = fields == ["@monthly"] or (len(fields) == 5 and fields[2].isdecimal())
        return MONTH if once_a_month else DAY

    def newest(self, period: Period, moment: datetime) -> str:
        """The period that has just ended. A schedule that fires several times in a period gets
        that one at its first run, and the open period at the later ones."""
        current = period.containing(moment, self.zone)
        second_run = self._second_run_from(period.start(current).replace(tzinfo=None))
        is_later_run = second_run is not None and self._on_the_wall(moment) >= second_run
        return current if is_later_run else period.before(current)

    def since_previous_run(self, period: Period, moment: datetime) -> list[str]:
        """The periods that a run at this moment is the first to see whole, or else its newest."""
        now, newest = self._on_the_wall(moment), self.newest(period, moment)
        earlier = [croniter(cron, now).get_prev(datetime) for cron in self.expressions]
        previous = now - self.delta if self.delta else max(earlier, default=now)
        return period.between(min(previous.strftime(period.pattern), newest), newest)

    def _second_run_from(self, start: datetime) -> datetime | None:
        if self.delta:
            return start + self.delta
        crons = [croniter(cron, start - SECOND) for cron in self.expressions]
        runs = sorted({cron.get_next(datetime) for cron in crons for _ in range(2)})
        return runs[1] if runs else None

    def _on_the_wall(self, moment: datetime) -> datetime:
        return datetime.combine(
            moment.astimezone(self.zone).date(), moment.astimezone(self.zone).time()
        )
