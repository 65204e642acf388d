"""Syncs the tables that a DAG names: it reads one moment of them all, lets the source go, and then loads.

If the read must give way to a migration, what it has is loaded. All tables are then read again from a new
snapshot, which brings only what has changed since.
"""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elt import notices, warehouse
from elt.errors import EltError, Interrupted, Option, Refused
from elt.lake import pipelines
from elt.lake.records import one_step
from elt.pipeline.sync import Sync
from elt.pipeline.sync.database import TableSync
from elt.pipeline.sync.options import check_private_names
from elt.project import paths, settings
from elt.ref import Synced
from elt.sources.database import Rows, Table, catalogue
from elt.sources.database.server import Server
from elt.tables import names

if TYPE_CHECKING:
    from elt.pipeline.sync.wal import Following

log = logging.getLogger(__name__)

MOST_ATTEMPTS = 10
MOST_INTERRUPTIONS = 5  # of one table, which then fails alone
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 10
OWN_OPTIONS = ("cursor", "overlap", "deletes", "verify", "log", "readers")


@dataclass
class Outcome:
    synced: list[Synced] = field(default_factory=list)
    errors: list[Exception] = field(default_factory=list)

    def check(self) -> None:
        """The task is tried again if that may mend any of them."""
        if self.errors[1:]:
            kind = Refused if all(isinstance(each, Refused) for each in self.errors) else EltError
            raise kind("\n".join(map(str, self.errors)))
        if self.errors:
            raise self.errors[0]


def sync(plan: Sync, **overrides: Any) -> Outcome:
    """One table that fails holds no other back."""
    how = {name: value for name, value in (plan.options | overrides).items() if name != "readers"}
    run = _Run(plan, {"verify": None, **how} if how.get("log") else how)
    with paths.lock(f"{settings.raw_schema()}-{names.digest(plan.name)}.run"), one_step("load"):
        try:
            while interruption := run.attempt():
                pause = min(FIRST_PAUSE_SECONDS * 2**run.repeats, LONGEST_PAUSE_SECONDS)
                log.info("%s Reading again in %g s.", interruption, pause)
                time.sleep(pause)
        finally:
            problems = _clear_source(plan.name, follows_log=bool(how.get("log")))
    synced = [run.synced[t] for t in plan.keys if t in run.synced and t not in run.errors]
    for each in synced:
        log.info("%s", each)
    return Outcome(synced, [*run.errors.values(), *problems])


