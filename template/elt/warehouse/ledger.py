"""`raw._loaded_files`: a row for each loaded partition, written in the load's transaction.

Each row states the format that it was written in. Rows of format 1 have null there, and in the later columns.
A new format adds columns, which `prepare` adds to an older ledger.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime

from elt.errors import Refused
from elt.ref import Ref
from elt.tables import names, schema
from elt.warehouse.contract import Load, Session

FORMAT = 3


@dataclass(frozen=True)
class Entry:
    checksum: str
    rows: int
    read_at: datetime  # when the source was last read
    source: str | None
    loaded_at: datetime


@dataclass(frozen=True)
class LedgerRow:
    table: str
    partition: str
    rows: int
    loaded_at: datetime
    source: str | None
    rows_before: int | None


class Ledger:
    def __init__(self, session: Session) -> None:
        self.session, self.dialect = session, session.dialect
        self.name = self.dialect.raw(names.LEDGER)

    def prepare(self) -> bool:
        """Make the ledger, or bring it to the present format. Returns whether it had to."""
        dialect = self.dialect
        columns = {
            "table_name": schema.TEXT,
            dialect.partition_column: schema.TEXT,
            "path": schema.TEXT,
            "checksum": schema.TEXT,
            "row_count": schema.INTEGER,
            dialect.loaded_at_column: schema.TIMESTAMPTZ,
            "read_at": schema.TIMESTAMPTZ,
            "format_version": schema.INTEGER,
            "source": schema.TEXT,
            "rows_before": schema.INTEGER,
            "lake": schema.TEXT,
        }
        present = dict(self.session.describe(names.LEDGER))
        missing = [
            f"{n} {dialect.sql_type(kind)}" for n, kind in columns.items() if n not in present
        ]
        if not present:
            self.session.execute(f"create table if not exists {self.name} ({', '.join(missing)})")
        for column in missing if present else ():
            self.session.execute(f"alter table {self.name} add column {column}")
        return bool(missing)

    def entries(self, table: str, condition: str = "true") -> dict[str, Entry]:
        """By partition."""
        loaded_at = self.dialect.loaded_at_column
        rows = self.session.execute(
            f"select {self.dialect.partition_column}, checksum, row_count, source, coalesce(read_at, "
            f"{loaded_at}), {loaded_at}, format_version from {self.name} {self._where(table, None)} "
            f"and ({condition})"
        )
        if any((version or 1) > FORMAT for *_, version in rows):
            raise Refused(
                f"A newer version of this project has loaded raw.{table}. Update this copy of it."
            )
        return {
            name: Entry(checksum, count, read_at.astimezone(UTC), source, loaded.astimezone(UTC))
            for name, checksum, count, source, read_at, loaded, _ in rows
        }

    def near(self, ref: Ref, starts: Collection[str]) -> dict[str, Entry]:
        """The partition's own entry. With `starts`, also those that start so, or have its checksum."""
        literal, column = self.dialect.literal, self.dialect.partition_column
        conditions = [f"{column} = {literal(ref.partition)}"]
        conditions += [
            f"lower(left({column}, {len(s)})) = lower({literal(s)})" for s in sorted(starts)
        ]
        if starts:
            conditions.append(f"checksum = {literal(ref.checksum)}")
        return self.entries(ref.table, " or ".join(conditions))

    def lake(self) -> str | None:
        """The name of the lake that filled this warehouse. Empty if no row says, and None with no rows."""
        ((name,),) = self.session.execute(f"select max(coalesce(lake, '')) from {self.name}")
        return None if name is None else str(name)

    def set_lake(self, name: str) -> None:
        self.session.execute(
            f"update {self.name} set lake = {self.dialect.literal(name)} where true"
        )

    def last_filled(self, table: str) -> str | None:
        """The partition with rows that was loaded last."""
        rows = self.session.execute(
            f"select {self.dialect.partition_column} from {self.name} {self._where(table, None)} "
            f"and row_count > 0 order by {self.dialect.loaded_at_column} desc limit 1"
        )
        return rows[0][0] if rows else None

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

    def mark_unloaded(self, table: str) -> None:
        """No file has this checksum, so each is loaded again."""
        self.session.execute(f"update {self.name} set checksum = '' {self._where(table, None)}")

    def forget(self, table: str, partition: str | None = None) -> None:
        self.session.execute(f"delete from {self.name} {self._where(table, partition)}")

    def _where(self, table: str, partition: str | None) -> str:
        literal, column = self.dialect.literal, self.dialect.partition_column
        also = "" if partition is None else f" and {column} = {literal(partition)}"
        return f"where table_name = {literal(table)}{also}"
