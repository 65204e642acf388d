"""Changes many partitions of a table, and its types, so that readers see all of that at once."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

from elt.errors import Refused
from elt.lake.candidate import Candidate
from elt.readers.columns import FileColumns
from elt.ref import Ref
from elt.tables import names, schema
from elt.tables.schema import Plan, Type
from elt.warehouse import ownership
from elt.warehouse.contract import Load, Warehouse, Writer
from elt.warehouse.ledger import Entry, Ledger, LedgerWriter
from elt.warehouse.raw_table import RawTable


def replace_partitions(
    target: Warehouse,
    table: str,
    files: Sequence[Candidate],
    gone: Collection[str] = (),
    types: Mapping[str, Type] = {},
) -> None:
    """Loads the files in their order, with no guard. To change a type, they must be all the table's."""
    with target.read() as reader:
        filled_by = Ledger(reader).lake()
    lake = ownership.check(target, filled_by)
    with target.write(table) as session:
        is_atomic, ledger = session.dialect.transactional_ddl, LedgerWriter(session)
        session.lock_tables()
        held, entries = RawTable.find(session, table), ledger.entries(table)
        plan, now = _plan(session, table, held, types), datetime.now(UTC)
        loads = []
        for number, each in enumerate(files):
            before = entries.get(each.ref.partition)
            file, at = FileColumns(each.file, session.dialect.column), now + timedelta(0, 0, number)
            loads.append(
                Load(each.ref, file, at, each.note.origin, before.rows if before else 0, lake)
            )
        plans = [replace(plan, copy=_filled(load, plan)) for load in loads]
        staged = [session.stage(load, own) for load, own in zip(loads, plans, strict=True)]
        steps = list(zip(loads, plans, staged, strict=True))

        leaving = (
            entries.keys() & {*gone, *(load.ref.partition for load in loads)} if held else set()
        )
        if plan.retype and not is_atomic:
            aside = f"_elt_retyped_{names.digest(table, 16)}"
            _fill(session, aside, plan, steps)
            ledger.mark_unloaded(table)
            session.evolve(table, replace(plan, rows_from=aside))
            session.drop(aside)
            leaving, steps = set(), []
        elif not is_atomic:
            session.evolve(table, plan)
        with session.transaction():
            for partition in sorted(leaving):  # first, so that no row needs converting
                session.remove(table, partition)
            if is_atomic:
                session.evolve(table, plan)
            for step in steps:
                session.swap(*step)
            for partition in gone if held else [None]:  # type: ignore[list-item]
                ledger.forget(table, partition)
            for load, each in zip(loads, files, strict=True):
                ledger.record(load, each.note.read_at, is_new_table=False)


def as_loaded(files: list[Candidate], entries: Mapping[str, Entry]) -> list[Candidate]:
    """In the order of their last loads, since staging may take a key's row from the last."""
    known = {name: entry.loaded_at for name, entry in entries.items()}
    return sorted(files, key=lambda each: known.get(each.ref.partition, each.note.read_at))


def load_aside(target: Warehouse, ref: Ref, path: Path) -> None:
    """Into a table of `raw` that the ledger does not know."""
    with target.write() as session:
        session.lock_tables()
        load = Load(ref, FileColumns(path, session.dialect.column), datetime.now(UTC))
        plan = schema.plan_load(ref.table, None, load.file)
        _fill(session, ref.table, plan, [(load, plan, session.stage(load, plan))])


def _fill(session: Writer, table: str, plan: Plan, steps: list[tuple[Load, Plan, str]]) -> None:
    with session.transaction() if session.dialect.transactional_ddl else nullcontext():
        if session.describe(table):  # a killed command has left it
            session.drop(table)
        session.evolve(table, Plan(plan.types, create=True))
        for load, own, staged in steps:
            session.swap(replace(load, ref=replace(load.ref, table=table)), own, staged)


def _plan(session: Writer, table: str, held: RawTable | None, types: Mapping[str, Type]) -> Plan:
    wanted = {session.dialect.column(column): kind for column, kind in types.items()}
    if any(kind.scale > session.dialect.max_scale for kind in wanted.values()):
        raise Refused(
            f"This warehouse takes {session.dialect.max_scale} decimal places. Choose fewer."
        )
    if not held:
        return Plan(wanted, create=True)
    added = [column for column in wanted if column not in held.types]
    changed = [c for c, kind in wanted.items() if held.types.get(c, kind) != kind]
    return Plan(held.types | wanted, add=added, retype=changed)


def _filled(load: Load, plan: Plan) -> list[str]:
    file = load.file
    return [c for c, kind in file.types.items() if kind == plan.types[c] or file.has_values(c)]


def types_for(table: str, files: list[Candidate]) -> dict[str, Type]:
    """Of the table that these would make."""
    so_far = _Files()
    for file in (FileColumns(each.file) for each in files):
        so_far.types = schema.plan_load(table, so_far, file).types
        so_far.files.append(file)
    return so_far.types


@dataclass
class _Files:
    types: dict[str, Type] = field(default_factory=dict)
    files: list[FileColumns] = field(default_factory=list)

    def has_values(self, column: str) -> bool:
        return any(column in file.types and file.has_values(column) for file in self.files)

    def largest(self, column: str) -> int | Decimal:
        filled = (file for file in self.files if column in file.types and file.has_values(column))
        return max((file.largest(column) for file in filled), default=0)
