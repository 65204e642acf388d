"""Gives columns of a raw table another type, from what the lake holds.

Every file is converted, and then all are loaded in one step. Meanwhile the table's state keeps other loads out.
"""

import shlex
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from elt import lake, readers, warehouse
from elt.errors import Option, Refused
from elt.lake import candidate, layout, state, versions
from elt.lake.candidate import Candidate
from elt.lake.records import one_step
from elt.readers import arrow
from elt.readers.columns import FileColumns, batch_rows, open_parquet
from elt.ref import Loaded, Ref
from elt.tables import names, schema
from elt.warehouse import together
from elt.warehouse.ledger import Entry
from elt.warehouse.replay import as_repair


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
    with ExitStack() as opened:
        files = _all_converted(table, refs, entries, types, how, opened)
        step = state.begin(table, command)
        has_digests = any(FileColumns(each.file).digests for each, _ in files.values())
        for each, old in files.values():
            each.version = versions.write(each.ref, each.file, each.note)
            state.carry_checkpoint(each.ref, old)
        in_order = together.as_loaded([each for each, _ in files.values()], entries)
        wanted = {column: kind for column in types if (kind := schema.parse_type(types[column]))}
        try:
            together.replace_partitions(warehouse.connect(), table, in_order, types=wanted)
        except Refused:
            for each in in_order:
                versions.refuse(each.ref, each.version, str, "", keep=False)
            state.update(table, unfinished=before.unfinished)
            raise
    with one_step("retype", step):
        for each in in_order:
            versions.accept(each.ref, each.version, changed_types=True)
            say(Loaded(table, each.ref.partition, each.ref.rows, skipped=False, changes=[]))

    def finish(known: state.TableState) -> None:
        known.add_types(wanted)
        known.retyped |= {column: {"type": kind, **how} for column, kind in types.items()}
        known.unfinished = ""

    if has_digests and schema.TEXT in wanted.values():
        state.update_each_shard(table, is_respelled=True)
    state.change(table, finish)


def _all_converted(
    table: str,
    refs: list[Ref],
    entries: Mapping[str, Entry],
    types: dict[str, str],
    how: dict[str, Any],
    opened: ExitStack,
) -> dict[str, tuple[Candidate, str]]:
    """Each with the checksum that it had before."""
    if not refs:
        raise Refused(f"The lake has no files of raw.{table}. Check the name, with `elt status`.")
    if lost := sorted(entries.keys() - {ref.partition for ref in refs}):
        raise Refused(
            f"The lake lacks {lost[0]} of raw.{table}. Load it again, or drop that partition."
        )
    columns: dict[str, schema.Type] = {}
    files = {}
    for ref in refs:
        if not (each := opened.enter_context(candidate.last_accepted(ref))):
            continue
        columns |= FileColumns(each.file).types
        files[ref.partition] = each, each.ref.checksum
        try:
            each.file = _converted(each, types, how)
        except Refused as error:
            flags = [
                f"give --{part.name.replace('_', '-')}, "
                for part in error.args
                if isinstance(part, Option) and part.name in ("decimal", "date_order")
            ]
            raise Refused(
                f"Nothing was changed. In {ref.partition}: {str(error).partition('. ')[0]}. You can "
                f"{''.join(dict.fromkeys(flags))}choose another type, or mend that partition at its source."
            ) from None
        each.ref = layout.describe(ref, each.file)
        as_repair(each, entries.get(ref.partition))
    if absent := [column for column in types if column not in columns]:
        raise Refused(f"raw.{table} has no column {absent[0]!r}. It has: {', '.join(columns)}.")
    return files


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
