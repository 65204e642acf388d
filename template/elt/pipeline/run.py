"""Why a pipeline runs, and for when."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, time
from typing import Any

from elt import notices
from elt.tables.partitions import Period
from elt.tables.timetables import Timetable


@dataclass(frozen=True)
class Run:
    pipeline: str
    kind: str  # such as scheduled, backfill or manual
    due_at: datetime  # the moment that it stands for, however late it starts
    conf: Mapping[str, Any] = field(default_factory=dict)
    timetable: Timetable = field(default_factory=Timetable)
    logical_date: datetime | None = None
    start_date: datetime | None = None  # of the pipeline, as is `end_date`
    end_date: datetime | None = None

    @property
    def is_scheduled(self) -> bool:
        return self.kind == "scheduled"

    @property
    def is_full(self) -> bool:
        return bool(self.conf.get(notices.FULL))

    def partition(self, period: Period) -> str | None:
        """The one period that it is for. None if it was started with no past date in mind."""
        if named := self.conf.get("partition"):
            return period.containing(period.start(str(named)))
        if self.kind in ("scheduled", "backfill"):
            return self.timetable.newest(period, self.due_at)
        if self.logical_date is None:
            return None
        # A date that was typed with no time means that date, wherever the schedule is.
        is_plain_date = self.logical_date.astimezone(UTC).time() == time()
        zone = UTC if is_plain_date else self.timetable.zone
        partition = period.containing(self.logical_date, zone)
        # The UI's trigger form fills in the present moment.
        return partition if partition < period.containing(self.due_at, zone) else None

    def asked_for(self, period: Period) -> list[str] | None:
        """The periods that a person or a backfill has named. None for any other run."""
        if ends := [str(self.conf[key]) for key in ("from", "to") if self.conf.get(key)]:
            return period.between(ends[0], ends[-1])
        if self.kind == "backfill" and not self.conf.get("partition"):
            return self.timetable.since_previous_run(period, self.due_at)
        chosen = None if self.is_scheduled else self.partition(period)
        return [chosen] if chosen else None
