"""A file on its way into the warehouse, and how the lake keeps the good copy meanwhile.

A task writes a partition's file before the warehouse has seen it. Until a load accepts it, these
stand in `pending/<table>/`:

    <partition>.note     how and when the new file was read
    <partition>.source   what it was converted from, in case a column must be read again as text
    <partition>.good     the file that it replaced

If the load refuses it, the good copy goes back, and the new file becomes `<partition>.refused`.
No lock on the warehouse is held while any of this is done.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING, Any

from elt.errors import HeldBack, Missing, Refused
from elt.lake import guards, layout, settled, storage
from elt.project import paths
from elt.ref import Ref
from elt.tables.losses import MOST_DELETED

if TYPE_CHECKING:
    from elt.readers import Options

THE_LAKE = "the lake"  # the origin of a file whose source is not known any more
AS_TEXT = (
    "as-text"  # the `source_name` of a copy with no private values, whose columns are all text
)


@dataclass(frozen=True)
class Note:
    checksum: str
    read_at: str  # when the reading of the source began
    force: bool = False
    options: dict[str, Any] = field(default_factory=dict)
    inferred: list[str] = field(default_factory=list)  # columns whose type a reader chose
    source_name: str = ""  # its ending tells its format
    source_checksum: str = ""
    refused: bool = False
    origin: str = ""  # where it came from, with no secret
    is_repair: bool = (
        False  # it has the partition's own data, and is loaded even if it is held already
    )
    most_deleted: float = MOST_DELETED
    revisions: str | None = None  # whether a file's revision is to "replace" it, or to "add" to it
    modified: str = ""  # when its source was, if that is a file on a disk or in a bucket
    from_database: bool = False
    is_sparse: bool = False  # of records, which may leave a key out
    ends_mid_line: bool = False  # of a CSV file
    hashed: list[str] | None = None  # None if that is not known
    is_full: bool = False  # of a run that reads everything again
    replaces_table: bool = False  # and not only its partition
    first_checksum: str = ""  # before a column was read again as text
    held_back: str = ""  # why, if a person may accept it


@dataclass
class Candidate:
    ref: Ref
    file: Path
    note: Note
    source: Path | None = None
    readings: dict[str, dict[str, str]] = field(default_factory=dict)
    in_lake: bool = False  # whether `file` need not be written to the lake
    has_private: bool = False  # whether `source` has values that must not reach the lake

    @property
    def read_at(self) -> datetime:
        return datetime.fromisoformat(self.note.read_at)

    def offer(self, *, with_source: bool = True) -> Ref:
        """Write the file to the lake, for a later load."""
        earlier = read_note(self.ref)
        if earlier is None or earlier.refused:
            storage.copy(self.ref.path, self._path("good"))
        if with_source and self.source and self.note.inferred:
            source, name = self.source, self.source.name
            if self.has_private:
                source, name = self._converted(self.source, self.note.inferred), AS_TEXT
            storage.put(self._path("source"), source)
            self.note = replace(
                self.note, source_name=name, source_checksum=layout.checksum(source)
            )
        self.note = replace(self.note, checksum=self.ref.checksum, refused=False, held_back="")
        storage.write_json(self._path("note"), asdict(self.note))
        storage.put(self.ref.path, self.file)
        settled.remember_readings(self.ref.table, self.readings)
        self.in_lake = True
        return self.ref

    def read_as_text(self, columns: Sequence[str]) -> None:
        """Convert the source again, so that `12.50` and `31.01.2024` keep their spelling."""
        from elt.readers import arrow

        self.note = replace(self.note, inferred=[c for c in self.note.inferred if c not in columns])
        folder = Path(mkdtemp(dir=self.file.parent))
        if self.source:
            self.file = self._converted(self.source, columns)
        elif not self.note.source_name:  # records, which have no spelling to keep
            self.file = arrow.with_text(self.file, columns)
        elif not self._get_source(source := folder / self.note.source_name):
            return
        elif self.note.source_name == AS_TEXT:
            self.file = arrow.with_columns_of(self.file, source, columns)
        else:
            self.file = self._converted(source, columns)
        types = {**self.note.options.get("types", {}), **dict.fromkeys(columns, "text")}
        first, options = (
            self.note.first_checksum or self.ref.checksum,
            self.note.options | {"types": types},
        )
        self.note = replace(self.note, first_checksum=first, options=options)
        self.ref, self.in_lake = layout.describe(self.ref, self.file), False

    def _converted(self, source: Path, as_text: Sequence[str]) -> Path:
        from elt import readers

        own = Path(mkdtemp(dir=self.file.parent)) / source.name
        own.hardlink_to(source)
        options = guards.options_for(self.ref.table, self.note.options)
        types = {**options.types, **dict.fromkeys(as_text, "text")}
        return readers.file_to_parquet(own, replace(options, types=types)).path

    def has_the_rows_of(self, checksum: str) -> bool:
        """Whether the lake still has the file with that checksum, and its rows are this one's."""
        from elt.readers.columns import FileColumns

        with self.earlier(checksum) as file:
            return bool(file and FileColumns(self.file).has_the_rows_of(FileColumns(file)))

    @contextmanager
    def earlier(self, checksum: str) -> Iterator[Path | None]:
        """The partition's file with that checksum, if the lake still has it."""
        with paths.scratch() as scratch:
            places = {scratch / "good": self._path("good"), scratch / "raw": self.ref.path}
            found = (file for file, path in places.items() if storage.get(path, file))
            yield next((file for file in found if layout.checksum(file) == checksum), None)

    def accept(self) -> None:
        """The warehouse holds this file."""
        note = read_note(self.ref)
        if note is None or note.refused:
            return
        if note.checksum == self.ref.checksum:
            self._clear()
        else:  # a newer file has come meanwhile, and falls back on this one
            storage.put(self._path("good"), self.file)

    def reject(self, error: Refused, *, keep: bool) -> str | None:
        """The warehouse has refused this file. Returns where it is kept, if it is."""
        if keep and not self.in_lake and not is_pending(self.ref):
            self.offer()
        note = read_note(self.ref)
        is_ours = (
            note and not note.refused and note.checksum in (self.note.checksum, self.ref.checksum)
        )
        if not (note and is_ours and (self.is_the_lakes_file() or not self.in_lake)):
            return None
        if keep:
            storage.copy(self.ref.path, self._path("refused"))
        if not storage.copy(self._path("good"), self.ref.path):
            storage.remove(self.ref.path)
        if not keep:
            self._clear()
            return None
        why = str(error).partition(". ")[0] if isinstance(error, HeldBack) else ""
        storage.write_json(self._path("note"), asdict(replace(note, refused=True, held_back=why)))
        storage.remove(self._path("good"))
        return self._path("refused")

    def is_the_lakes_file(self) -> bool:
        with paths.scratch() as scratch:
            file = scratch / "now.parquet"
            if not storage.get(self.ref.path, file):
                return False
            return file.samefile(self.file) or layout.checksum(file) == self.ref.checksum

    def _path(self, ending: str) -> str:
        return layout.pending_path(self.ref, ending)

    def _clear(self) -> None:
        storage.remove(*layout.pending_paths(self.ref))

    def _get_source(self, file: Path) -> bool:
        found = storage.get(self._path("source"), file)
        return bool(found) and layout.checksum(file) == self.note.source_checksum


