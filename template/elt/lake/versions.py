"""How a file reaches the lake. It is written once, to `versions/<table>/<partition>/`, and never changed.

The partition's record in that folder says what each file is, so one change of it commits each step:

    write   the file is offered, and waits for a load
    accept  it is the current one, and the one that it replaces is kept
    refuse  the current one stands, and the offered one is kept for a person

`raw/<table>/<partition>.parquet` is a copy for people: of the file that waits, or else of the current one.
No lock on the warehouse is held while any of this waits for the network.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec import structs

from elt.lake import documents, layout, state, storage
from elt.lake.records import TIME, Note, Record, Version, new_name
from elt.project import settings
from elt.ref import Ref

# Each run may rewrite what it has from a database, so of those files only so many are kept.
MOST_FROM_A_DATABASE = 10


def read(ref: Ref) -> Record:
    return documents.read(layout.versions_folder(ref), Record)


def path_of(ref: Ref, file: str) -> str:
    return f"{layout.versions_folder(ref)}/{file}" if file else ref.path


def write(ref: Ref, file: Path, note: Note, source: Path | None = None) -> Version:
    keep_own_copy(ref)
    name = new_name()
    attached = f"{name}-{source.name[-100:]}" if source else ""
    version = Version(
        f"{name}.parquet", ref.checksum, note.private, note=note, source=attached, rows=ref.rows
    )
    storage.put(path_of(ref, version.file), file)
    if source:
        storage.put(path_of(ref, attached), source)

    def edit(record: Record) -> None:
        if version.file not in record.files:
            record.offer(version)
            record.expire()

    change(ref, edit)
    show(ref)
    return version


def accept(ref: Ref, version: Version, *, changed_types: bool = False) -> None:
    """The warehouse holds this version. If a newer one has come meanwhile, that one's load decides."""

    def edit(record: Record) -> None:
        if version.note and record.offered == version:
            record.offered = None
            record.advance(version, changed_types=changed_types)
            if version.note.is_sync or version.note.from_database:
                del record.replaced[:-MOST_FROM_A_DATABASE]
                del record.steps[: -MOST_FROM_A_DATABASE - 1]  # the first says that there were more

    change(ref, edit)


def refuse(ref: Ref, version: Version, held: Callable[[], str], why: str, *, keep: bool) -> bool:
    """`held` gives the checksum in the ledger, and `why` is for `held_back`. Returns whether it is kept."""
    if (found := read(ref)).offered != version:
        return False
    unsure = {old.checksum: old for old in found.replaced if not old.was_accepted}
    loaded = unsure.get(held()) if unsure else None

    def edit(record: Record) -> None:
        if record.offered == version:
            record.offered = None
            if keep:
                record.refused, record.held_back = version, why
            record.advance(loaded or record.current)

    if keep:
        state.change(ref.table, lambda known: known.refused.add(ref.partition))
    _copy_to_raw(ref, loaded or found.current)  # first, so that a kill leaves no refused file there
    change(ref, edit)
    show(ref)
    return keep


def offer_again(ref: Ref, version: Version) -> None:
    change(ref, lambda record: record.offer(version) if record.refused == version else None)


def refused(table: str, known: state.TableState) -> list[tuple[Ref, str, str]]:
    """The table's refused files, each with its path, and with why if a person may accept it."""
    found = []
    for partition in sorted(known.refused):
        record = read(ref := layout.place(table, partition))
        if version := record.refused:
            ref = Ref(ref.path, table, partition, 0, version.checksum)
            found.append((ref, path_of(ref, version.file), record.held_back))
    return [each for each in found if storage.exists(each[1])]


def remove(ref: Ref) -> Version | None:
    """Its file is kept, as a replaced one is. Returns that."""
    keep_own_copy(ref)
    version = read(ref).current
    storage.remove(ref.path)
    change(ref, Record.empty)
    return version


def go_back(ref: Ref, step: str) -> None:
    """If that step is still the partition's last."""

    def edit(record: Record) -> None:
        if record.steps and record.steps[-1].id == step:
            record.go_back()

    keep_own_copy(ref)
    change(ref, edit)
    show(ref)


