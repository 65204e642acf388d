"""Loads one file of the lake, and tells the lake how that went."""

from collections.abc import Callable, Mapping

from elt.errors import EltError, HeldBack, Refused, Undone
from elt.lake import activity, candidate, new_fields, state, versions
from elt.readers.columns import FileColumns
from elt.ref import Loaded, Ref
from elt.warehouse import current, loader


def commit(
    found: candidate.Candidate,
    *,
    keep_refused: bool,
    prepare: Callable[[], Mapping[str, bool]],
) -> Loaded:
    """`prepare` may refuse the file too. It returns the columns that will be hashed, or no longer."""
    table, note = found.ref.table, found.note

    def held() -> str:
        entry = current.entries(table).get(found.ref.partition)
        return entry.checksum if entry else ""

    if not note.is_repair:
        state.read(table).check_finished(EltError)
    try:
        hashed = prepare()
        loaded = loader.load(current.connect(), found)
    except Undone:
        versions.refuse(found.ref, found.version, held, "", keep=False)
        why = "left out, since `elt undo` took this file back. To load it after all, use `elt run --full` or `elt load --force`"
        return Loaded(table, found.ref.partition, 0, skipped=True, changes=[why])
    except Refused as error:
        why = str(error).partition(". ")[0] if isinstance(error, HeldBack) else ""
        keep = keep_refused or bool(why)
        if versions.refuse(found.ref, found.version, held, why, keep=keep) and not why:
            kept_at = versions.path_of(found.ref, found.version.file)
            raise Refused(*error.args, f" The refused file is in the lake, at {kept_at}.") from None
        raise

    types = FileColumns(found.file).types  # a column may have been read again as text
    stored = {*types, *map(current.connect().dialect.column, types)}

    def remember(known: state.TableState) -> None:
        known.add_types(types)
        known.absent |= found.absent_columns
        known.note_present(stored if found.is_newest_file else ())
        known.set_hashed(hashed)
        known.private = set(note.private)
        if found.version.note and not note.is_repair:
            known.refused.discard(found.ref.partition)
            known.undone -= set() if loaded.skipped else {found.ref.partition}
        if known.lacks_rows == "is being dropped":
            known.lacks_rows = ""

    versions.accept(found.ref, found.version, changed_types=found.changed_types)
    if note.private:
        concerns_all = (
            note.replaces_table or loaded.changes or state.read(table).private != set(note.private)
        )
        for ref in versions.recorded(table) if concerns_all else [found.ref]:
            versions.forget_plain(ref, note.private)
    state.change(table, remember)
    if not (loaded.skipped or note.is_repair):
        loaded.changes.extend(new_fields.note(table, FileColumns(found.file)))
    if not (loaded.skipped or note.is_repair or note.is_sync):
        unusual = activity.note_file(table, found.ref.partition, FileColumns(found.file))
        loaded.warnings.extend(f"this load {each}" for each in unusual)
    return loaded


def restore(ref: Ref) -> Loaded | None:
    """Load the last file of a partition that a warehouse has taken. None if there is none."""
    state.read(ref.table).check_finished(Refused)
    with candidate.last_accepted(ref) as found:
        return loader.load(current.connect(), found) if found else None