def inferred_columns(file: Path, options: "Options") -> list[str]:
    """The columns of a converted file that a reader, and not the user, made other than text."""
    from elt.readers.columns import FileColumns
    from elt.tables import schema

    return [
        column
        for column, kind in FileColumns(file).types.items()
        if kind not in (schema.TEXT, schema.NULL) and not options.declared(column)
    ]


@contextmanager
def current(ref: Ref) -> Iterator[Candidate]:
    """The partition's file as it is now: a later run may have replaced the one in `ref`.

    If that very file was refused, it is tried again, since the table may have been mended.
    """
    note = read_note(ref)
    is_that_file = note and ref.checksum and ref.checksum in (note.checksum, note.first_checksum)
    retry = bool(note and note.refused and is_that_file)
    with paths.scratch() as scratch:
        path = layout.pending_path(ref, "refused") if retry else ref.path
        if (found := _download(ref, path, scratch)) is None:
            raise Missing(
                f"{ref.path} is not in the lake at {storage.location()}. "
                "Run the task that wrote it again."
            )
        if note and note.checksum == found.ref.checksum:
            found.note = note
        elif note and not note.refused:  # two tasks wrote at once, so the note is the other's
            found.note = replace(found.note, force=False, most_deleted=note.most_deleted)
        found.in_lake = not retry
        yield found


@contextmanager
def last_accepted(ref: Ref) -> Iterator[Candidate | None]:
    """The newest file of the partition that a warehouse has taken, if any has."""
    with paths.scratch() as scratch:
        path = layout.pending_path(ref, "good") if is_pending(ref) else ref.path
        yield _download(ref, path, scratch)


def is_pending(ref: Ref) -> bool:
    note = read_note(ref)
    return note is not None and not note.refused


def refused_files(table: str | None = None) -> list[tuple[Ref, Note]]:
    """The files that loads have refused, for good or until a person accepts them."""
    found = []
    for path in storage.files_under(layout.pending_folder(table) if table else layout.PENDING):
        stem, _, ending = path.rpartition(".")
        ref = layout.place_at(f"{stem}.parquet") if ending == "refused" else None
        if ref and (note := read_note(ref)) and note.refused:
            found.append((replace(ref, checksum=note.checksum), note))
    return found


@contextmanager
def set_aside(refs: Sequence[Ref]) -> Iterator[None]:
    """For partitions that a load removes. They leave the lake first, and return if it is refused."""
    for ref in refs:
        if not is_pending(ref):
            storage.copy(ref.path, layout.pending_path(ref, "good"))
        storage.remove(ref.path)
    try:
        yield
    except Exception:
        for ref in refs:
            storage.copy(layout.pending_path(ref, "good"), ref.path)
        raise
    for ref in refs:
        storage.remove(*layout.pending_paths(ref))


def read_note(ref: Ref) -> Note | None:
    stored = storage.read_json(layout.pending_path(ref, "note"))
    return Note(**stored) if stored else None


def _download(ref: Ref, path: str, folder: Path) -> Candidate | None:
    file = folder / "partition.parquet"
    if (written_at := storage.get(path, file)) is None:
        return None
    try:
        ref = layout.describe(ref, file)
    except Refused as error:
        raise Refused(f"{path} in the lake at {storage.location()}: ", *error.args) from None
    # With no note, a load has accepted it before, if need be by force.
    note = Note(
        ref.checksum, written_at.isoformat(), force=ref.rows > 0, origin=THE_LAKE, most_deleted=1
    )
    return Candidate(ref, file, note, in_lake=True)
