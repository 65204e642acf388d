"""Between two comparisons, a cursor finds most changes with no scan."""

import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from elt.pipeline.sync.reader import Reader
from elt.tables.checkpoint import Checkpoint, tagged, untagged


class Cursor:
    def __init__(self, reader: Reader, overlap: timedelta) -> None:
        self.reader, self.server, self.log = reader, reader.server, reader.log
        self.overlap, self.origin = overlap, reader.source.origin
        reader.need(self.log.cursor)
        name = reader.spelled[self.log.cursor]
        self.kind, self.column = (
            self.server.cursor_kind(self.origin, name),
            self.server.column(name),
        )
        if self.kind == "time":
            self.column = self.server.as_time(self.column)
        self.greatest = self._greatest()

    @property
    def can_go_on(self) -> bool:
        """Not if it has gone back, as after a restored backup."""
        old = self.log.checkpoint
        before, now = untagged(old.greatest), self.greatest
        is_alike = isinstance(before, datetime) == isinstance(now, datetime)
        return bool(old.since and now is not None and is_alike and now >= before)

    def moved(self) -> Checkpoint:
        """After a read that starts now."""
        old = self.log.checkpoint
        watermarks, since = old.watermarks if self.can_go_on else [], None
        if isinstance(self.greatest, datetime):
            since = tagged(self.greatest - self.overlap)
        elif self.greatest is not None:
            # A row that is not committed yet has a greater number than any that is `overlap` old.
            watermarks = [*watermarks, (time.time(), tagged(self.greatest))]
            aged = sum(at <= time.time() - self.overlap.total_seconds() for at, _ in watermarks)
            watermarks = watermarks[max(aged - 1, 0) :]
            since = watermarks[0][1]
        return replace(old, greatest=tagged(self.greatest), since=since, watermarks=watermarks)

    def changes(self, start: Checkpoint, new: Checkpoint) -> Path:
        """The rows from `start` on that the last read did not have just so."""
        since = untagged(start.since)
        later = sa.false() if since is None else self.column >= self.server.literal(since)
        (file,) = self.reader.files([sa.or_(later, self.column.is_(None))])
        return self.log.changes_in(file, untagged(new.since))

    def _greatest(self) -> Any:
        """A time is kept in UTC, with no zone."""
        where = []
        if self.kind == "time":  # one row with a date in the future must not hide all others
            ends = datetime(1000, 1, 1), datetime.now(UTC).replace(tzinfo=None)
            where = [self.column.between(*map(self.server.literal, ends))]
        query = self.server.select(self.origin, sa.func.max(self.column), where=where)
        (found,) = self.server.one(query)
        if self.kind != "time" or found is None:
            return found
        moment = datetime.fromisoformat(str(found))
        return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
