"""Guards for records, any of which may leave a field out."""

from itertools import islice
from pathlib import Path

from elt.lake import state
from elt.pipeline.sync.changelog import Changelog
from elt.readers.columns import FileColumns
from elt.tables import losses, names


def check_no_rename(log: Changelog, file: Path) -> None:
    """A record may leave a key out, so only one that the last records all had counts as lost."""
    has = FileColumns(file).types
    for last in map(FileColumns, islice(log.newest_first(), 1)):
        gained = [column for column in has if column not in last.types]
        absent = [
            c for c in last.types if gained and c not in has and not log.options.is_dropped(c)
        ]
        lost = [c for c in absent if not any(values.null_count for (values,) in last.batches([c]))]
        log.check_no_rename(lost, gained)


def note_gone_fields(log: Changelog, file: Path, share: float) -> None:
    """A record may leave a field out. So it is gone only if none has it, and this share of the last records did."""
    has, gone = FileColumns(file).types, list[str]()
    for last in map(FileColumns, islice(log.newest_first(), 1)):
        if (records := last.rows - last.count(names.DELETED)) >= losses.RECORDS_THAT_TELL:
            absent = (c for c in last.types if c not in has and not log.options.is_dropped(c))
            gone = [column for column in absent if last.count(column) >= share * records]

    def edit(known: state.TableState) -> None:
        known.note_gone(gone, "")
        known.note_present(has)

    state.change(log.table, edit)
    log.changes += [f"the field {name} is gone from the source, so it is null" for name in gone]
