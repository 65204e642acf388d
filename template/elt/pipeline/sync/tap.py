"""A Singer tap's streams as a sync's source. Each stream has a run of the tap, and a state, of its own."""

from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from elt import notices, readers
from elt.errors import Missing
from elt.lake import state, tokens
from elt.pipeline.sync import sparse
from elt.pipeline.sync.changelog import Changelog
from elt.pipeline.sync.options import options_among
from elt.pipeline.sync.plans import How, TapPlan
from elt.pipeline.sync.source import Run, Source, Table
from elt.project import current_project
from elt.readers.columns import FileColumns
from elt.sources.singer.catalog import Stream
from elt.sources.singer.tap import Tap
from elt.tables import names

PIECE_BYTES = 2**21  # so few that the tap does not fill its pipe while they are cut into columns


class Position(Struct, frozen=True):
    state: str = ""  # the tap's, as JSON
    cursor: str = ""
    fields: list[str] = []


def tap_for(command: str, conn_id: str, pins: Path) -> Tap:
    return Tap(command, conn_id, pins, _renewed)


def _renewed(given: Mapping[str, Any], latest: Mapping[str, Any] | None) -> dict[str, Any]:
    kept = tokens.Kept(msgspec.json.encode(given, order="deterministic").decode())
    if latest is not None:
        kept.write(latest)
    return kept.read() or dict(given)


class Streams(Source):
    def __init__(self, plan: TapPlan, how: How) -> None:
        self.plan, self.how = plan, how
        self.tap = tap_for(plan.command, plan.conn_id, current_project().root / plan.pins)

    def begin(self, run: Run, tables: list[str]) -> list[str]:
        self.tap.streams  # noqa: B018 (a tap that cannot start fails once)
        return tables

    def table(self, name: str) -> "Streamed":
        return Streamed(self, name)


class Streamed(Table[Position]):
    position = Position

    def __init__(self, source: Streams, name: str) -> None:
        self.source, self.tap, plan, table = source, source.tap, source.plan, names.table_name(name)
        try:
            self.stream = self.tap.stream(plan.tables[name])
        except Missing:
            state.note_gone(table)
            raise
        options = with_types(self.stream, options_among(name, plan.tables, source.how.reading))
        origin, deletes = f"{plan.command}: {self.stream.id}", source.how.deletes
        super().__init__(plan.keys[name], options, origin, deletes=deletes or not plan.keys[name])
        self.cursor = self.stream.cursor(source.how.cursor) if self.key else ""

    def everything(self) -> Any:
        return self._read("")

    def changes(self, log: Changelog, since: Position) -> Position | None:
        if not (self.cursor and since.state and since == self._at(since.state)):
            return None
        if FileColumns(file := log.latest(self._read(since.state))).rows:
            log.make_equal(file, deletes=False)  # a tap sends its last records again
        return self._at(self.tap.state)

    def make_equal(self, log: Changelog, since: Position) -> Position:
        if FileColumns(file := log.latest(self.everything())).rows:
            if not (self.source.how.force or log.is_full):
                sparse.check_no_rename(log, file)
            sparse.note_gone_fields(log, file, share=0)
        log.make_equal(file, deletes=self.deletes)
        return self._at(self.tap.state)

    def _at(self, tap_state: str) -> Position:
        # Without a cursor, a state could only make the tap leave records out.
        return Position(tap_state if self.cursor else "", self.cursor, sorted(self.stream.fields))

    def _read(self, since: str) -> readers.JsonLines:
        return as_data(self.stream, partial(self.tap.records, self.stream, self.cursor, since))


def with_types(stream: Stream, options: readers.Options) -> readers.Options:
    """Those of the stream's schema, under those that the user has given."""
    named = set(map(options.stored_name, options.types))
    own = {c: kind for c, kind in stream.types.items() if options.stored_name(c) not in named}
    return replace(options, types={**own, **options.types})


def as_data(
    stream: Stream, read: Callable[[], Generator[list[Raw], None, None]]
) -> readers.JsonLines:
    def pieces() -> Generator[bytes, None, None]:
        piece = bytearray()
        with closing(read()) as batches, notices.progress(stream.id) as advance:
            for records in batches:
                piece += b"\n".join([*records, b""])
                advance(len(records))
                if len(piece) > PIECE_BYTES:
                    yield bytes(piece)
                    piece.clear()
        yield bytes(piece)

    return readers.JsonLines(pieces, list(stream.fields or stream.key))
