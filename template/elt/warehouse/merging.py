"""A synced table with a key holds each key's current row. Its files in the lake are the log of changes.

A load of the log's next file merges that into the table. Any other change of the log is for `replay.py`.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from elt.lake import layout, versions
from elt.migrations import synced_tables
from elt.tables import partitions, schema
from elt.tables.names import DELETED
from elt.tables.schema import Plan
from elt.warehouse import validity
from elt.warehouse.contract import Warehouse
from elt.warehouse.ledger import Entry, Ledger, LedgerWriter, next_moment
from elt.warehouse.raw_table import RawTable
from elt.warehouse.sessions import Load, Writer

if TYPE_CHECKING:
    from elt.lake.candidate import Candidate

Way = Literal["append", "compact", "replace", "replay"]
Entries = Mapping[str, Entry]  # by partition
Step = tuple[Load, Plan, str]  # the last is what `Writer.stage` has returned


def key_of(file: "Candidate") -> list[str]:
    """Empty if the table keeps all of the file's rows."""
    given = file.note.key
    return synced_tables.key_of_file(file.ref) if given is None else given


def way_of(file: "Candidate", key: list[str], entries: Entries) -> Way:
    note, partition = file.note, file.ref.partition
    held = entries.get(partition)
    if note.replaces_table:
        return "replace"
    if any(each.key != key for each in entries.values()):
        return "replay"
    entries = partitions.of_shard(entries, partitions.shard_of(partition))
    if held and note.compacts == f"{held.checksum} {entries[max(entries)].checksum}":
        return "compact"
    # A file that is restored no longer says that it took the place of all others.
    if (
        entries
        and not note.is_sync
        and not versions.read(layout.place(file.ref.table, min(entries))).newest
    ):
        return "replay"
    is_last = partition >= max(entries, default="")
    return "append" if is_last and (not held or held.checksum == note.extends != "") else "replay"


def new_rows(file: "Candidate", key: list[str], way: Way, entries: Entries) -> Path:
    """Those that the table does not have yet. No two share a key."""
    import pyarrow.parquet as pq

    from elt.readers.columns import open_parquet

    if way == "compact" or (file.note.appended and file.ref.partition in entries):
        rows, count = open_parquet(file.file), 0 if way == "compact" else file.note.appended
        last = rows.read()[-count:] if count else rows.schema_arrow.empty_table()
        pq.write_table(last, target := file.file.with_name("appended.parquet"))
        return target
    return file.file if file.note.key else synced_tables.last_of_each_key(file.file, key)


def apply(session: Writer, table: str, plan: Plan, steps: Sequence[Step], way: Way) -> int | None:
    """In the ledger's transaction. Returns how many rows the table has gained, if that is known."""
    session.prepare_merge(table, plan, [load for load, _, _ in steps])
    gained: list[int | None] = []
    for load, own, staged in steps:
        if way == "append" and load.file.count(DELETED) and _can_spell_key(session, plan):
            _keep_deleted_keys(session, load, own, staged)
        gained.append(session.merge(load, own, staged) if load.file.rows else 0)
    session.index_key(table, plan)
    if plan.key == validity.KEY:
        validity.end_versions(session, table, [load for load, _, _ in steps], way == "append")
    return None if None in gained else sum(filter(None, gained))


def record(
    session: Writer,
    table: str,
    plan: Plan,
    key: list[str],
    way: Way,
    entries: Entries,
    gained: int | None,
) -> None:
    """After the ledger has the loads. `entries` are from before them."""
    before = {each.table_rows for each in entries.values()} or {0}
    rows = None
    if way in ("append", "compact") and gained is not None and None not in before:
        rows = max(filter(None, before), default=0) + gained
    starts_again = (
        None if way == "append" and _can_spell_key(session, plan) else next_moment(entries)
    )
    LedgerWriter(session).record_merged(table, key, rows, starts_again)


def end(session: Writer, table: str, plan: Plan) -> None:
    """Before rows with no key take the place of all others."""
    session.prepare_merge(table, plan, [])
    LedgerWriter(session).forget_deleted_keys(table)


def upgrade(target: Warehouse, table: str, key: list[str] | None = None) -> bool:
    """Makes a plain table of the log that version 0.3 has left. Returns whether there was one."""

    def old_key(held: RawTable | None, entries: Entries) -> list[str]:
        if not held or not entries or any(each.key for each in entries.values()):
            return []
        last = entries[max(entries)]
        return synced_tables.key_of_log(table, last.partition, last.checksum, held.types, key)

    with target.read() as reader:
        if not old_key(RawTable.find(reader, table), Ledger(reader).entries(table)):
            return False
    with target.write(table) as session:
        session.lock_tables()
        held, entries = RawTable.find(session, table), Ledger(session).entries(table)
        if held and (found := old_key(held, entries)):
            plan = schema.Plan(held.types, key=list(map(session.dialect.column, found)))
            with session.transaction():
                session.merge_log(table, plan)
                record(session, table, plan, found, "replay", entries, None)
    return True


def _can_spell_key(session: Writer, plan: Plan) -> bool:
    return not any(plan.types[column] in session.dialect.not_cast_to_text for column in plan.key)


def _keep_deleted_keys(session: Writer, load: Load, plan: Plan, staged: str) -> None:
    """For `changed_keys`, which spells out the values of each of the key's columns."""
    dialect, rows = session.dialect, session.staged_rows(load, plan, staged, [*plan.key, DELETED])
    table, moment = dialect.literal(load.ref.table), session.moment(load.loaded_at)
    values = " union all ".join(
        f"select distinct {table}, {moment}, {dialect.literal(column)}, "
        f"{dialect.as_text(dialect.quote(column), plan.types[column])} "
        f"from ({rows}) as _elt_new where {dialect.quote(DELETED)} is not null"
        for column in plan.key
    )
    session.execute(f"insert into {LedgerWriter(session).deleted_keys} {values}")
