"""How a file reaches the lake. It is written once, to `versions/<table>/<partition>/`, and never changed.

The partition's record in that folder says what each file is, so one change of it commits each step:

    write   the file is offered, and waits for a load
    accept  it is the current one, and the one that it replaces is kept
    refuse  the current one stands, and the offered one is kept for a person

`raw/<table>/<partition>.parquet` is a copy for people: of the file that waits, or else of the current one.
No lock on the warehouse is held while any of this waits for the network.
"""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct, field, structs

from elt.lake import documents, layout, state, storage
from elt.project import settings
from elt.ref import Ref
from elt.tables.losses import MOST_DELETED

_kept_since = partial(settings.kept_since, "lake_keep_days")
TIME = "%Y%m%dT%H%M%S"  # with which a file's name starts


class Note(Struct, frozen=True, omit_defaults=True):
    """How a file was read, and how it is to be loaded."""

    read_at: datetime = field(default_factory=lambda: datetime.now(UTC))  # when that began
    origin: str = ""  # where it came from, with no secret
    modified: datetime | None = None  # of a source that is a file on a disk or in a bucket
    options: dict[str, Any] = {}
    inferred: list[str] = []  # columns whose type a reader chose
    hashed: list[str] | None = None  # None if that is not known
    private: list[str] = []  # dropped or hashed
    from_database: bool = False
    is_sparse: bool = False  # of records, which may leave a key out
    ends_mid_line: bool = False  # of a CSV file
    first_checksum: str = ""  # before a column was read again as text
    force: bool = False
    most_deleted: float = MOST_DELETED
    revisions: str | None = None  # whether a file's revision is to "replace" it, or to "add" to it
    is_repair: bool = False  # it has the partition's own data, and is loaded even if that is held
    is_full: bool = False  # of a run that reads everything again
    is_sync: bool = False
    replaces_table: bool = False  # and not only its partition


class Version(Struct, frozen=True, omit_defaults=True):
    file: str  # empty where `raw/` has the only copy
    checksum: str = ""  # empty if that is not known
    private: list[str] = []
    replaced_at: datetime = datetime.max.replace(tzinfo=UTC)
    was_accepted: bool = True  # of a replaced one
    note: Note | None = None  # until it is accepted, as is `source`
    source: str = ""  # what it was converted from, in case a column must be read again as text


class Record(Struct, omit_defaults=True):
    current: Version | None = None  # the last that a warehouse has taken
    offered: Version | None = None  # it waits for a load
    refused: Version | None = None
    held_back: str = ""  # why, if a person may accept it
    replaced: list[Version] = []

    @property
    def newest(self) -> Version | None:
        return self.offered or self.current

    @property
    def files(self) -> set[str]:
        every = filter(None, [self.current, self.offered, self.refused, *self.replaced])
        return {name for version in every for name in (version.file, version.source) if name}

    def offer(self, version: Version) -> None:
        """A file that still waits is kept, since a load that was killed may have committed it."""
        self._keep(self.offered, unless_like=version, was_accepted=False)
        self.offered = version
        if not (version.note and version.note.is_repair):
            self.refused, self.held_back = None, ""

    def make_current(self, version: Version | None) -> None:
        self._keep(self.current, unless_like=version, was_accepted=True)
        self.current = version and Version(version.file, version.checksum, version.private)
        self.replaced = [old for old in self.replaced if not version or old.file != version.file]

    def empty(self) -> None:
        self.offered = self.refused = None
        self.make_current(None)

    def expire(self) -> None:
        cutoff = _kept_since()
        self.replaced = [old for old in self.replaced if old.replaced_at >= cutoff]

    def _keep(self, old: Version | None, unless_like: Version | None, was_accepted: bool) -> None:
        if old and old.file and not (unless_like and old.checksum == unless_like.checksum):
            now = datetime.now(UTC)
            self.replaced.append(Version(old.file, old.checksum, old.private, now, was_accepted))


def read(ref: Ref) -> Record:
    return documents.read(layout.versions_folder(ref), Record)


def path_of(ref: Ref, file: str) -> str:
    return f"{layout.versions_folder(ref)}/{file}" if file else ref.path


def write(ref: Ref, file: Path, note: Note, source: Path | None = None) -> Version:
    _keep_own_copy(ref)
    name = _new_name()
    attached = f"{name}-{source.name[-100:]}" if source else ""
    version = Version(f"{name}.parquet", ref.checksum, note.private, note=note, source=attached)
    storage.put(path_of(ref, version.file), file)
    if source:
        storage.put(path_of(ref, attached), source)

    def edit(record: Record) -> None:
        if version.file not in record.files:
            record.offer(version)
            record.expire()

    _change(ref, edit)
    show(ref)
    return version


