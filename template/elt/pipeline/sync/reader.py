"""Reads rows of a source for a table that is kept equal to it."""

import hmac
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from elt import notices, readers, warehouse
from elt.errors import BadKey, Option, Refused
from elt.lake import state
from elt.pipeline.sync.changelog import Changelog
from elt.pipeline.sync.plans import Place
from elt.readers import private
from elt.sources.database import Rows, Selection, Table
from elt.sources.database.digests import Digests
from elt.tables import names
from elt.tables.names import DELETED, SHARD

PART_ROWS = 1_000_000


class Source:
    """A table or a query, under the names that its raw table has."""

    def __init__(
        self, source: Rows, place: Place, key: list[str], options: readers.Options
    ) -> None:
        """In a shard, the raw table's `key` starts with `_shard`, which the source lacks."""
        self.source, self.server, self.place = source, source.server, place
        self.key, self.options = key[bool(place.shard) :], options
        has = source.names()
        stored = names.column_names(self.options.with_old_names(has))
        self.spelled = dict(zip(stored, has, strict=True))
        self.need(*self.key)
        if place.shard and SHARD in self.spelled:
            raise Refused(
                f"{source} has a column {SHARD}, which we need to name the shard. Rename it with ",
                Option("renamed"),
                ".",
            )
        primary = source.described.key if isinstance(source, Table) else []
        self.has_unique_key = bool(primary) and {*primary} <= {self.spelled[c] for c in self.key}

    def need(self, *columns: str) -> None:
        if absent := [name for name in columns if name not in self.spelled]:
            raise BadKey(
                f"The source of raw.{self.place} has no column {absent[0]!r}. Correct the key or the "
                f"cursor in the DAG. It has: {', '.join(self.spelled)}."
            )

    @cached_property
    def salt(self) -> str:
        """Without it, a row digest would tell what a hashed value was, to anyone who can guess it."""
        is_secret = self.options.hashed or any("." in each for each in self.options.private)
        return hmac.digest(private.key(), b"marks", "sha256").hex() if is_secret else ""

    @cached_property
    def maybe_digests(self) -> Digests | None:
        options, key = self.options, self.key
        read = {name: each for name, each in self.spelled.items() if not options.is_dropped(name)}
        is_plain = not options.private.intersection(key)
        return self.server.digests(self.source.origin, read, key, self.salt, is_plain=is_plain)

    @property
    def digests(self) -> Digests:
        assert self.maybe_digests
        return self.maybe_digests

    @property
    def formula(self) -> str:
        """While this stays, a key has one key digest."""
        return names.digest(self.digests.key_digest if self.key else "no key", 16)

    def buckets(self, width: int) -> pa.Table:
        bucket, total = self.server.divided(self.digests.key_digest, width), self.server.total
        sql = self.server.select(
            self.source.origin,
            *(
                sa.literal_column(each)
                for each in (bucket, "count(*)", total(self.digests.row_digest))
            ),
        )
        return self._table(f"{sql} group by 1", "bucket", "rows", "row_digests")

    def listed(self, where: Sequence[Any]) -> Iterator[pa.RecordBatch]:
        columns: Any = map(sa.literal_column, (self.digests.key_digest, self.digests.row_digest))
        sql = self.server.select(self.source.origin, *columns, where=_conditions(where))
        return self.server.integers(sql, 2)

    def all_of(self, where: Sequence[Any]) -> Selection:
        return self.selection(self.source, where, empty=[DELETED] * bool(self.key))

    def selection(self, rows: Rows, where: Sequence[Any], **more: Any) -> Selection:
        digests = self.maybe_digests
        summed = (
            dict(zip(names.DIGESTS, (digests.key_digest, digests.row_digest), strict=True))
            if digests
            else {}
        )
        computed = more.pop("computed", {}) | summed
        columns = list(self.spelled.values())
        return Selection(
            rows, columns, _conditions(where), computed=computed, constants=self.constants, **more
        )

    @property
    def constants(self) -> dict[str, str]:
        return {SHARD: self.place.shard} if self.place.shard else {}

    def _table(self, sql: str, *columns: str) -> pa.Table:
        batches = [b.rename_columns(list(columns)) for b in self.server.integers(sql, len(columns))]
        return pa.Table.from_batches(batches, pa.schema(dict.fromkeys(columns, pa.int64())))


class Reader(Source):
    def __init__(self, source: Rows, log: Changelog) -> None:
        super().__init__(source, Place(log.table, log.shard), log.key, log.options)
        self.log = log

    def files(self, where: Sequence[Any], *, in_parts: bool = False) -> Iterator[Path]:
        """At least one, though it may be empty."""
        rows, total = self.all_of(where), lambda: None if where else self.source.estimated_rows()
        with notices.progress(f"raw.{self.place}", total) as rows.advance:
            for part in rows.in_parts(PART_ROWS, self.options) if in_parts else [rows]:
                yield self.log.convert(part, is_unique=self.has_unique_key)

    def check_columns(
        self, before: list[str], options: readers.Options, *, are_other_columns: bool
    ) -> None:
        """Rows that are read from now on would lack a column that the others have."""
        log = self.log
        gone = [n for n in before if n not in self.spelled and not options.is_dropped(n)]
        unreadable = set(map(options.stored_name, self.source.unreadable()))
        if hidden := sorted(unreadable.intersection(gone)):
            raise Refused(
                f"{self.source.conn_id} may no longer read {', '.join(hidden)}, which raw.{log.table} holds. "
                "Grant it again, or give the option ", Option("drop_columns", hidden), ".",
            )  # fmt: skip
        if (
            gone
            and not are_other_columns
            and (gained := [name for name in self.spelled if name not in before])
        ):
            with warehouse.opened(log.table) as held:
                stored = {name: held.dialect.column(name) for name in gone} if held else {}
                lost = [
                    n for n, c in stored.items() if held and c in held.types and held.has_values(c)
                ]
            # One that comes back under `renamed` is no other column.
            log.check_no_rename(lost, [n for n in gained if n not in options.old_names.values()])
        log.source_columns = set(self.spelled)
        if gone:  # before any of its nulls can be loaded
            state.change(log.table, lambda known: known.note_gone(gone, log.shard))
        log.changes += [f"column {name} is gone from the source, so it is null" for name in gone]


def _conditions(where: Sequence[Any]) -> list[Any]:
    return [sa.literal_column(f"({each})") if isinstance(each, str) else each for each in where]
