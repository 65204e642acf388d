"""`raw._loaded_files`: a row for each loaded partition, written in the load's transaction."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime

from elt.errors import Refused
from elt.migrations.ledger import FORMAT
from elt.ref import Ref
from elt.tables import names
from elt.warehouse.contract import Load, Reader, Writer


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


class Ledger:
    """Of any format, or none at all."""

    def __init__(self, session: Reader) -> None:
        self.session, self.dialect = session, session.dialect
        self.name = self.dialect.raw(names.LEDGER)

    def select(self, where: str = "") -> list[Entry]:
        own = f"{self.dialect.partition_column} checksum row_count source rows_before {self.dialect.loaded_at_column}"
        columns = f"table_name {own} read_at grows_since format_version".split()
        if not (present := self.session.ledger_columns):
            return []
        listed = ", ".join(c if c in present else "null" for c in columns)
        found = []
        for *row, loaded_at, read_at, since, version in self.session.execute(
            f"select {listed} from {self.name} {where}"
        ):
            if (version or 1) > FORMAT:
                raise Refused(
                    f"A newer version of this project has loaded raw.{row[0]}. Update this copy of it."
                )
            found.append(
                Entry(
                    *row,
                    *(
                        t.astimezone(UTC)
                        for t in (loaded_at, read_at or loaded_at, since or loaded_at)
                    ),
                )
            )
        return found

    def entries(self, table: str, condition: str = "true") -> dict[str, Entry]:
        """By partition."""
        return {e.partition: e for e in self.select(f"{self._where(table)} and ({condition})")}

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
        if not (present := self.session.ledger_columns):
            return None
        column = "coalesce(lake, '')" if "lake" in present else "left(path, 0)"
        ((name,),) = self.session.execute(f"select max({column}) from {self.name}")
        return None if name is None else str(name)

    def paths(self) -> set[str]:
        return {path for (path,) in self.session.execute(f"select path from {self.name}")}

    def last_filled(self, table: str) -> str | None:
        """The partition with rows that was loaded last."""
        order = f"order by {self.dialect.loaded_at_column} desc limit 1"
        found = self.select(f"{self._where(table)} and row_count > 0 {order}")
        return found[0].partition if found else None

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

    def mark_unloaded(self, table: str) -> None:
        """No file has this checksum, so each is loaded again."""
        self.session.execute(f"update {self.name} set checksum = '' {self._where(table)}")

    def forget(self, table: str, partition: str | None = None) -> None:
        self.session.execute(f"delete from {self.name} {self._where(table, partition)}")
