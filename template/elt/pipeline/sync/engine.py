"""A sync's run: it finds each table's changes, adds them to the table's log, and loads that.

A source that others wait for is read at one moment, let go, and only then loaded. If its read must give way to
a migration, what it has is loaded. All tables are then read again, which brings only what has changed since.
"""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from elt import notices, warehouse
from elt.errors import EltError, Interrupted, Option, Refused
from elt.lake import storage
from elt.lake.records import one_step
from elt.lake.row_sets import RowSets
from elt.pipeline.sync import Sync
from elt.pipeline.sync.changelog import Changelog
from elt.pipeline.sync.commits import Entries, Overtaken
from elt.pipeline.sync.history import History
from elt.pipeline.sync.plans import How
from elt.pipeline.sync.source import Run, Source, Table
from elt.project import paths, settings
from elt.ref import Synced
from elt.tables import names
from elt.wording import each_cause_once

log = logging.getLogger(__name__)

AT_ONCE = 25  # tables that are loaded before others get a turn at the warehouse
MOST_ATTEMPTS = 10
MOST_INTERRUPTIONS = 5  # of one table, which then fails alone
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 10


@dataclass
class Outcome:
    synced: list[Synced] = field(default_factory=list)
    errors: list[Exception] = field(default_factory=list)
    failed: dict[str, EltError] = field(
        default_factory=dict
    )  # those of the errors that are a table's

    def check(self) -> None:
        """The task is tried again if that may mend any of them."""
        if self.errors[1:]:
            kind = Refused if all(isinstance(each, Refused) for each in self.errors) else EltError
            raise kind(each_cause_once(self.errors))
        if self.errors:
            raise self.errors[0]


def sync(plan: Sync, run_id: str = "", **overrides: Any) -> Outcome:
    """One table that fails holds no other back."""
    plan.check()
    how = plan.how(**overrides)
    engine, name = _Engine(plan, how, Run(run_id)), names.digest(min(plan.keys, default=""))
    with paths.lock(f"{settings.raw_schema()}-{name}.run"), one_step("load"):
        try:
            while interruption := engine.attempt():
                pause = min(FIRST_PAUSE_SECONDS * 2**engine.repeats, LONGEST_PAUSE_SECONDS)
                log.info("%s Reading again in %g s.", interruption, pause)
                time.sleep(pause)
        finally:
            problems = plan.clear_away(how)
    done = engine.run.synced
    synced = [done[t] for t in plan.keys if t in done and t not in engine.errors]
    for each in synced:
        log.info("%s", each)
    return Outcome(synced, [*engine.errors.values(), *problems], engine.errors)


@dataclass
class _Copy:
    table: Table[Any]
    log: Changelog
    history: History | None
    is_read: bool = False

    def read(self, how: How, moment: datetime) -> None:
        """It makes the two equal, unless that was done within `verify`, and the source can list its changes."""
        table, log, position = self.table, self.log, None
        since = log.position(table.position)
        if not log.is_proof_due(how.verify):
            position = table.changes(log, since)
        if position is None:
            with log.proving():
                position = table.make_equal(log, since)
        log.move_to(position)
        if self.history:
            self.history.read(moment)
        self.is_read = True

    def load(self) -> Synced:
        """Also after a read that was cut short, so that the next one has less to do."""
        try:
            self.log.commits.flush()
            if self.is_read:
                self.log.compact_if_due()
                if self.history:
                    self.log.changes += self.history.load()
                self.log.end(self.table.described())
                self.log.note_activity()
        finally:
            self.log.sets.free(keep=())
        return self.log.result()


