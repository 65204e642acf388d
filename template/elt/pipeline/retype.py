"""Gives columns of a raw table another type, from what the lake holds.

Every file is converted once to see that it can be. Then the warehouse's columns are emptied and given
their types, and each partition is loaded again. Meanwhile the table's state keeps other loads out.
"""

import shlex
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from elt import lake, readers, warehouse
from elt.errors import Option, Refused
from elt.lake import candidate, layout, state
from elt.lake.candidate import Candidate
from elt.readers import arrow
from elt.readers.columns import FileColumns, batch_rows, open_parquet
from elt.ref import Loaded, Ref
from elt.tables import names, schema
from elt.tables.checkpoint import file_id
from elt.warehouse import history
from elt.warehouse.ledger import LedgerWriter
from elt.warehouse.raw_table import RawTable


def retype(table: str, given: Mapping[str, str], say: Callable[[Loaded], None], **how: Any) -> None:
    """`how` are reader options, for text that becomes a date or a number."""
    table = names.table_name(table)
    types = {names.column_name(column): kind for column, kind in given.items()}
    readers.Options.of({**how, "types": types})
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in sorted(how.items())]
    pairs = (f"{column}={kind}" for column, kind in types.items())
    command = f"elt retype {table} {shlex.join([*pairs, *flags])}"
    if (before := state.read(table)).unfinished != command:
        before.check_finished(Refused)
    warehouse.check_lake()
    refs, entries = lake.contents(table), warehouse.entries(table)
    done = _check(table, refs, entries.keys(), types, how)

    state.update(table, unfinished=command)
    try:
        _empty_columns(table, types)
    except Refused:
        state.update(table, unfinished=before.unfinished)
        raise
    retyped = {column: {"type": kind, **how} for column, kind in types.items()}
    state.update(table, retyped=before.retyped | retyped)
    entries = warehouse.entries(table)

    def convert(old: Candidate) -> Path:
        file, checkpoints = _converted(old, types, how), state.read(table).checkpoints
        if found := checkpoints.get(file_id(old.ref.partition, old.ref.checksum)):
            carried = {file_id(old.ref.partition, layout.checksum(file)): found}
            state.update(table, checkpoints=checkpoints | carried)
        return file

    for ref in refs:
        held = entries.get(ref.partition)
        is_done = held and held.checksum == done.get(ref.partition)
        if not is_done and (loaded := history.load_again(ref, held, convert)):
            say(loaded)
    history.put_in_order(table)
    state.update(table, unfinished="")


def _check(
    table: str, refs: list[Ref], loaded: Any, types: dict[str, str], how: dict[str, Any]
) -> dict[str, str]:
    """Converts every file. Returns the checksums of those that have the types already."""
    if not refs:
        raise Refused(f"The lake has no files of raw.{table}. Check the name, with `elt status`.")
    if lost := sorted(loaded - {ref.partition for ref in refs}):
        raise Refused(
            f"The lake lacks {lost[0]} of raw.{table}. Load it again, or drop that partition."
        )
    columns: dict[str, schema.Type] = {}
    done = {}
    for ref in refs:
        try:
            with candidate.last_accepted(ref) as old:
                if old:
                    columns |= (has := FileColumns(old.file).types)
                    if FileColumns(_converted(old, types, how)).types == has:
                        done[ref.partition] = old.ref.checksum
        except Refused as error:
            flags = [
                f"give --{each.name.replace('_', '-')}, "
                for each in error.args
                if isinstance(each, Option) and each.name in ("decimal", "date_order")
            ]
            raise Refused(
                f"Nothing was changed. In {ref.partition}: {str(error).partition('. ')[0]}. You can "
                f"{''.join(dict.fromkeys(flags))}choose another type, or mend that partition at its source."
            ) from None
    if absent := [column for column in types if column not in columns]:
        raise Refused(f"raw.{table} has no column {absent[0]!r}. It has: {', '.join(columns)}.")
    return done


def _converted(old: Candidate, types: dict[str, str], how: dict[str, Any]) -> Path:
    before, target = FileColumns(old.file), old.file.with_name("retyped.parquet")
    own = {column: kind for column, kind in types.items() if column in before.types}
    parquet, options = open_parquet(old.file), readers.Options.of({**how, "types": own})
    arrow.write(parquet.schema_arrow, parquet.iter_batches(batch_rows(parquet)), target, options)
    for column, kind in own.items():
        if before.types[column] == schema.TEXT and schema.parse_type(kind) != schema.TEXT:
            _check_text_is_kept(column, kind, before, FileColumns(target))
    return target


def _check_text_is_kept(column: str, kind: str, before: FileColumns, after: FileColumns) -> None:
    """A declared type lets `00501` be 501, and a blank be null. Here that would lose what was stored."""
    texts = pa.chunked_array([values for (values,) in before.batches([column])], pa.string())
    is_number = after.types[column].kind in schema.NUMBERS
    lost = texts.filter(
        pc.match_substring_regex(texts, r"^\s*$" + (r"|^\s*[+-]?0\d" if is_number else ""))
    )
    if len(lost):
        raise Refused(f"Column {column!r} holds {lost[0].as_py()!r}, which {kind} would change")


def _empty_columns(table: str, types: dict[str, str]) -> None:
    with warehouse.connect().write(table) as session:
        if not (held := RawTable.find(session, table)):
            return
        wanted = {session.dialect.column(c): schema.parse_type(kind) for c, kind in types.items()}
        changed = {c: t for c, t in wanted.items() if t and held.types.get(c, t) != t}
        if any(kind.scale > session.dialect.max_scale for kind in changed.values()):
            raise Refused(
                f"This warehouse takes {session.dialect.max_scale} decimal places. Choose fewer."
            )
        if not changed:
            return
        with session.transaction() if session.dialect.transactional_ddl else nullcontext():
            session.lock_tables()
            LedgerWriter(session).mark_unloaded(table)
            session.evolve(table, schema.Plan(held.types | changed, retype=list(changed)))
