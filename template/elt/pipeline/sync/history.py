"""Keeps each version of a synced table's rows, in a raw table of its own that only ever gains rows.

Versions come from the source's log if it has one, and else from what each run adds to the table. If
neither can be vouched for, as after a kill or a migration, the history is compared with the table in the
lake. So after each run its current versions are the table's rows.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from elt import readers, warehouse
from elt.errors import Refused
from elt.lake import erasures, state
from elt.lake.row_sets import RowSets
from elt.lake.state import Gap
from elt.pipeline import retype
from elt.pipeline.sync import versions
from elt.pipeline.sync.changelog import Changelog
from elt.pipeline.sync.commits import Entries
from elt.pipeline.sync.plans import Place
from elt.pipeline.sync.source import Earlier, Logged, Table
from elt.readers import arrow
from elt.readers.columns import FileColumns
from elt.tables import names, schema
from elt.tables.names import DELETED, ROW_KEY, VALID_FROM, VERSION
from elt.warehouse import forgetting, validity
from elt.wording import counted

TICK = timedelta(microseconds=1)


class Doubt(Struct, frozen=True):
    since: datetime
    why: str
    is_certain: bool  # if not, it is a gap only if the comparison finds a difference


class Position(Struct, frozen=True):
    follows: str = ""  # the digest of the table's files, when it last had all of their rows
    at: datetime | None = None  # up to when it has the source's versions
    compared_at: datetime | None = None  # no later version begins before that
    versions: int = 0
    place: dict[str, Any] = {}  # in the source's log
    doubt: Doubt | None = None  # until it has been compared
    private: list[str] = []  # with other ones, a sync reads rows again that have not changed


class History:
    def __init__(
        self,
        source: Table[Any],
        table: Changelog,
        ledger: Mapping[str, Entries] | None,
        folder: Path,
    ) -> None:
        """Hold the locks of both raw tables for this, and for `load`."""
        self.source, self.table, self.folder = source, table, folder
        self.place = Place(names.history_table(table.table), table.shard)
        self.sets = RowSets(ExitStack(), table.key, folder)  # which goes by the table's own key
        known = state.read(self.place.table)
        if known.history_of != table.table:
            state.update(self.place.table, history_of=table.table)
        self.log = self._open(None if ledger is None else ledger.get(self.place.table, {}))
        if self.log.ledger and (table.options.hashed - known.private) & {*table.key}:
            self._hide_keys()
        self.position = self.log.position(Position)
        self.logged: Logged | None = None
        self.moment = datetime.now(UTC)
        if self.position.follows == table.digest and not table.is_full:
            table.appended = []
        source.follow_versions(self.position.place)

    def read(self, moment: datetime) -> None:
        """While the source stands still, after the table was read."""
        if taken := sorted(self.table.source_columns & {*names.OF_HISTORY}):
            raise Refused(
                f"raw.{self.table.name} has the column {taken[0]}, which its history needs for itself. "
                "Leave that table out of `history`."
            )
        self.logged = self.source.versions(self.sets, self._earlier())
        self.moment = self.logged.at if self.logged else moment
        self.sets.free(keep=self.logged.files if self.logged else ())

    def load(self) -> list[str]:
        """After the table's own loads. Returns what to tell the user."""
        try:
            return self._load()
        finally:
            self.sets.free(keep=())
            self.log.sets.free(keep=())

    def _earlier(self) -> Earlier:
        return Earlier(self.position.compared_at, self.log.files)

    def _load(self) -> list[str]:
        table, logged, before = self.table, self.logged, self._start()
        at = max(self.moment, before.at + TICK) if before.at else self.moment
        self.position = before
        position = structs.replace(
            before,
            at=at,
            place=logged.place if logged else {},
            doubt=self._doubt(before),
            private=sorted(table.options.private),
        )
        if logged:
            files, is_whole = (
                logged.files,
                bool(before.place) and not (position.doubt or table.was_full),
            )
        else:
            is_reshaped = self.source.is_reshaped or position.private != before.private
            is_whole = table.appended is not None and not (
                position.doubt or is_reshaped or table.was_full
            )
            files = table.appended or [] if is_whole else []
        new = versions.Numbered(self.sets, before.versions)
        for file in files:
            new.add(file, at)
        if is_whole:
            position = structs.replace(position, follows=table.digest)
            self._append(
                new, position if logged or files else structs.replace(position, at=before.at)
            )
            return self._said(before, None)
        if files:  # the doubt commits with them, in case of a kill
            self._append(new, position)
        gap = self._compare(position)
        end_removed_shards(table.table)
        return self._said(before, gap)

    def _start(self) -> Position:
        """`elt undo` leaves a history with no position, but its files tell enough."""
        if self.log.checkpoint.position is not None or not self.log.ledger:
            return self.position
        rows = (self.sets.rows(f, also=[VERSION, VALID_FROM]) for f in self.log.files().values())
        every = " union all ".join(f"select {VERSION}, {VALID_FROM} from {each}" for each in rows)
        query = (
            f"select coalesce(max({VERSION}) + 1, 0), epoch_us(max({VALID_FROM})) from ({every})"
        )
        ((count, last),) = self.sets.db.execute(query).fetchall()
        at = datetime.fromtimestamp(0, UTC) + last * TICK if last else None
        doubt = (
            Doubt(at, "one of its loads was taken back, or the lake was lost", is_certain=True)
            if at
            else None
        )
        return Position(at=at, versions=count, doubt=doubt)

    def _doubt(self, before: Position) -> Doubt | None:
        logged, old = self.logged, before.doubt
        why = logged.doubt if logged else "the source's log no longer covers the table"
        if not (before.place and before.at and why) or (old and old.is_certain):
            return old
        return Doubt(old.since if old else before.at, why, not logged or logged.is_broken)

    def _compare(self, position: Position) -> Gap | None:
        """Adds the table's rows that are no current version, and ends the versions of keys that it lacks."""
        assert position.at
        new, at = versions.Numbered(self.sets, self.position.versions), position.at
        theirs = self._as_held(self.table.files())
        if self.log.ledger:
            self._add_differences(new, theirs, at)
        else:
            self._add_live(new, theirs, at)
        doubt, gap = position.doubt, None
        if doubt and (doubt.is_certain or new.next > self.position.versions):
            gap = Gap(doubt.since, at, doubt.why)
            state.update(self.place.table, last_gap=gap)
            new.add_gap(gap, self.place.shard)
        position = structs.replace(position, follows=self.table.digest, compared_at=at, doubt=None)
        self._append(new, position)
        return gap

    def _add_live(self, new: versions.Numbered, files: dict[int, Path], at: datetime) -> None:
        is_compact = self.table.checkpoint.base > max(self.table.ledger, default="")
        if not is_compact:
            self.sets.db.execute(f"create or replace table fresh as {self._live(files)}")
        for number, file in files.items():
            picked = f"from fresh where part = {number}"
            new.add(file if is_compact else self.sets.only(file, picked), at)

    def _add_differences(
        self, new: versions.Numbered, theirs: dict[int, Path], at: datetime
    ) -> None:
        sets, ours = self.sets, self.log.files()
        # A column that the source has dropped changes no row.
        has = {column for file in theirs.values() for column in FileColumns(file).types}
        compared = (has & (self.table.source_columns or has)) - {DELETED}
        current = versions.latest(sets, ours, compared)
        live = self._live(theirs, compared) if theirs else f"from ({current}) limit 0"
        sets.db.execute(
            f"""create or replace table ours as {current}; create or replace table theirs as {live};
            create or replace table fresh as from theirs anti join ours using ({ROW_KEY}, fingerprint);
            create or replace table ended as from ours anti join theirs using ({ROW_KEY})"""
        )
        for number, file in ours.items():
            if sets.count(picked := f"from ended where part = {number}"):
                new.add(sets.only(file, picked), at, ends=True)
        known = {column for file in ours.values() for column in FileColumns(file).types}
        for number, file in theirs.items():
            if sets.count(picked := f"from fresh where part = {number}") or not known >= {
                *FileColumns(file).types
            }:
                new.add(sets.only(file, picked), at)

    def _live(self, files: dict[int, Path], compared: Any = ()) -> str:
        every = " union all ".join(
            f"select {number} as part, position, fingerprint, is_deleted, {versions.DIGEST_OF_KEY} as {ROW_KEY} "
            f"from {self.sets.rows(file, compared=compared)}"
            for number, file in files.items()
        )
        rank = f"row_number() over (partition by {ROW_KEY} order by part desc, position desc)"
        return f"from (from ({every}) qualify {rank} = 1) where not is_deleted"

    def _append(self, new: versions.Numbered, position: Position) -> None:
        """In one load, with which the position commits."""
        self.position = position = structs.replace(position, versions=new.next)
        files = list(self._as_held(dict(enumerate(new.files))).values())
        if not files:
            self.log.move_to(position)
            return
        texts = {c for pair in pairwise(map(FileColumns, files)) for c in schema.conflicts(*pair)}
        file = self.sets.joined(
            *(arrow.with_text(each, texts) if texts else each for each in files)
        )
        self.log.append(file, position, for_its_columns=True, has_new_keys=True)
        self.log.move_to(position)

    def _as_held(self, files: dict[int, Path]) -> dict[int, Path]:
        """The past cannot be read again. So a column whose type has changed beyond widening is kept as text."""
        if not files:
            return files
        with warehouse.opened(self.place.table) as held:
            if not held:
                return files
            own = {c: held.dialect.column(c) for f in files.values() for c in FileColumns(f).types}
            found = (FileColumns(file, held.dialect.column) for file in files.values())
            stored = {column for file in found for column in schema.conflicts(held, file)}
            texts = [column for column, name in own.items() if name in stored]
            others = [column for column in texts if held.types[own[column]] != schema.TEXT]
        if others:
            retype.retype(self.place.table, dict.fromkeys(others, "text"), lambda _: None)
            self.log = self._open(None)
        return {n: arrow.with_text(file, texts) for n, file in files.items()} if texts else files

    def _open(self, known: Entries | None) -> Changelog:
        options = replace(self.table.options, erased=erasures.rules_for(self.place.table))
        sets = RowSets(ExitStack(), validity.KEY, self.folder.with_suffix(".stored"))
        log = Changelog(self.place, sets, options, 1, known, is_full=False)
        log.origin = self.table.origin
        return log

    def _hide_keys(self) -> None:
        """Once a column of the key is hashed, a digest of its plain value would give that away."""
        key = self.table.key
        forgetting.rewrite(
            self.place.table, lambda file, _: versions.with_keys_of(self.sets, file, key)
        )
        self.log = self._open(None)

    def _said(self, before: Position, gap: Gap | None) -> list[str]:
        added = self.position.versions - before.versions - 2 * bool(gap)
        said = [f"its history has {counted(added, 'more change')}"] if added else []
        if gap:
            said.append(
                f"its history may lack versions since {gap.start:%Y-%m-%d %H:%M:%S} UTC, because {gap.why}"
            )
        return said


def end_removed_shards(table: str) -> None:
    """Ends the versions of each shard whose rows have left the table for good."""
    name, own = names.history_table(table), state.read(table)
    known = state.read(name)
    kept = {*own.keys_by_shard, *own.unread}
    hidden = readers.Options(
        drop_columns=sorted(known.private - known.hashed),
        hash_columns=sorted(known.private & known.hashed),
    )
    options = replace(hidden, erased=erasures.rules_for(name))
    for shard in sorted(known.keys_by_shard.keys() - kept):
        with RowSets.open(None, validity.KEY) as stored, RowSets.open(None, own.synced_key) as sets:
            log = Changelog(Place(name, shard), stored, options, 1, is_full=False)
            files, last, at = log.files(), log.position(Position), datetime.now(UTC)
            new = versions.Numbered(sets, last.versions)
            for number, file in files.items():
                picked = f"from ({versions.latest(sets, files)}) where part = {number}"
                new.add(sets.only(file, picked), at, ends=True)
            if new.next > last.versions:
                log.append(
                    sets.joined(*new.files), Position(at=at, versions=new.next), has_new_keys=True
                )
