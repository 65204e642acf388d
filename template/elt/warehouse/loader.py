"""The load, the same on every warehouse: stage the file, evolve the table, swap the partition.

The swap and the ledger's row are one transaction. Where DDL is transactional, so are all three
steps. Elsewhere a load that fails may leave a column added or widened, and never a row changed.

It first looks, and then writes. If anything in between may wait for the network, it lets go of the warehouse.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

from elt.errors import NotOurs, Option, Refused, Undone
from elt.lake import layout, state, storage, versions
from elt.lake.candidate import Candidate
from elt.readers.columns import FileColumns
from elt.ref import Loaded
from elt.tables import names, partitions, schema
from elt.warehouse import current, guards, merging, ownership, together
from elt.warehouse.contract import Warehouse
from elt.warehouse.ledger import Entry, Ledger, LedgerWriter, next_moment
from elt.warehouse.raw_table import RawTable
from elt.warehouse.revisions import Revisions
from elt.warehouse.sessions import Load, StartAgain, Writer


@dataclass
class _Seen:
    lake: str | None  # as the ledger names it
    near: dict[str, Entry]  # the partition's entry, and those that this load may replace
    texts: list[str]  # the file's columns that must be read again as text
    doubt: Refused | None  # about its columns
    key: list[str] = field(default_factory=list)  # if it is merged into its table
    way: merging.Way | None = None
    gone: list[str] | None = None  # columns that the source has dropped, if this is its newest file


def load(target: Warehouse, candidate: Candidate) -> Loaded:
    """Replace the candidate's partition, unless the warehouse holds that very file."""
    while True:
        with suppress(StartAgain):
            return _look_and_act(target, candidate)


def _look_and_act(target: Warehouse, candidate: Candidate) -> Loaded:
    revisions = Revisions(candidate)
    opened = partial(target.write, candidate.ref.table, candidate.ref.partition)
    with opened() as session:
        with session.transaction(roll_back=True):
            seen = _look(session, candidate, revisions)
        is_alone = seen.near.keys() <= {candidate.ref.partition}
        is_alone = seen.way in ("append", "compact") if seen.key else is_alone
        if is_alone and seen.lake != "" and not (seen.texts or storage.is_remote()):
            return _act(target, lambda: nullcontext(session), candidate, revisions, seen)
    return _act(target, opened, candidate, revisions, seen)