def accept(ref: Ref, version: Version) -> None:
    """The warehouse holds this version. If a newer one has come meanwhile, that one's load decides."""

    def edit(record: Record) -> None:
        if version.note and record.offered == version:
            record.offered = None
            record.make_current(version)
            if version.note.is_sync or version.note.from_database:  # each run may rewrite these
                del record.replaced[:-1]

    _change(ref, edit)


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
            record.make_current(loaded or record.current)

    if keep:
        state.change(ref.table, lambda known: known.refused.add(ref.partition))
    _copy_to_raw(ref, loaded or found.current)  # first, so that a kill leaves no refused file there
    _change(ref, edit)
    show(ref)
    return keep


def offer_again(ref: Ref, version: Version) -> None:
    _change(ref, lambda record: record.offer(version) if record.refused == version else None)


def refused(table: str, known: state.TableState) -> list[tuple[Ref, str, str]]:
    """The table's refused files, each with its path, and with why if a person may accept it."""
    found = []
    for partition in sorted(known.refused):
        record = read(ref := layout.place(table, partition))
        if version := record.refused:
            ref = Ref(ref.path, table, partition, 0, version.checksum)
            found.append((ref, path_of(ref, version.file), record.held_back))
    return [each for each in found if storage.exists(each[1])]


@contextmanager
def removing(refs: Sequence[Ref]) -> Iterator[None]:
    """For partitions that a load removes. They leave the lake first, and return if it fails."""
    removed = {}
    for ref in refs:
        _keep_own_copy(ref)
        removed[ref] = read(ref).current
        storage.remove(ref.path)
        _change(ref, Record.empty)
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
        _change(ref, edit)


def recorded(table: str | None = None) -> list[Ref]:
    """The partitions that have a record."""
    paths = storage.files_under(layout.table_versions(table) if table else layout.VERSIONS)
    return list(map(layout.place_of_versions, sorted({path.rpartition("/")[0] for path in paths})))


def show(ref: Ref) -> None:
    """Bring `raw/` in line with the record, which another task may change meanwhile."""
    newest = read(ref).newest
    _copy_to_raw(ref, newest)
    if read(ref).newest != newest:
        show(ref)


def clean(*, dry_run: bool) -> int:
    """Removes old replaced files, what killed tasks left, and the twins of old files in `raw/`."""
    cutoff, removed = _kept_since(), 0

    def edit(record: Record) -> None:
        record.expire()
        if (current := record.current) and current.file in old and not record.offered:
            record.current = structs.replace(current, file="")
        if record.refused and not storage.exists(path_of(ref, record.refused.file)):
            record.refused = None  # a person has deleted it

    by_folder: dict[str, set[str]] = {}
    for path in storage.files_under(layout.VERSIONS):
        folder, _, name = path.rpartition("/")
        if "-" in name and name < cutoff.strftime(TIME).zfill(15):
            by_folder.setdefault(folder, set()).add(name)
    for folder, old in by_folder.items():
        ref = layout.place_of_versions(folder)
        edit(record := read(ref))
        removed += len(old - record.files)
        if not dry_run:
            show(ref)
            storage.remove(*(path_of(ref, name) for name in old - _change(ref, edit).files))
    return removed


def _change(ref: Ref, edit: Callable[[Record], object]) -> Record:
    """Also deletes the files that the record no longer names."""
    named: set[str] = set()

    def noting(record: Record) -> None:
        named.update(record.files)
        edit(record)

    record = documents.change(layout.versions_folder(ref), Record, noting)
    storage.remove(*(path_of(ref, name) for name in named - record.files))
    return record


def _bring_back(ref: Ref, version: Version | None) -> None:
    _change(ref, lambda record: record.make_current(record.current or version))
    show(ref)


def _keep_own_copy(ref: Ref) -> None:
    """Before `raw/` changes, if it has the only copy of the current file."""
    before, name = read(ref), f"{_new_name()}.parquet"

    def edit(record: Record) -> None:
        if record == before:  # or the copy may be of another task's file
            record.current = structs.replace(before.current or Version(""), file=name)

    if not (before.newest and before.newest.file) and storage.copy(ref.path, path_of(ref, name)):
        _change(ref, edit)


def _copy_to_raw(ref: Ref, version: Version | None) -> None:
    if version is None:
        storage.remove(ref.path)
    elif version.file:
        storage.copy(path_of(ref, version.file), ref.path)


def _new_name() -> str:
    return f"{datetime.now(UTC):{TIME}}-{os.urandom(6).hex()}"
