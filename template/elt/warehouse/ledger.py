"""`raw._loaded_files`: a row for each loaded partition, written in the load's transaction."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from elt.errors import Refused
from elt.migrations.ledger import FORMAT
from elt.ref import Ref
from elt.tables import names
from elt.tables.partitions import is_numbered
from elt.warehouse.sessions import Load, Reader, Writer


@dataclass(frozen=True)
class Entry:
    table: str
    partition: str
    checksum: str
    rows: int
    source: str | None
    rows_before: int | None
    loaded_at: datetime
    read_at: datetime  # when the source was last read
    grows_since: datetime  # its first load, of those after which it has lost no key
    key: list[str] | None = None  # if its table is merged into
    table_rows: int | None = None  # of such a table, as it is now


def rows_of(entries: Collection[Entry]) -> int:
    """Of a table. One that is merged into has fewer than its files."""
    merged = [each.table_rows for each in entries if each.table_rows is not None]
    return merged[0] if merged else sum(each.rows for each in entries)


def next_moment(entries: Mapping[str, Entry]) -> datetime:
    """Later than all loads, also on a machine whose clock is behind: `changed_keys` goes by it."""
    after = (
        max(each.loaded_at, each.grows_since) + timedelta(microseconds=1)
        for each in entries.values()
    )
    return max([datetime.now(UTC), *after])


class Ledger:
    """Of any format, or none at all."""

    def __init__(self, session: Reader) -> None:
        self.session, self.dialect = session, session.dialect
        self.name = self.dialect.raw(names.LEDGER)
        self.deleted_keys = self.dialect.raw(names.DELETED_KEYS)

    def select(self, where: str = "") -> list[Entry]:
        own = f"{self.dialect.partition_column} checksum row_count source rows_before {self.dialect.loaded_at_column}"
        columns = (
            f"table_name {own} read_at grows_since format_version key_columns table_rows".split()
        )
        if not (present := self.session.ledger_columns):
            return []
        listed = ", ".join(c if c in present else "null" for c in columns)
        found = []
        for *row, loaded_at, read_at, since, version, key, table_rows in self.session.execute(
            f"select {listed} from {self.name} {where}"
        ):
            if (version or 1) > FORMAT:
                raise Refused(
                    f"A newer version of this project has loaded raw.{row[0]}. Update this copy of it."
                )
            times = (
                t.astimezone(UTC) for t in (loaded_at, read_at or loaded_at, since or loaded_at)
            )
            found.append(Entry(*[*row, *times, key and json.loads(key), table_rows]))
        return found

    def entries(self, table: str, condition: str = "true") -> dict[str, Entry]:
        """By partition."""
        return {e.partition: e for e in self.select(f"{self._where(table)} and ({condition})")}

    def near(self, ref: Ref, starts: Collection[str]) -> dict[str, Entry]:
        """The partition's own entry. With `starts`, also those that start so, or have its checksum.

        Of a table that is merged into, it gives all.
        """
        literal, column = self.dialect.literal, self.dialect.partition_column
        conditions = [f"{column} = {literal(ref.partition)}"]
        conditions += [
            f"lower(left({column}, {len(s)})) = lower({literal(s)})" for s in sorted(starts)
        ]
        if "key_columns" in self.session.ledger_columns:
            conditions.append("key_columns is not null")
        if starts:
            conditions.append(f"checksum = {literal(ref.checksum)}")
        return self.entries(ref.table, " or ".join(conditions))

    def lake(self) -> str | None:
        """The name of the lake that filled this warehouse. Empty if no row says, and None with no rows."""
        if not (present := self.session.ledger_columns):
            return None
        column = "coalesce(lake, '')" if "lake" in present else "left(path, 0)"
        ((name,),) = self.session.execute(f"select max({column}) from {self.name}")
        return None if name is None else str(name)

    def tables_with_logs(self) -> list[str]:
        """Those that a sync of version 0.3 or before may have filled."""
        if not (present := self.session.ledger_columns):
            return []
        older = "coalesce(format_version, 1) < 4" if "format_version" in present else "true"
        last = f"max({self.dialect.partition_column})"
        rows = self.session.execute(
            f"select table_name, {last} from {self.name} where {older} group by 1"
        )
        return [table for table, partition in rows if is_numbered(partition)]

    def paths(self) -> set[str]:
        return {path for (path,) in self.session.execute(f"select path from {self.name}")}

    def last_filled(self, table: str, *, by_name: bool = False) -> Entry | None:
        """The partition with rows that was loaded last. A merged table has no such part to go to."""
        column = self.dialect.partition_column if by_name else self.dialect.loaded_at_column
        found = self.select(
            f"{self._where(table)} and row_count > 0 order by {column} desc limit 1"
        )
        return found[0] if found and not found[0].key else None

    def _where(self, table: str, partition: str | None = None) -> str:
        literal, column = self.dialect.literal, self.dialect.partition_column
        also = "" if partition is None else f" and {column} = {literal(partition)}"
        return f"where table_name = {literal(table)}{also}"


class LedgerWriter(Ledger):
    session: Writer

    def __init__(self, session: Writer) -> None:
        super().__init__(session)

    def set_lake(self, name: str) -> None:
        self.session.execute(
            f"update {self.name} set lake = {self.dialect.literal(name)} where true"
        )

    def record(self, load: Load, read_at: datetime, *, is_new_table: bool) -> None:
        ref, literal = load.ref, self.dialect.literal
        # A table that someone dropped took all of its partitions with it.
        self.forget(ref.table, None if is_new_table else ref.partition)
        row = {
            "table_name": literal(ref.table),
            self.dialect.partition_column: literal(ref.partition),
            "path": literal(ref.path),
            "checksum": literal(ref.checksum),
            "row_count": literal(ref.rows),
            self.dialect.loaded_at_column: self.session.moment(load.loaded_at),
            "read_at": self.session.moment(read_at),
            "format_version": literal(FORMAT),
        }
        if load.grows_since:
            row["grows_since"] = self.session.moment(load.grows_since)
        known = {"source": load.origin, "rows_before": load.rows_before, "lake": load.lake}
        row |= {column: literal(value) for column, value in known.items() if value}
        self.session.execute(
            f"insert into {self.name} ({', '.join(row)}) values ({', '.join(row.values())})"
        )

    def record_read(self, ref: Ref, read_at: datetime) -> None:
        """The source was read again, and its rows had not changed."""
        self.session.execute(
            f"update {self.name} set read_at = {self.session.moment(read_at)}, "
            f"checksum = {self.dialect.literal(ref.checksum)}, format_version = {FORMAT} "
            f"{self._where(ref.table, ref.partition)}"
        )

    def record_merged(
        self, table: str, key: list[str], rows: int | None, starts_again: datetime | None
    ) -> None:
        """With `starts_again`, the rows' times and the deleted keys no longer tell what has changed."""
        counted = f"(select count(*) from {self.dialect.rows_of(table)})" if rows is None else rows
        values = {
            "key_columns": self.dialect.literal(json.dumps(key)),
            "table_rows": counted,
            "format_version": FORMAT,
        }
        if starts_again:
            values["grows_since"] = self.session.moment(starts_again)
            self.forget_deleted_keys(table)
        listed = ", ".join(f"{column} = {value}" for column, value in values.items())
        self.session.execute(f"update {self.name} set {listed} {self._where(table)}")

    def forget_deleted_keys(self, table: str) -> None:
        self.session.execute(f"delete from {self.deleted_keys} {self._where(table)}")

    def mark_unloaded(self, table: str) -> None:
        """No file has this checksum, so each is loaded again."""
        self.session.execute(f"update {self.name} set checksum = '' {self._where(table)}")

    def forget(self, table: str, partition: str | None = None) -> None:
        self.session.execute(f"delete from {self.name} {self._where(table, partition)}")