def _act(
    target: Warehouse,
    opened: Callable[[], AbstractContextManager[Writer]],
    candidate: Candidate,
    revisions: Revisions,
    seen: _Seen,
) -> Loaded:
    note = candidate.note
    lake = ownership.check(target, seen.lake)
    if seen.texts:
        candidate.read_as_text(seen.texts)
        raise StartAgain
    if candidate.was_undone:
        raise Undone

    ref, held = candidate.ref, seen.near.get(candidate.ref.partition)
    if seen.way == "replay" and merging.upgrade(target, ref.table, seen.key):
        raise StartAgain
    verdict = None if note.replaces_table or seen.key else revisions.judge(seen.near)
    own = partitions.of_shard(seen.near, partitions.shard_of(ref.partition))
    others = sorted(own.keys() - {ref.partition}) if note.replaces_table else []
    others = verdict.replaces if verdict else others
    if verdict and verdict.left_out:
        with versions.removing([ref]):
            if held:
                current.remove(ref.table, ref.partition)
        return Loaded(ref.table, ref.partition, 0, skipped=True, changes=[verdict.left_out])
    if held and not (others or note.is_repair or note.is_full) and _is_held(candidate, held):
        is_later = partitions.period_in(ref.partition) and note.read_at > held.read_at
        if is_later or held.checksum != ref.checksum:
            with opened() as session:
                LedgerWriter(session).record_read(ref, max(note.read_at, held.read_at))
        return Loaded(ref.table, ref.partition, ref.rows, skipped=True, changes=[])

    before = max((e.rows for n, e in seen.near.items() if n in (ref.partition, *others)), default=0)
    if not (note.force or note.is_repair):
        if seen.doubt:
            raise seen.doubt
        guards.check_rows_stay(ref, before, note)
        if held and note.ends_mid_line and ref.rows <= held.rows:
            guards.check_is_not_cut(candidate, held)
    if seen.way == "replay":
        together.replace_partitions(target, ref.table, [candidate])
        return Loaded(ref.table, ref.partition, ref.rows, skipped=False, changes=[])
    path, moment = candidate.file, datetime.now(UTC)
    if seen.way:
        path = merging.new_rows(candidate, seen.key, seen.way, seen.near)
        moment = next_moment(seen.near)
    file = FileColumns(path, target.dialect.column)
    load = Load(ref, file, moment, note.origin, before, lake, held.loaded_at if held else None)
    if seen.way and (note.has_new_keys or note.replaces_table or not own):
        load = replace(load, has_new_keys=not file.count(names.DELETED), is_first=not own)
    if held and held.checksum == note.extends:
        load = replace(load, grows_since=held.grows_since)
    leaving = [layout.place(ref.table, name) for name in others]
    if gone := seen.gone:  # before any of their nulls can be read
        state.change(ref.table, lambda known: known.note_gone(gone, ref.partition))
    with versions.removing(leaving), opened() as session:

        def check() -> None:
            if _checksums(_near(session, candidate, revisions)) != _checksums(seen.near):
                raise StartAgain

        plan = _replace(session, load, candidate, seen, others, check)
    candidate.changed_types = bool(plan.widen or plan.retype)
    candidate.absent_columns = {c: str(t) for c, t in plan.types.items() if c not in file.types}
    candidate.is_newest_file = seen.gone is not None
    changes = [f"it takes the place of {name}" for name in others if verdict]
    changes += [
        f"column {given!r} is named {column}"
        for column, given in file.given_names.items()
        if column in plan.add and column != names.fold(given)
    ]
    return Loaded(ref.table, ref.partition, ref.rows, False, plan.changes + changes)


def _look(session: Writer, candidate: Candidate, revisions: Revisions) -> _Seen:
    ref, note = candidate.ref, candidate.note
    seen = _Seen(Ledger(session).lake(), {}, [], None, merging.key_of(candidate))
    if not (table := RawTable.find(session, ref.table)):
        seen.way = "append" if seen.key else None
        return seen
    if not table.is_ours:
        raise NotOurs(
            f"raw.{ref.table} is in the warehouse already, and this project did not make it. Load into "
            "another table, or into schemas of your own, with ELT_SCHEMA_PREFIX."
        )
    seen.near = _near(session, candidate, revisions)
    merged_by = next((each.key for each in seen.near.values() if each.key), [])
    if merged_by and not (seen.key or note.replaces_table):
        if not (note.key is None and note.is_sync):
            raise Refused(
                f"raw.{ref.table} follows a source, so it takes no other file. Load into another table."
            )
        seen.key = merged_by
    seen.way = merging.way_of(candidate, seen.key, seen.near) if seen.key else None
    held = seen.near.get(ref.partition)
    if held and held.checksum == ref.checksum:
        return seen
    seen.texts = table.text_among(note.inferred)
    file = FileColumns(candidate.file, session.dialect.column)
    if not (note.is_sync or note.is_repair or seen.key):
        seen.gone = guards.dropped_columns(ref, table, file, note)
    if not (seen.texts or note.force):
        try:
            guards.check_is_no_error_message(ref.table, table, file)
            if last := ref.partition if held and held.rows else table.last_partition:
                guards.check_no_column_is_renamed(ref, table, file, last, note)
        except Refused as error:
            seen.doubt = error
    return seen


def _near(session: Writer, candidate: Candidate, revisions: Revisions) -> dict[str, Entry]:
    ledger, ref = Ledger(session), candidate.ref
    is_all = candidate.note.replaces_table or merging.key_of(candidate)
    return ledger.entries(ref.table) if is_all else ledger.near(ref, revisions.starts)