class _Run:
    def __init__(self, plan: Sync, how: dict[str, Any]) -> None:
        self.plan, self.tables, self.how = plan, list(plan.keys), how
        self.synced: dict[str, Synced] = {}  # all by raw table
        self.errors: dict[str, EltError] = {}
        self.interruptions: Counter[str] = Counter()
        self.repeats = 0
        self.unreplaced = set(plan.keys) if notices.is_full_run() else set()

    def attempt(self) -> Interrupted | None:
        """Returns why another is needed."""
        sources = shared_sources(self.plan)
        first, wal, interruption = next(iter(sources.values())), None, None
        with first.server.kept_open(), paths.private_scratch() as folder:
            check_private_names(sources, reader_options(self.how))
            warehouse.check_lake()
            ready: dict[str, TableSync] = {}
            try:
                ready = self._prepare(sources, folder)
                if self.how.get("log"):
                    from elt.pipeline.sync.wal import Following  # it imports Postgres's drivers

                    wal = Following(self.plan, first.server, {t: sources[t] for t in ready})
                self._read(first.server, ready, wal, folder)
            except Interrupted as error:
                interruption = error
            for table in (each for each in self.tables if each in ready):
                self._load(table, ready[table])
            if interruption:
                self.repeats += 1
                if self.repeats >= MOST_ATTEMPTS + len(self.errors):
                    raise self._given_up(interruption)
                return interruption
            if wal:
                wal.advance(has_failed=bool(self.errors))
            if self.plan.schema:
                _note_new_tables(self.plan, first)
        return None

    def _prepare(self, sources: Mapping[str, Rows], folder: Path) -> dict[str, TableSync]:
        """A table that has interrupted a read comes first, when the snapshot is youngest."""
        ledger = warehouse.all_entries() if self.tables[1:] else None
        ready: dict[str, TableSync] = {}
        for table in sorted(self.tables, key=lambda each: -self.interruptions[each]):
            if table not in self.errors:
                with self._failing_alone(table, sources[table]):
                    ready[table] = TableSync(
                        sources[table],
                        folder / str(len(ready)),
                        table=table,
                        key=self.plan.keys[table],
                        is_full=table in self.unreplaced,
                        lately=None if ledger is None else ledger.get(table, {}),
                        **self.how,
                    )
        return ready

    def _read(
        self, server: Server, ready: Mapping[str, TableSync], wal: "Following | None", folder: Path
    ) -> None:
        with server.snapshot():
            if wal:
                wal.read(folder)
            for table, each in ready.items():
                with self._failing_alone(table, each.reader.source):
                    each.read(wal)

    def _load(self, table: str, ready: TableSync) -> None:
        try:
            done = ready.load()
        except EltError as error:
            self._fail(table, error)
            return
        if ready.is_read:
            self.unreplaced.discard(table)
        self.synced[table] = together(self.synced[table], done) if table in self.synced else done

    @contextmanager
    def _failing_alone(self, table: str, source: Rows) -> Iterator[None]:
        """An interruption ends the attempt, and any other error only this table's part in the run."""
        try:
            yield
        except EltError as error:
            if isinstance(error, Refused) and _was_migrated(source):
                error = Interrupted(f"The columns of {source} changed during the read.")
            if not isinstance(error, Interrupted):
                self._fail(table, error)
                return
            self.interruptions[table] += 1
            if self.interruptions[table] >= MOST_INTERRUPTIONS:
                self._fail(table, self._given_up(error))
            raise error from None

    def _fail(self, table: str, error: EltError) -> None:
        if len(self.plan.keys) > 1:  # a bare name would change that column in every table
            name = getattr(self.plan.sources()[table], "name", "")
            whose = [] if f"raw.{table}" in str(error) else [f"raw.{table}: "]
            error.args = (*whose, *(_for_table(each, name) for each in error.args))
        self.errors.setdefault(table, error)

    def _given_up(self, last: Interrupted) -> EltError:
        return EltError(
            f"The read was interrupted again and again. {last} Run this again once the source is quieter."
        )


def _was_migrated(source: Rows) -> bool:
    """Since its columns were listed."""
    if not (isinstance(source, Table) and "described" in vars(source)):
        return False
    with suppress(EltError):
        return Table(source.conn_id, source.name, schema=source.schema).names() != source.names()
    return True


def together(*parts: Synced) -> Synced:
    """Of one table, oldest first."""
    return replace(
        parts[-1],
        changed=sum(each.changed for each in parts),
        deleted=sum(each.deleted for each in parts),
        changes=list(dict.fromkeys(change for each in parts for change in each.changes)),
    )


def _clear_source(pipeline: str, *, follows_log: bool) -> list[EltError]:
    """Of a slot or a publication that is no longer needed."""
    known = pipelines.read(pipeline)
    if not (known.retired or (known.slot and (known.has_publication or not follows_log))):
        return []
    from elt.pipeline.sync import own_slots  # these import Postgres's drivers
    from elt.sources.database.log.publication import Harms

    if not follows_log:
        pipelines.change(pipeline, pipelines.Pipeline.retire)
    problems = own_slots.clear_away(pipeline)
    for problem in (each for each in problems if not isinstance(each, Harms)):
        notices.warn(str(problem))  # and the status calls it a problem
    return [each for each in problems if isinstance(each, Harms)]


def shared_sources(plan: Sync) -> Mapping[str, Rows]:
    """By raw table, on one connection."""
    sources = plan.sources()
    for each in sources.values():
        each.server = next(iter(sources.values())).server
    return sources


def reader_options(how: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in how.items() if name not in OWN_OPTIONS}


def _note_new_tables(plan: Sync, source: Rows) -> None:
    others = set(catalogue.tables(source.server, plan.schema or "")) - set(plan.tables.values())
    left_out = pipelines.read(plan.name).left_out
    left_out = sorted(others) if left_out is None else left_out
    pipelines.update(plan.name, left_out=left_out, gained=sorted(others - set(left_out)))


def _for_table(part: Any, table: str) -> Any:
    if isinstance(part, Option) and part.name in ("types", "renamed") and part.value:
        return Option(part.name, {f"{table}.{column}": each for column, each in part.value.items()})
    if isinstance(part, Option) and part.name == "drop_columns" and part.value:
        return Option(part.name, [f"{table}.{column}" for column in part.value])
    if part == Option("row_security", True):
        return Option("row_security", [table])
    return part
