"""Each committed version of a table's rows, from Postgres's log.

The log has values as text. The server casts them back, and they are read as the table's own rows are. So
types, private columns and erased people need no rules of their own.
"""

import base64
import logging
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from elt import readers
from elt.errors import EltError, Interrupted
from elt.lake.row_sets import RowSets
from elt.pipeline.sync import versions
from elt.pipeline.sync.numbered_rows import AS_NOW, NumberedRows, Spool
from elt.pipeline.sync.reader import Reader
from elt.pipeline.sync.source import Earlier, Logged
from elt.sources.database import Rows, Selection
from elt.sources.database.log import changes, rows, slots, tables
from elt.sources.database.postgres import Postgres
from elt.sources.database.written import Written
from elt.tables.names import DELETED, VALID_FROM, VERSION

log = logging.getLogger(__name__)


class Place(Struct, frozen=True):
    """Where a history has come to, and the table as it was then."""

    slot: list[str] = []  # see `Following.position`
    snapshot: str = ""  # the history has all transactions that this has
    oid: int = 0
    parts: list[str] = []
    files: str = ""
    shape: str = ""
    stored: dict[str, str] = {}  # each column's name in the raw table
    casts: dict[str, str] = {}  # by that name


class Versions:
    def __init__(
        self,
        server: Postgres,
        slot: slots.Slot,
        logged: Mapping[str, tables.Logged],
        found: changes.Changes,
    ) -> None:
        self.server, self.slot, self.logged, self.found = server, slot, logged, found
        self.places: dict[str, Place] = {}
        self.spool = Spool(found.folder)
        self.broken: dict[str, str] = {}  # why the log cannot give a table's versions

    def read(self, places: Mapping[str, dict[str, Any]], starts: Collection[str]) -> None:
        """Within the snapshot. A place from one of these `starts` has missed nothing."""
        ((self.at,),) = (row.values() for row in self.server.rows("select clock_timestamp()"))
        self.places = {name: msgspec.convert(place, Place) for name, place in places.items()}
        wanted = {}
        for name, place in self.places.items():
            now = self.logged[name]
            if not {*starts} & {*place.slot}:
                self.broken[name] = "the source's log was lost, or had moved on"
            elif place.oid != now.oid:
                self.broken[name] = "another table has taken its place"
            else:
                wanted[name] = rows.Wanted(now.oid, {*place.parts, *now.parts})
        try:
            self.spool.add(self._new(rows.read(self.server, self.slot, wanted, self.found.reached)))
        except Interrupted:
            raise
        except EltError as error:
            log.warning("The log cannot be read for the history. %s", error)
            self.broken |= dict.fromkeys(wanted, "the source's log could not be read")

    def of(
        self, reader: Reader, slot: list[str], sets: RowSets, earlier: Earlier, *, deletes: bool
    ) -> Logged | None:
        name, options = reader.log.name, reader.options
        now, before = self.logged[name], self.places[name]
        if "v" in now.generated or (now.generated and self.slot.plugin == slots.PGOUTPUT):
            return None  # the log lacks the values of such a column
        stored = {given: column for column, given in reader.spelled.items()}
        is_same = before.shape == now.shape and before.stored == stored
        casts = (
            before.casts
            if is_same
            else dict(
                zip(
                    reader.spelled,
                    self.server.casts(reader.source.origin, list(stored)),
                    strict=True,
                )
            )
        )
        place = Place(
            slot, self.found.snapshot, now.oid, now.parts, now.files, now.shape, stored, casts
        )
        found = Logged([], msgspec.to_builtins(place), self.at)
        is_rewritten = before.files != now.files
        pairs = [(kind, casts.get(column, kind)) for column, kind in before.casts.items()]
        # With no rewrite, a column can only grow, unless another has taken its name.
        is_retyped = any(
            old != new and (is_rewritten or old.partition("(")[0] != new.partition("(")[0])
            for old, new in pairs
        )
        if name in self.broken or is_retyped:
            found.doubt, found.is_broken = (
                self.broken.get(name, "a column's type was changed"),
                True,
            )
            return found
        read = {c: kind for c, kind in (before.casts | casts).items() if not options.is_unread(c)}
        needed = read.keys() & casts.keys() & before.casts.keys()
        table = NumberedRows(reader.key, before.stored | stored, read, needed, reader.spelled)
        table.follow(self.spool.of(name), earlier.compared_at, spill=sets.new_file())
        files = [self._converted(reader, now, read, some, sets) for some in table.parts()]
        found.files = versions.committed(sets, files, table.lacking, earlier.files, deletes=deletes)
        if is_rewritten or table.is_unclear:
            why = (
                "the table was emptied or rewritten"
                if is_rewritten
                else "the log had rows that could not be read"
            )
            found.doubt, found.is_broken = why, True
        elif not is_same:
            found.doubt = "a migration has changed its rows"
        return found

    def _new(self, written: Iterator[Written]) -> Iterator[Written]:
        """Without what the history has, and what this snapshot lacks."""
        is_visible = changes.visibility(self.found.snapshot)
        was_visible = {
            name: changes.visibility(each.snapshot)
            for name, each in self.places.items()
            if each.snapshot
        }
        return (
            each
            for each in written
            if is_visible(each.xid) and not was_visible[each.table](each.xid)
        )

    def _converted(
        self,
        reader: Reader,
        table: tables.Logged,
        casts: dict[str, str],
        some: list[list[Any]],
        sets: RowSets,
    ) -> Path:
        quote, places = self.server.quote, {column: n for n, column in enumerate(casts, 3)}
        cast = {column: f"(item ->> {places[column]})::{kind}" for column, kind in casts.items()}
        held = {c for c, n in places.items() if any(type(row[n]) is int for row in some)}
        same = " and ".join(
            f"held.{quote(column.name)} = ({cast[reader.options.stored_name(column.name)]})::{column.type}"
            for column in table.key
        )
        for column in held:
            cast[column] = (
                f"case when item -> {places[column]} = '{AS_NOW}' then held.{quote(reader.spelled[column])}::{casts[column]} else {cast[column]} end"
            )
        spelled = {column: reader.spelled.get(column, column) for column in casts}
        listed = ", ".join(f"{value} as {quote(spelled[column])}" for column, value in cast.items())
        text = base64.b64encode(msgspec.json.encode(some)).decode()
        query = (
            f"select {listed}, (item ->> 0)::int8 as {VERSION}, (item ->> 1)::timestamptz as {VALID_FROM}, (item ->> 2)::bool as {DELETED} "
            f"from jsonb_array_elements(convert_from(decode('{text}', 'base64'), 'UTF8')::jsonb) as written (item) "
            + (f"left join {table.name} as held on {same} " if held else "")
            + f"order by {VERSION}"
        )
        (source := Rows(self.server.conn_id, query)).server = self.server
        selection = Selection(
            source, [*spelled.values(), VERSION, VALID_FROM, DELETED], constants=reader.constants
        )
        selection.advance = lambda _: None
        (folder := sets.new_file().with_suffix("")).mkdir()
        return readers.data_to_parquet(selection, folder, reader.options).path