def _is_held(candidate: Candidate, held: Entry) -> bool:
    ref = candidate.ref
    return held.checksum == ref.checksum or (
        held.rows == ref.rows and candidate.compares(held.checksum, FileColumns.has_the_rows_of)
    )


def _checksums(entries: dict[str, Entry]) -> dict[str, str]:
    return {name: entry.checksum for name, entry in entries.items()}


def _replace(
    session: Writer,
    load: Load,
    candidate: Candidate,
    seen: _Seen,
    others: list[str],
    check: Callable[[], None],
) -> schema.Plan:
    ref, ledger = load.ref, LedgerWriter(session)
    key = list(map(session.dialect.column, seen.key))
    with session.transaction(roll_back=True):
        draft = replace(_plan(session, load, candidate), key=key)
    is_atomic = session.dialect.transactional_ddl
    with session.transaction() if is_atomic else nullcontext():
        staged = session.stage(load, draft)
        # Another load may have changed the table meanwhile.
        plan = replace(_plan(session, load, candidate), key=key)
        if not plan.create:
            check()
        elif seen.way and seen.near:
            raise StartAgain
        session.evolve(ref.table, plan)
        with nullcontext() if is_atomic else session.transaction():
            for partition in others:
                ledger.forget(ref.table, partition)
            gained = _put(session, (load, plan, staged), seen, others)
            ledger.record(load, candidate.note.read_at, is_new_table=plan.create)
            if seen.way:
                way = "replace" if plan.create else seen.way
                merging.record(session, ref.table, plan, seen.key, way, seen.near, gained)
    return plan


def _put(session: Writer, step: merging.Step, seen: _Seen, others: list[str]) -> int | None:
    load, plan, _ = step
    table, was_merged = load.ref.table, any(each.key for each in seen.near.values())
    if seen.way == "replace" or (was_merged and not seen.way):
        has_other_shards = seen.near.keys() - {*others, load.ref.partition}
        session.clear(table, partitions.shard_of(load.ref.partition) if has_other_shards else "")
    if seen.way:
        return merging.apply(session, table, plan, [step], seen.way)
    if was_merged:
        merging.end(session, table, plan)
    for partition in others:
        session.remove(table, partition)
    session.swap(*step)
    return None


def _plan(session: Writer, load: Load, candidate: Candidate) -> schema.Plan:
    session.lock_tables()
    name, note = load.ref.table, candidate.note
    table = RawTable.find(session, name)
    width = names.width((table.types if table else {}) | load.file.types)
    names.check_width(width, session.dialect.max_columns)
    for column, kind in load.file.types.items():
        if kind.scale > session.dialect.max_scale:
            raise Refused(
                f"Column {column!r} has {kind.scale} decimal places, and this warehouse takes "
                f"{session.dialect.max_scale}. Read it with the option ",
                Option("types", {column: "text"}),
                ".",
            )
    try:
        plan = schema.plan_load(name, table, load.file)
        if plan.create:  # models may name columns that no file in the lake has any more
            known = state.read(name)
            for column, spelled in sorted(
                (dict.fromkeys(known.emptied, "") | known.absent).items()
            ):
                kind = schema.parse_type(spelled) or schema.TEXT
                plan.types.setdefault(session.dialect.column(column), kind)
        return plan
    except Refused:
        held = Ledger(session).entries(name).keys()
        is_alone = note.is_full and held == {load.ref.partition}
        is_one_shard = {*map(partitions.shard_of, held)} <= {
            partitions.shard_of(load.ref.partition)
        }
        if not (table and ((note.replaces_table and is_one_shard) or is_alone)):
            raise
        return schema.plan_load(name, _Emptied(table.types), load.file)


@dataclass
class _Emptied:
    """A table none of whose rows outlasts the load, so that its columns can take any type."""

    types: dict[str, schema.Type]

    def has_values(self, column: str) -> bool:
        return False

    def largest(self, column: str) -> int | Decimal:
        return 0