class _Engine:
    def __init__(self, plan: Sync, how: How, run: Run) -> None:
        self.plan, self.how, self.run = plan, how, run
        self.errors: dict[str, EltError] = {}  # all by the names in the plan's `keys`
        self.interruptions: Counter[str] = Counter()
        self.repeats = 0
        self.unreplaced = set(plan.keys) if notices.is_full_run() else set()

    def attempt(self) -> Interrupted | None:
        """Returns why another is needed."""
        with paths.private_scratch() as folder, self.plan.open(self.how, folder) as source:
            tables = source.begin(self.run, [t for t in self.plan.keys if t not in self.errors])
            warehouse.check_lake()
            ledger = warehouse.all_entries() if tables[1:] else None
            for group in [tables] if source.is_held else [[table] for table in tables]:
                # Such a table commits while it is read, so it is locked throughout.
                with nullcontext() if source.is_held else self._locked(group):
                    interruption = self._sync(source, group, ledger, folder)
                if interruption:
                    self.repeats += 1
                    if self.repeats >= MOST_ATTEMPTS + len(self.errors):
                        raise _given_up(interruption)
                    return interruption
            source.end(has_failed=bool(self.errors))
        return None

    def _sync(
        self, source: Source, tables: list[str], ledger: Mapping[str, Entries] | None, folder: Path
    ) -> Interrupted | None:
        copies, interruption = dict[str, _Copy](), None
        try:
            # A table that has interrupted a read comes first, when the moment is youngest.
            for name in sorted(tables, key=lambda each: -self.interruptions[each]):
                with self._failing_alone(source, name):
                    copies[name] = self._prepare(
                        source, name, ledger, folder / names.digest(name, 16)
                    )
            with source.moment({name: copy.table for name, copy in copies.items()}):
                moment = datetime.now(UTC)
                for name, copy in copies.items():
                    with self._failing_alone(source, name, copy.table):
                        self._read(source, copy, moment)
        except Interrupted as error:
            interruption = error
        read = [name for name in tables if name in copies]
        for some in (read[start : start + AT_ONCE] for start in range(0, len(read), AT_ONCE)):
            with ExitStack() as held:
                if source.is_held:  # first, since an erase takes them before the warehouse
                    held.enter_context(self._locked(some))
                if some[1:] and not storage.is_remote():
                    held.enter_context(warehouse.connect().kept_open())
                for name in some:
                    interruption = self._load(name, copies[name]) or interruption
        return interruption

    def _prepare(
        self, source: Source, name: str, ledger: Mapping[str, Entries] | None, folder: Path
    ) -> _Copy:
        table, how, place = source.table(name), self.how, self.plan.place(name)
        sets, history = RowSets(ExitStack(), table.key, folder), None
        known = None if ledger is None else ledger.get(place.table, {})
        with self._locked([name] if source.is_held else []):
            most_deleted, is_full = 1 if how.force else how.most_deleted, name in self.unreplaced
            log = Changelog(place, sets, table.options, most_deleted, known, is_full=is_full)
            _start_again_if_due(table, log)
            log.origin = table.origin
            if self.plan.keeps_history(name):
                history = History(table, log, ledger, folder.with_suffix(".history"))
        try:
            table.prepare(log, log.position(table.position))
        except Refused as error:  # such as for a key whose column has gone
            raise table.explained(error) from None
        return _Copy(table, log, history)

    def _read(self, source: Source, copy: _Copy, moment: datetime) -> None:
        copy.log.commits.waits = source.is_held
        try:
            copy.read(self.how, moment)
        finally:
            copy.log.rest()

    def _load(self, name: str, copy: _Copy) -> Overtaken | None:
        try:
            done = copy.load()
        except Overtaken as error:
            return error
        except EltError as error:
            self._fail(name, error, copy.table)
            return None
        if copy.is_read:
            self.unreplaced.discard(name)
        self.run.synced[name] = done.after(self.run.synced.get(name))
        return None

    @contextmanager
    def _failing_alone(
        self, source: Source, name: str, table: Table[Any] | None = None
    ) -> Iterator[None]:
        """An interruption ends the attempt, and any other error only this table's part in the run."""
        try:
            yield
        except EltError as error:
            if isinstance(error, Refused) and source.was_migrated(name):
                error = Interrupted(f"The columns of raw.{name}'s source changed during the read.")
            if not isinstance(error, Interrupted):
                self._fail(name, error, table)
                return
            self.interruptions[name] += 1
            if self.interruptions[name] >= MOST_INTERRUPTIONS:
                self._fail(name, _given_up(error))
            raise error from None

    def _fail(self, table: str, error: EltError, source: Table[Any] | None = None) -> None:
        if source and isinstance(error, Refused):
            error = source.explained(error)
        if len(self.plan.keys) > 1:  # a bare name would change that column in every table
            name = self.plan.name_in_options(table)
            whose = [] if f"raw.{table}" in str(error) else [f"raw.{table}: "]
            error.args = (*whose, *(_for_table(each, name) for each in error.args))
        self.errors.setdefault(table, error)

    @contextmanager
    def _locked(self, tables: list[str]) -> Iterator[None]:
        """With their histories."""
        raw = {self.plan.place(name).table for name in tables}
        kept = {self.plan.place(name).table for name in tables if self.plan.keeps_history(name)}
        with ExitStack() as held:
            for table in sorted({*raw, *map(names.history_table, kept)}):
                held.enter_context(paths.table_lock(table))
            yield


def _start_again_if_due(table: Table[Any], log: Changelog) -> None:
    why = table.why_read_again()
    if log.old_key is not None:
        why = f"its key is now {_spelled(log.key)}, and was {_spelled(log.old_key)}"
    if log.is_full or not log.ledger:
        log.replaces_types = bool(why)
    elif why or (table.deletes and log.is_respelled):
        table.read_again(log, why or "`elt retype` has made text of a column")


def _spelled(key: list[str]) -> str:
    return ", ".join(key) or "none"


def _given_up(last: Interrupted) -> EltError:
    return EltError(
        f"The read was interrupted again and again. {last} Run this again once the source is quieter."
    )


def _for_table(part: Any, table: str) -> Any:
    if isinstance(part, Option) and part.name in ("types", "renamed") and part.value:
        return Option(part.name, {f"{table}.{column}": each for column, each in part.value.items()})
    if isinstance(part, Option) and part.name == "drop_columns" and part.value:
        return Option(part.name, [f"{table}.{column}" for column in part.value])
    if part == Option("row_security", True):
        return Option("row_security", [table])
    return part
