"""An API's lists as a sync's source."""

import time
from collections.abc import Mapping
from dataclasses import astuple
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
from msgspec import structs

from elt import notices
from elt.errors import Later, OverLimit, Refused
from elt.lake import private_columns, state
from elt.lake.row_sets import NO_DIGESTS
from elt.pipeline.sync import oauth, pauses, records, unlisted
from elt.pipeline.sync.changelog import Changelog
from elt.pipeline.sync.options import named_options
from elt.pipeline.sync.pauses import Pause
from elt.pipeline.sync.plans import ApiPlan, How
from elt.pipeline.sync.source import Run, Source
from elt.sources.api import Resource
from elt.sources.api.client import Client
from elt.sources.api.listing import Position
from elt.sources.api.reading import Api
from elt.tables import names

PART_SECONDS = 10  # so often a first read commits what it has


def api_for(conn_id: str, resources: Mapping[str, Resource]) -> Api:
    return Api(Client(conn_id, oauth.refreshed), resources)


class ApiSource(Source):
    def __init__(self, plan: ApiPlan, how: How, folder: Path) -> None:
        self.api, self.how, self.folder = api_for(plan.conn_id, plan.resources), how, folder
        self.run, self.paused = Run(), dict[str, tuple[Pause, pa.Table]]()

    def table(self, name: str) -> "ApiList":
        return ApiList(self, name)

    def begin(self, run: Run, tables: list[str]) -> list[str]:
        """After a pause, it leaves out the tables that were done before it."""
        self.run = run
        self.paused = {table: found for table in tables if (found := pauses.take(table, run.id))}
        earlier = {each.table: each for pause, _ in self.paused.values() for each in pause.synced}
        run.synced |= earlier
        return [table for table in tables if table in self.paused or table not in earlier]


class ApiList(records.Records):
    """It may go on from a pause, with the digests of the keys that came before it."""

    def __init__(self, source: ApiSource, name: str) -> None:
        self.source, self.api, self.name = source, source.api, name
        resource, how = self.api.resources[name], source.how
        reading = named_options(name, self.api.resources, how.reading)
        super().__init__(
            self.api.key(name),
            private_columns.options_for(names.table_name(name), reading),
            self.api.client.shown(f"/{resource.path.lstrip('/')}"),
            how,
            resource.cursor if resource.since_param else "",
        )
        self.pause: Pause | None
        self.pause, self.keys = source.paused.get(name, (None, NO_DIGESTS))
        self.began = self.pause.began if self.pause else None
        self.started, self.page = self.began or datetime.now(UTC), Position()

    def everything(self) -> Path:
        file = self.source.folder / f"{names.digest(self.name)}.jsonl"
        with file.open("wb") as stream, notices.progress(f"raw.{self.name}") as advance:
            for lines, _ in self.api.pages(self.name):
                stream.writelines(line + b"\n" for line in lines)
                advance(len(lines))
        return file

    def unlisted(self) -> pa.Table:
        return unlisted.remembered(self.name)

    def make_equal(self, log: Changelog, since: records.Position) -> records.Position:
        position = super().make_equal(log, since)
        blanks = self.api.last_read[self.name].blanks.values()
        state.update(self.name, blank_pages=sorted({blank.after_pages for blank in blanks}))
        return position

    def kept(self, log: Changelog, listed: Path) -> pa.Table:
        return unlisted.Review(self.api, self.name, log, listed, self.load_part).kept(self.keys)

    def read(self, log: Changelog, last: records.Position, since: Any) -> Path:
        if isinstance(since, datetime):
            since = since.isoformat().replace("+00:00", "Z")
        if self.pause and self.pause.since != str(since):
            self.pause, self.keys = None, NO_DIGESTS
        start = self.pause.position if self.pause else Position(*last.page)
        try:
            file = self._from(start, log, last, since)
        except Refused as error:
            if isinstance(error, OverLimit) or self.page != start or not start.url:
                raise
            file = self._from(Position(), log, last, since)  # the API no longer takes that token
        finally:
            self.api.client.may_pause = False
        blanks = self.api.last_read[self.name].blanks
        blanks |= self.pause.blanks if self.pause else {}
        is_unusual = any(b.after_pages for b in blanks.values()) and not any(
            state.read(self.name).blank_pages or ()
        )
        if is_unusual and since is not None:  # pages may be missing, so the cursor stays
            self.load_part(log, file)
            return records.new_file(log)
        return file

    def _from(self, start: Position, log: Changelog, last: records.Position, since: Any) -> Path:
        """A first read loads each part with the position after it, from which a later try goes on. Returns the last."""
        is_first = not log.is_full and (last.page or not log.ledger)
        may_pause = bool(self.source.run.id) and not log.is_full
        # After a pause, only once it has come further: a list of parents may take a whole quota.
        self.page, self.api.client.may_pause = start, may_pause and not self.pause
        file, began = records.new_file(log), time.monotonic()
        try:
            with notices.progress(f"raw.{self.name}") as advance:
                for lines, page in self.api.pages(self.name, since, start):
                    with file.open("ab") as stream:
                        stream.writelines(line + b"\n" for line in lines)
                    advance(len(lines))
                    self.page, self.api.client.may_pause = page, may_pause
                    if is_first and time.monotonic() - began > PART_SECONDS and file.stat().st_size:
                        self._load_first_part(log, last, file)
                        file, began = records.new_file(log), time.monotonic()
        except Later as later:
            keys = self.keys
            if is_first and file.stat().st_size:
                self._load_first_part(log, last, file)
            elif file.stat().st_size:
                keys = pa.concat_tables([keys, log.sets.digests(self.load_part(log, file))])
            pauses.save(self.name, self._as_pause(log, since), keys, later.until)
            raise
        return file

    def _load_first_part(self, log: Changelog, last: records.Position, file: Path) -> None:
        state.update(self.name, lacks_rows="has not been read to its end")
        log.append(self.latest(log, file), structs.replace(last, page=list(astuple(self.page))))

    def _as_pause(self, log: Changelog, since: Any) -> Pause:
        run, reading = self.source.run, self.api.last_read.get(self.name)
        blanks = (self.pause.blanks if self.pause else {}) | (reading.blanks if reading else {})
        synced = run.synced | {self.name: log.result().after(run.synced.get(self.name))}
        return Pause(run.id, self.started, str(since), self.page, blanks, list(synced.values()))
