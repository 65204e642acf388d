"""The lake: one Parquet file for each partition, at `raw/<table>/<partition>.parquet`."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elt import notices, sources
from elt.errors import Option, Refused
from elt.lake import candidate, flips, guards, layout, storage
from elt.lake.candidate import Candidate, Note
from elt.lake.storage import files_under, location, root
from elt.project import paths
from elt.ref import Ref
from elt.sources.database import Rows
from elt.tables import file_names, losses
from elt.tables.partitions import WHOLE_TABLE

if TYPE_CHECKING:
    from elt.readers import Converted, Options

__all__ = ["contents", "fetch", "files_under", "location", "prepare", "read", "root", "write"]

# The options that are for the load, and not for a reader.
LOAD_OPTIONS = ("force", "most_deleted", "revisions")


def fetch(
    source: str | os.PathLike[str], *, table: str, partition: str = WHOLE_TABLE, **options: Any
) -> Ref:
    """Copy a file from HTTP(S), a path or an object store. `options` say how to read and load it."""
    with prepare(source, table=table, partition=partition, **options) as prepared:
        return prepared.offer()


def write(data: Any, *, table: str, partition: str = WHOLE_TABLE, **options: Any) -> Ref:
    """Store an Arrow table, a pandas or Polars DataFrame, or an iterable of dicts."""
    with prepare_rows(data, table=table, partition=partition, **options) as prepared:
        return prepared.offer()


def read(ref: Ref) -> Any:
    """A file of the lake as an Arrow table."""
    from elt.readers.columns import open_parquet

    with candidate.current(ref) as found:
        return open_parquet(found.file).read()


def contents(table: str | None = None) -> list[Ref]:
    """Every partition in the lake, or of one table, in the order in which they were written.

    Rows and checksums are unknown until a file is read.
    """
    times = storage.times_under(layout.table_folder(table) if table else layout.RAW)
    files = sorted(times, key=lambda path: (times[path], file_names.name_order(path)))
    return [ref for ref in map(layout.place_at, files) if ref]


@contextmanager
def prepare(
    source: str | os.PathLike[str], *, table: str, partition: str, **given: Any
) -> Iterator[Candidate]:
    """Download and convert a file, without putting it in the lake yet."""
    from elt import readers

    place = layout.place(table, partition)
    note, options = _settings(place.table, given)
    with paths.private_scratch() as folder:
        download, converted, modified = sources.read_whole(
            str(source), folder, lambda file: readers.file_to_parquet(file, options)
        )
        flips.check(place, converted.readings, options)
        origin = sources.without_secrets(str(source)).removeprefix(f"{paths.ROOT}/")
        note = replace(note, origin=origin, modified=modified.isoformat() if modified else "")
        yield _candidate(place, converted, options, note, download)


@contextmanager
def prepare_rows(data: Any, *, table: str, partition: str, **given: Any) -> Iterator[Candidate]:
    """The same for what `write` takes."""
    from elt import readers

    place = layout.place(table, partition)
    note, options = _settings(place.table, given)
    if isinstance(data, Rows):
        options = guards.for_source(place.table, data, options)
        note = replace(note, origin=str(data), from_database=True)
    with paths.private_scratch() as folder:
        yield _candidate(place, readers.data_to_parquet(data, folder, options), options, note)


def _settings(table: str, given: dict[str, Any]) -> tuple[Note, "Options"]:
    for_load = {name: given.pop(name) for name in LOAD_OPTIONS if name in given}
    note = Note("", datetime.now(UTC).isoformat(), origin="Python", **for_load)
    losses.check_share(note.most_deleted)
    if note.revisions not in (None, "replace", "add"):
        raise Refused("The option ", Option("revisions"), " takes 'replace' or 'add'.")
    options = guards.options_for(table, given)
    plain = json.loads(json.dumps(given, default=list))
    return replace(note, options=plain, is_full=notices.is_full_run()), options


def _candidate(
    place: Ref, converted: "Converted", options: "Options", note: Note, source: Path | None = None
) -> Candidate:
    guards.check_private(place.table, converted, options)
    ref = layout.describe(place, converted.path)
    note = replace(
        note,
        checksum=ref.checksum,
        inferred=candidate.inferred_columns(converted.path, options) if converted.inferred else [],
        is_sparse=converted.is_sparse,
        ends_mid_line=bool(converted.settled.get("ends_mid_line")),
        hashed=sorted(options.hashed),
    )
    return Candidate(
        ref, converted.path, note, source, converted.readings, has_private=bool(converted.plain)
    )