@contextmanager
def removing(refs: Sequence[Ref]) -> Iterator[None]:
    """For partitions that a load removes. They leave the lake first, and return if it fails."""
    removed = {ref: remove(ref) for ref in refs}
    try:
        yield
    except Exception:
        for ref, version in removed.items():
            _bring_back(ref, version)
        raise


def forget_plain(ref: Ref, private: Collection[str]) -> None:
    """The replaced and refused files that have plain values of a column which is private now."""

    def edit(record: Record) -> None:
        record.replaced = [old for old in record.replaced if {*old.private} >= {*private}]
        if record.refused and not {*record.refused.private} >= {*private}:
            record.refused = None

    named = (record := read(ref)).files
    edit(record)
    if plain := [path_of(ref, name) for name in named - record.files]:
        storage.remove(*plain)  # first, in case of a kill
        change(ref, edit)


def recorded(table: str | None = None) -> list[Ref]:
    """The partitions that have a record."""
    paths = storage.own_files_under(layout.table_versions(table) if table else layout.VERSIONS)
    return list(map(layout.place_of_versions, sorted({path.rpartition("/")[0] for path in paths})))


def records(table: str) -> dict[Ref, Record]:
    found = documents.read_all(layout.table_versions(table), Record)
    return {layout.place_of_versions(folder): record for folder, record in sorted(found.items())}


def show(ref: Ref) -> None:
    """Bring `raw/` in line with the record, which another task may change meanwhile."""
    newest = read(ref).newest
    _copy_to_raw(ref, newest)
    if read(ref).newest != newest:
        show(ref)


def clean(*, dry_run: bool) -> int:
    """Removes old replaced files, what killed tasks left, and the twins of old files in `raw/`."""
    cutoff, removed = settings.kept_since("lake_keep_days"), 0

    def edit(record: Record) -> None:
        record.expire()
        if (current := record.current) and current.file in old and not record.offered:
            record.current = structs.replace(current, file="")
        if record.refused and not storage.exists(path_of(ref, record.refused.file)):
            record.refused = None  # a person has deleted it

    oldest = cutoff.strftime(TIME).zfill(15)
    by_folder: dict[str, set[str]] = {}
    for path in storage.own_files_under(layout.VERSIONS):
        folder, _, name = path.rpartition("/")
        if "-" in name and name < oldest:
            by_folder.setdefault(folder, set()).add(name)
    for folder, old in by_folder.items():
        ref = layout.place_of_versions(folder)
        edit(record := read(ref))
        removed += len(old - record.files)
        if not dry_run:
            show(ref)
            storage.remove(*(path_of(ref, name) for name in old - change(ref, edit).files))
    if not dry_run:
        saved = {p: p.rpartition("/before-")[2] for p in storage.own_files_under(layout.STATE)}
        storage.remove(*(p for p, name in saved.items() if p != name and name < oldest))
    return removed


def change(ref: Ref, edit: Callable[[Record], object]) -> Record:
    """Also deletes the files that the record no longer names."""
    named: set[str] = set()

    def noting(record: Record) -> None:
        named.update(record.files)
        edit(record)

    record = documents.change(layout.versions_folder(ref), Record, noting)
    storage.remove(*(path_of(ref, name) for name in named - record.files))
    return record


def _bring_back(ref: Ref, version: Version | None) -> None:
    def edit(record: Record) -> None:
        if version and not record.current:
            record.make_current(version)
            record.steps = [step for step in record.steps if step.before != version.file]

    change(ref, edit)
    show(ref)


def keep_own_copy(ref: Ref) -> None:
    """Before `raw/` changes, if it has the only copy of the current file."""
    before, name = read(ref), f"{new_name()}.parquet"

    def edit(record: Record) -> None:
        if record == before:  # or the copy may be of another task's file
            record.current = structs.replace(before.current or Version(""), file=name)

    if not (before.newest and before.newest.file) and storage.copy(ref.path, path_of(ref, name)):
        change(ref, edit)


def _copy_to_raw(ref: Ref, version: Version | None) -> None:
    if version is None:
        storage.remove(ref.path)
    elif version.file:
        storage.copy(path_of(ref, version.file), ref.path)
