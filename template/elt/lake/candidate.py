"""A partition's file, brought out of the lake for a load or a reader."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp

from msgspec import structs

from elt import readers
from elt.errors import Missing, Refused
from elt.lake import layout, private_columns, storage, versions
from elt.lake.records import Note, Version
from elt.project import paths
from elt.readers import Options, arrow
from elt.readers.columns import FileColumns
from elt.ref import Ref

THE_LAKE = "the lake"  # the origin of a file whose source is not known any more
AS_TEXT = "as-text"  # names a source's copy with no private values, whose columns are all text


@dataclass
class Candidate:
    ref: Ref
    file: Path
    note: Note
    version: Version
    is_insisted_on: bool = False  # by a person, so it is loaded even if it was undone
    changed_types: bool = False  # of the table, once it is loaded
    is_newest_file: bool = False  # of its source, so it shows which columns that has now
    absent_columns: dict[str, str] = field(default_factory=dict)  # the table's that it lacks

    @property
    def was_undone(self) -> bool:
        note = self.note
        if self.is_insisted_on or note.is_full or note.is_sync or note.is_repair:
            return False
        return bool(self.version.note) and self.ref.checksum in versions.read(self.ref).undone

    def read_as_text(self, columns: Sequence[str]) -> None:
        """Convert the source again, so that `12.50` and `31.01.2024` keep their spelling."""
        note, name = self.note, self.version.source
        self.note = structs.replace(note, inferred=[c for c in note.inferred if c not in columns])
        source = Path(mkdtemp(dir=self.file.parent)) / name
        if not name:  # records, which have no spelling to keep
            self.file = arrow.with_text(self.file, columns)
        elif not storage.get(versions.path_of(self.ref, name), source):
            return
        elif name.endswith(AS_TEXT):
            self.file = arrow.with_columns_of(self.file, source, columns)
        else:
            options = private_columns.options_for(self.ref.table, note.options)
            self.file = converted_as_text(source, options, columns)
        types = {**note.options.get("types", {}), **dict.fromkeys(columns, "text")}
        self.note = structs.replace(
            self.note,
            first_checksum=note.first_checksum or self.ref.checksum,
            options=note.options | {"types": types},
        )
        self.ref = layout.describe(self.ref, self.file)
        self.version = versions.write(self.ref, self.file, self.note, source if name else None)

    def compares(self, checksum: str, test: Callable[[FileColumns, FileColumns], bool]) -> bool:
        """With the file that it would replace. False unless that has this checksum."""
        with last_accepted(self.ref) as old:
            is_it = old and old.ref.checksum == checksum
            return bool(old and is_it and test(FileColumns(self.file), FileColumns(old.file)))

    def is_newest(self) -> bool:
        newest = versions.read(self.ref).newest
        return not newest or newest.file in ("", self.version.file)


def converted_as_text(source: Path, options: Options, columns: Sequence[str]) -> Path:
    own = Path(mkdtemp(dir=source.parent)) / source.name
    own.hardlink_to(source)
    types = {**options.types, **dict.fromkeys(columns, "text")}
    return readers.file_to_parquet(own, replace(options, types=types)).path


@contextmanager
def newest(ref: Ref, *, for_load: bool = False) -> Iterator[Candidate]:
    """The partition's file as it is now: a later run may have replaced the one in `ref`.

    If that very file was refused, it is taken again, since the table may have been mended.
    """
    record = versions.read(ref)
    version, refused = record.newest, record.refused
    if refused and refused.note and ref.checksum and not record.offered:
        is_that_file = ref.checksum in (refused.checksum, refused.note.first_checksum)
        if is_that_file and storage.exists(versions.path_of(ref, refused.file)):
            version = refused
    if for_load and version and version != record.newest:
        versions.offer_again(ref, version)
    with _downloaded(ref, version, is_shown=for_load or version == record.newest) as found:
        if found:
            yield found
            return
    if versions.read(ref).newest in (record.newest, version):
        raise Missing(
            f"{ref.path} is not in the lake at {storage.location()}. Run the task that wrote it again."
        )
    with newest(ref, for_load=for_load) as found:
        yield found


@contextmanager
def last_accepted(ref: Ref) -> Iterator[Candidate | None]:
    """The newest file of the partition that a warehouse has taken, if any has."""
    record = versions.read(ref)
    with _downloaded(ref, record.current, is_shown=not record.offered) as found:
        yield found


def kept(ref: Ref, version: Version) -> AbstractContextManager[Candidate | None]:
    """A file that was replaced or dropped."""
    return _downloaded(ref, version, is_shown=False)


@contextmanager
def _downloaded(ref: Ref, version: Version | None, *, is_shown: bool) -> Iterator[Candidate | None]:
    """From `raw/` if it should be there, which also finds what a killed task has left out of line."""
    version = version or Version("")
    with paths.scratch() as scratch:
        written_at = is_shown and storage.get(ref.path, file := scratch / "shown.parquet")
        checksum = layout.checksum(file) if written_at else ""
        if version.file and checksum != (version.checksum or None):
            written_at = storage.get(versions.path_of(ref, version.file), file := scratch / "own")
            checksum = layout.checksum(file) if written_at else ""
            if is_shown:
                versions.show(ref)
        if not written_at:
            yield None
            return
        try:
            ref = layout.describe(ref, file, checksum)
            if version.file and version.checksum not in ("", checksum):
                raise Refused("Someone has changed it. Load that partition from its source again.")
        except Refused as error:
            raise Refused(
                f"{ref.path} in the lake at {storage.location()}: ", *error.args
            ) from None
        # With no note, a load has accepted it before, if need be by force.
        note = version.note or Note(
            written_at,
            THE_LAKE,
            private=version.private,
            force=ref.rows > 0,
            most_deleted=1,
            key=version.key,
        )
        yield Candidate(ref, file, note, version)
