"""The lake: one Parquet file for each partition, at `raw/<table>/<partition>.parquet`."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import structs

from elt import notices, sources
from elt.errors import Option, Refused
from elt.lake import candidate, flips, layout, private_columns, state, storage, versions
from elt.lake.storage import files_under, location, root
from elt.lake.versions import Note
from elt.project import current_project, paths
from elt.ref import Ref
from elt.sources.database import Rows
from elt.tables import file_names, losses
from elt.tables.partitions import WHOLE_TABLE

if TYPE_CHECKING:
    from elt.readers import Converted, Options

__all__ = ["contents", "fetch", "files_under", "location", "read", "root", "write"]

# The options that are for the load, and not for a reader.
LOAD_OPTIONS = ("force", "most_deleted", "revisions")


def fetch(
    source: str | os.PathLike[str], *, table: str, partition: str = WHOLE_TABLE, **options: Any
) -> Ref:
    """Copy a file from HTTP(S), a path or an object store. `options` say how to read and load it."""
    from elt import readers

    place = layout.place(table, partition)
    note, reading = _split(place.table, options)
    with paths.private_scratch() as folder:
        download, converted, modified = sources.read_whole(
            str(source), folder, lambda file: readers.file_to_parquet(file, reading)
        )
        flips.check(place, converted.readings, reading)
        origin = sources.without_secrets(str(source)).removeprefix(f"{current_project().root}/")
        note = structs.replace(note, origin=origin, modified=modified)
        return _offer(place, converted, reading, note, download)


def write(data: Any, *, table: str, partition: str = WHOLE_TABLE, **options: Any) -> Ref:
    """Store an Arrow table, a pandas or Polars DataFrame, or an iterable of dicts."""
    return write_unless_held(data, layout.place(table, partition), options)


def write_unless_held(
    data: Any, place: Ref, options: dict[str, Any], held: str = "", *, replaces_table: bool = False
) -> Ref:
    """It spares the lake a file whose checksum is `held`."""
    from elt import readers

    note, reading = _split(place.table, options)
    note = structs.replace(note, replaces_table=replaces_table)
    if isinstance(data, Rows):
        reading = private_columns.for_source(place.table, data, reading)
        note = structs.replace(note, origin=str(data), from_database=True)
    with paths.private_scratch() as folder:
        return _offer(
            place, readers.data_to_parquet(data, folder, reading), reading, note, held=held
        )


def read(ref: Ref) -> Any:
    """A file of the lake as an Arrow table."""
    from elt.readers.columns import open_parquet

    with candidate.newest(ref) as found:
        return open_parquet(found.file).read()


def contents(table: str | None = None) -> list[Ref]:
    """Every partition in the lake, or of one table, in the order in which they were written.

    Rows and checksums are unknown until a file is read.
    """
    times = storage.times_under(layout.table_folder(table) if table else layout.RAW)
    files = sorted(times, key=lambda path: (times[path], file_names.name_order(path)))
    return [ref for ref in map(layout.place_at, files) if ref]


def _split(table: str, given: dict[str, Any]) -> tuple[Note, "Options"]:
    """The options for the load, and those for the reader."""
    for_load = {name: given.pop(name) for name in LOAD_OPTIONS if name in given}
    losses.check_share(for_load.get("most_deleted", 0))
    if for_load.get("revisions") not in (None, "replace", "add"):
        raise Refused("The option ", Option("revisions"), " takes 'replace' or 'add'.")
    for_load["force"] = bool(for_load.get("force"))
    for_load["most_deleted"] = float(for_load.get("most_deleted", losses.MOST_DELETED))
    options, plain = private_columns.options_for(table, given), json.dumps(given, default=list)
    note = Note(
        origin="Python", options=json.loads(plain), is_full=notices.is_full_run(), **for_load
    )
    return note, options


def _offer(
    place: Ref,
    converted: "Converted",
    options: "Options",
    note: Note,
    source: Path | None = None,
    held: str = "",
) -> Ref:
    private_columns.check(place.table, converted, options)
    if (ref := layout.describe(place, converted.path)).checksum == held:
        return ref
    note = structs.replace(
        note,
        inferred=converted.inferred_columns(options),
        is_sparse=converted.is_sparse,
        ends_mid_line=bool(converted.detected.get("ends_mid_line")),
        hashed=sorted(options.hashed),
        private=sorted(options.private),
    )
    if source and note.inferred and converted.plain:  # its private values must not reach the lake
        copy = candidate.converted_as_text(source, options, note.inferred)
        source = copy.rename(copy.with_name(candidate.AS_TEXT))
    versions.write(ref, converted.path, note, source if note.inferred else None)
    if converted.readings:
        state.change(ref.table, lambda known: known.add_readings(converted.readings))
    return ref
