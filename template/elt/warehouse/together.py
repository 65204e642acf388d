"""Changes many partitions of a table, and its types, so that readers see all of that at once."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from elt.errors import EltError, Refused
from elt.lake import layout
from elt.lake.candidate import Candidate
from elt.readers.columns import FileColumns, common_types
from elt.ref import Ref
from elt.tables import names, schema
from elt.tables.schema import Plan, Type
from elt.warehouse import merging, ownership
from elt.warehouse.contract import Warehouse
from elt.warehouse.ledger import Entry, Ledger, LedgerWriter, next_moment
from elt.warehouse.raw_table import RawTable
from elt.warehouse.replay import Replay
from elt.warehouse.sessions import Load, Writer


def replace_partitions(
    target: Warehouse,
    table: str,
    files: Sequence[Candidate],
    gone: Collection[str] = (),
    types: Mapping[str, Type] = {},
    earlier: Mapping[str, Path] | None = {},
) -> None:
    """Loads the files in their order, with no guard. To change a type, they must be all the table's.

    `earlier` has the files that they replace, by checksum, if the lake no longer does. With None, no
    row of a merged table is trusted.
    """
    merging.upgrade(target, table)
    with target.read() as reader:
        held, ledger = RawTable.find(reader, table), Ledger(reader)
        filled_by, entries = ledger.lake(), ledger.entries(table) if held else {}
    change = _Change(table, ownership.check(target, filled_by), files, gone, types)
    left = (each.key or [] for name, each in entries.items() if name not in gone)
    change.key = merging.key_of(files[-1]) if files else next(left, [])
    with ExitStack() as opened:
        if change.key:
            replay = Replay(opened, table, entries, files, gone)
            has = held.types if held else {}
            _add_replay(change, replay, has, earlier, target.dialect.column)
        with target.write(table) as session:
            session.lock_tables()
            if change.key and held and Ledger(session).entries(table) != entries:
                raise EltError(f"Another run has changed raw.{table} meanwhile. Run this again.")
            _commit(session, change)


@dataclass
class _Change:
    table: str
    lake: str
    files: Sequence[Candidate]  # for the ledger
    gone: Collection[str]
    types: Mapping[str, Type]
    key: list[str] = field(default_factory=list)
    merged: list[tuple[str, Path]] = field(default_factory=list)  # each with its partition
    clears: bool = False  # the table, before those are merged


def _add_replay(
    change: _Change,
    replay: Replay,
    held: Mapping[str, Type],
    earlier: Mapping[str, Path] | None,
    named: Callable[[str], str],
) -> None:
    change.files, change.gone = replay.files, replay.gone
    types = {**held, **{named(column): kind for column, kind in change.types.items()}}
    if not fit(replay.files, types, named):
        types |= {named(c): kind for c, kind in types_for(change.table, replay.log).items()}
    change.types = types | {names.DELETED: schema.BOOLEAN}
    has_its_types = all(types[column] == kind for column, kind in held.items())
    has_its_key = all(each.key == change.key for each in replay.entries.values())
    found = None
    if held and has_its_types and has_its_key and earlier is not None:
        found = replay.differences(change.key, earlier)
    change.clears = found is None
    change.merged = replay.everything(change.key) if found is None else found


def _commit(session: Writer, change: _Change) -> None:
    table, dialect, ledger = change.table, session.dialect, LedgerWriter(session)
    held, entries = RawTable.find(session, table), ledger.entries(table)
    plan, now = _plan(session, table, held, change.types), next_moment(entries)
    plan.key = list(map(dialect.column, change.key))
    loads = []
    for number, each in enumerate(change.files):
        before = entries.get(each.ref.partition)
        file, at = FileColumns(each.file, dialect.column), now + timedelta(0, 0, number)
        loads.append(
            Load(each.ref, file, at, each.note.origin, before.rows if before else 0, change.lake)
        )
    merged = [
        Load(layout.place(table, name), FileColumns(path, dialect.column), now)
        for name, path in change.merged
    ]
    if change.clears and merged and not merged[0].file.count(names.DELETED):
        merged[0] = replace(merged[0], has_new_keys=True)
    steps = []
    for load in merged if change.key else loads:
        own = replace(plan, copy=_filled(load, plan))
        steps.append((load, own, session.stage(load, own)))

    replaced = {*change.gone, *(load.ref.partition for load in loads)}
    leaving = entries.keys() & replaced if held and not change.key else set()
    clears = bool(held) and change.clears
    if plan.retype and not dialect.transactional_ddl:
        aside = f"_elt_retyped_{names.digest(table, 16)}"
        _fill(session, aside, plan, steps)
        ledger.mark_unloaded(table)
        session.evolve(table, replace(plan, rows_from=aside))
        session.drop(aside)
        leaving, steps, clears = set(), [], False
    elif not dialect.transactional_ddl:
        session.evolve(table, plan)
    with session.transaction():
        # These go first, so that no row needs converting.
        if clears:
            session.clear(table)
        for partition in sorted(leaving):
            session.remove(table, partition)
        if dialect.transactional_ddl:
            session.evolve(table, plan)
        if not change.key and any(each.key for each in entries.values()):
            merging.end(session, table, plan)
        _put(session, table, plan, steps)
        for partition in change.gone if held else [None]:  # type: ignore[list-item]
            ledger.forget(table, partition)
        for load, each in zip(loads, change.files, strict=True):
            ledger.record(load, each.note.read_at, is_new_table=False)
        if change.key:
            merging.record(session, table, plan, change.key, "replay", entries, None)


def _put(session: Writer, table: str, plan: Plan, steps: list[merging.Step]) -> None:
    if plan.key:
        merging.apply(session, table, plan, steps, "replay")
    for step in () if plan.key else steps:
        session.swap(*step)


def fit(
    files: Sequence[Candidate], types: Mapping[str, Type], named: Callable[[str], str] = str
) -> bool:
    """Whether a table takes them as it is."""
    return all(
        column in types and (kind == types[column] or not file.has_values(column))
        for file in (FileColumns(each.file, named) for each in files)
        for column, kind in file.types.items()
    )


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


def _fill(session: Writer, table: str, plan: Plan, steps: list[merging.Step]) -> None:
    with session.transaction() if session.dialect.transactional_ddl else nullcontext():
        if session.describe(table):  # a killed command has left it
            session.drop(table)
        session.evolve(table, Plan(plan.types, create=True, key=plan.key))
        moved = [
            (replace(load, ref=replace(load.ref, table=table)), own, staged)
            for load, own, staged in steps
        ]
        _put(session, table, plan, moved)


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
    return common_types(table, [FileColumns(each.file) for each in files])
