"""Shares the first read of a large table among tasks, and among each one's cores, by ranges of its key.

They only put files into the lake, each from a snapshot of its own. The sync after them loads those, and
compares the table with its source as always. So the ranges need not meet exactly.
"""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import sqlalchemy as sa

from elt import readers
from elt.lake import layout, private_columns, state, versions
from elt.lake.forgetting import catch_up
from elt.lake.records import Note
from elt.pipeline.sync import DatabaseSync
from elt.pipeline.sync.database import shared_sources, sync_options
from elt.pipeline.sync.options import options_for
from elt.pipeline.sync.plans import Place
from elt.pipeline.sync.reader import PART_ROWS, Source
from elt.project import paths
from elt.sources.database import Rows
from elt.tables import partitions

LARGE_ROWS = 1_000_000
MOST_THREADS = 4
PARTS_OF_A_RANGE = 10_000  # so many names of partitions are set aside for each


def read(plan: DatabaseSync, share: int, shares: int) -> int:
    """Returns how many rows it has read, which is none after the first run."""
    loaded = [t for t, known in state.read_all().items() if known.is_synced or known.proven_at]
    sources = {
        t: each
        for t, each in shared_sources(plan).items()
        if t not in loaded and len(plan.keys[t] or ()) == 1
    }
    rows, threads = 0, min(os.cpu_count() or 1, MOST_THREADS)
    for table, source in sources.items():
        if (source.estimated_rows() or 0) < LARGE_ROWS or not source.server.has_typed_results:
            continue
        whole = _source(plan, table, source)
        if not (whole.has_unique_key and whole.maybe_digests and whole.digests.is_key):
            continue
        key: Any = sa.literal_column(whole.digests.key_digest)
        low, high = source.server.one(
            source.server.select(source.origin, sa.func.min(key), sa.func.max(key))
        )
        if low is None:
            continue
        state.update(table, lacks_rows="has not been read to its end")
        ends = [
            low + (high + 1 - low) * n // (shares * threads) for n in range(shares * threads + 1)
        ]
        ranges = [
            (share * MOST_THREADS + n, *ends[share * threads + n :][:2]) for n in range(threads)
        ]
        with ThreadPoolExecutor(threads) as pool, paths.private_scratch() as folder:
            own = [_source(plan, table, plan.sources()[table]) for _ in ranges]
            rows += sum(pool.map(partial(_read_range, folder), own, ranges))
    return rows


def _source(plan: DatabaseSync, table: str, rows: Rows) -> Source:
    options = sync_options(
        rows, table, plan.keys[table], options_for(rows, table, plan.how().reading)
    )
    return Source(
        rows, Place(table), [options.stored_name(c) for c in plan.keys[table] or ()], options
    )


def _read_range(folder: Path, source: Source, numbered: tuple[int, ...]) -> int:
    (number, low, high), rows, options = numbered, 0, source.options
    with source.server.snapshot(), source.server.row_security(options.row_security):
        selection = source.all_of(
            [f"{source.digests.key_digest} >= {low} and {source.digests.key_digest} < {high}"]
        )
        for count, part in enumerate(selection.in_parts(PART_ROWS, options), 1):
            converted = readers.data_to_parquet(part, Path(mkdtemp(dir=folder)), options)
            private_columns.check(source.place.table, converted, options)
            place = layout.place(
                source.place.table, partitions.numbered(number * PARTS_OF_A_RANGE + count)
            )
            ref = layout.describe(place, converted.path)
            note = Note(
                origin=str(source.source),
                private=sorted(options.private),
                force=True,
                is_sync=True,
                key=source.key,
            )
            versions.write(ref, converted.path, note)
            catch_up(ref, options.erased)
            shutil.rmtree(converted.path.parent)
            rows += ref.rows
    return rows
