"""Keeps raw tables equal to an API's lists."""

import time
from dataclasses import astuple, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from elt import notices
from elt.errors import EltError, Refused
from elt.lake import state
from elt.pipeline.sync import ApiSync, records
from elt.pipeline.sync.changelog import Changelog
from elt.pipeline.sync.options import named_options
from elt.pipeline.sync.tables import Outcome
from elt.ref import Synced
from elt.sources.api.reading import Api, Position

PART_SECONDS = 10  # so often a first read commits what it has


def sync(plan: ApiSync, chosen: list[str] | None = None, **overrides: Any) -> Outcome:
    """One table that fails holds no other back."""
    api, outcome = Api(plan.conn_id, plan.resources), Outcome()
    for table in chosen or plan.resources:
        try:
            outcome.synced.append(_follow(api, table, options_of(plan, table) | overrides))
        except EltError as error:
            outcome.errors.append(error)
    return outcome


def options_of(plan: ApiSync, table: str) -> dict[str, Any]:
    return named_options(table, plan.resources, plan.options)


def whole(api: Api, table: str, file: Path, since: Any = None) -> Path:
    """The records as JSON Lines."""
    since = since.isoformat().replace("+00:00", "Z") if isinstance(since, datetime) else since
    with file.open("wb") as stream, notices.progress(f"raw.{table}") as advance:
        for lines, _ in api.pages(table, since):
            stream.writelines(line + b"\n" for line in lines)
            advance(len(lines))
    return file


def _follow(api: Api, table: str, how: dict[str, Any]) -> Synced:
    resource = api.resources[table]

    def read(log: Changelog, since: Any) -> Path:
        log.origin = api.client.shown(f"/{resource.path.lstrip('/')}")
        if since is None and not log.is_full and (log.checkpoint.position or not log.ledger):
            return _in_parts(api, table, log)
        return whole(api, table, _new_file(log), since)

    cursor = resource.cursor if resource.since_param else ""
    return records.follow_files(read, table=table, key=api.key(table), cursor=cursor, **how)


def _in_parts(api: Api, table: str, log: Changelog) -> Path:
    """Each part is loaded with the position after it, from which a later try goes on. Returns the last."""
    start = Position(*log.checkpoint.position)
    file, began, has_read = _new_file(log), time.monotonic(), False
    with notices.progress(f"raw.{table}") as advance:
        try:
            for lines, position in api.pages(table, start=start):
                with file.open("ab") as stream:
                    stream.writelines(line + b"\n" for line in lines)
                advance(len(lines))
                has_read = True
                if time.monotonic() - began > PART_SECONDS and file.stat().st_size:
                    state.update(table, lacks_rows="has not been read to its end")
                    log.append(
                        records.converted(log, file),
                        replace(log.checkpoint, position=list(astuple(position))),
                    )
                    file, began = _new_file(log), time.monotonic()
        except Refused:
            if has_read or not start.url:
                raise
            whole(api, table, file)  # the API no longer takes that token
    return file


def _new_file(log: Changelog) -> Path:
    (folder := log.sets.new_file().with_suffix("")).mkdir()
    (file := folder / "records.jsonl").touch()
    return file
