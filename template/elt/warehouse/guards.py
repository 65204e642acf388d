"""Holds back a file that would lose rows or values. `force` skips these guards."""

from elt.errors import HeldBack, Option, Refused
from elt.lake.candidate import Candidate
from elt.lake.records import Note
from elt.readers import likeness
from elt.readers.columns import FileColumns
from elt.ref import Ref
from elt.tables import losses, names, partitions
from elt.warehouse.ledger import Entry
from elt.warehouse.raw_table import RawTable
from elt.wording import counted, some_of

# What an API's error message is made of.
ERROR_FIELDS = {
    *("code", "detail", "details", "error", "error_code", "error_description", "errors", "message"),
    *("msg", "ok", "reason", "request_id", "status", "status_code", "success", "title", "type"),
}


def check_rows_stay(ref: Ref, before: int, note: Note) -> None:
    if losses.is_too_many(before, ref.rows, note.most_deleted, from_database=note.from_database):
        raise HeldBack(
            f"It has {counted(ref.rows, 'row')}, and would replace {before:,}. It is held back, and the table is "
            f"unchanged. Check that the source is whole. If it is, run: elt status {ref.table} --accept. "
            "For a table that often shrinks, give the option ", Option("most_deleted", 1), ".",
        )  # fmt: skip


def check_is_not_cut(candidate: Candidate, held: Entry) -> None:
    """For a text file whose last line has no end."""
    if candidate.compares(held.checksum, likeness.is_cut_from):
        raise HeldBack(
            "It ends in the middle of a row that was whole before. It is held back, and the table is "
            f"unchanged. Get the whole file. If it is right, run: elt status {candidate.ref.table} --accept"
        )


def check_no_column_is_renamed(
    ref: Ref, table: RawTable, file: FileColumns, last: str, note: Note
) -> None:
    """`last` is the partition whose columns the file should have."""
    dropped = {names.column_name(column) for column in note.options.get("drop_columns", ())}
    is_new = any(column not in table.types for column in file.types) and not note.is_sparse
    # The old name may stay in the header, with no values under it.
    has = {column for column in file.types if not is_new or file.has_values(column)}
    absent = [column for column in table.types if column not in has and column not in dropped]
    lost = table.filled_in(last, absent, wholly=note.is_sparse) if absent and file.rows else []
    # A column that is only empty here may well be so by chance, unless it never was before.
    if emptied := [column for column in lost if column in file.types]:
        always = table.filled_in(last, emptied, wholly=True)
        lost = [column for column in lost if column not in emptied or column in always]
    gained = [
        column
        for column in (file.types if lost else ())
        if column not in table.types or (not table.has_values(column) and file.has_values(column))
    ]
    if not gained:
        return
    is_older = partitions.period_in(ref.partition) and ref.partition < last
    pairs = zip(lost, gained, strict=False) if is_older else zip(gained, lost, strict=False)
    raise HeldBack(
        f"It lacks {some_of(lost, 200)}, which {last} of raw.{ref.table} has, and has "
        f"{some_of(gained, 200)} instead, so it may need `renamed`. It is held back, and the table is unchanged. If a column "
        "was renamed, give the option ", Option("renamed", dict(pairs)),
        f". If these are other columns, run: elt status {ref.table} --accept, or give ",
        Option("force", True), ".",
    )  # fmt: skip


def dropped_columns(ref: Ref, table: RawTable, file: FileColumns, note: Note) -> list[str] | None:
    """Those that the file lacks, and the newest one so far has values in. None if this is an older one, or empty."""
    is_dated = bool(partitions.period_in(ref.partition))
    last = table.newest_load(by_name=is_dated)
    if not (file.rows and last) or (is_dated and _date(ref.partition) < _date(last.partition)):
        return None
    left_out = {*note.private, names.DELETED}
    absent = [c for c in table.types if c not in file.types and c not in left_out]
    if note.is_sparse and last.rows < losses.RECORDS_THAT_TELL:
        return []
    return table.filled_in(last.partition, absent, wholly=note.is_sparse) if absent else []


def check_is_no_error_message(name: str, table: RawTable, file: FileColumns) -> None:
    """An error message that came with status 200 reads as a file with columns of its own."""
    is_empty = not (file.rows or file.types)
    own = set(table.types)
    if file.rows == 1 and file.types.keys() <= ERROR_FIELDS:
        own = own - ERROR_FIELDS or own  # such a message may share `status` with the table
    if own and not is_empty and not own & file.types.keys():
        raise Refused(
            f"The file has none of the columns of raw.{name}"
            + (" but ones that errors have too" if table.types.keys() & file.types.keys() else "")
            + ", so it may be an error message. "
            f"It has: {some_of(file.types, 80) or 'no columns'}. The table is unchanged. "
            "Check the source, and that its header is still on the line that ",
            Option("header_line"),
            " names. If the columns are right, load it with the option ",
            Option("force", True),
            ".",
        )


def _date(partition: str) -> str:
    return partition.partition("/")[0]
