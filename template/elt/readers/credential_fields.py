"""Leaves out the fields inside JSON columns that are named like credentials.

Each is known by its column and its own key, as `prefs.token` or, further down, `prefs.*.token`. The keys between
may be data, such as each session's id.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from elt.readers.columns import FileColumns, batch_rows, open_parquet
from elt.readers.options import Options
from elt.readers.values import from_json, to_json
from elt.tables import names, schema

Judge = Callable[[str], bool]  # whether the field with this path goes


def name_of(path: str) -> str:
    column, *keys = path.split(".")
    return f"{column}.*.{keys[-1]}" if keys[1:] else path


def without(file: Path, options: Options) -> tuple[Path, dict[str, bool]]:
    """Also returns the fields that it has met, each with whether it was left out."""
    kept, found = set(map(names.fold, options.keep_columns)), dict[str, bool]()
    if not (is_held := options.holds_field):
        return file, found

    def goes(path: str) -> bool:
        if any(f"{path}.".startswith(f"{each}.") for each in options.private):
            return False
        if (name := path if path in kept else name_of(path)) not in found:
            found[name] = not (name in kept or is_held(name))
        return found[name]

    has = FileColumns(file)
    columns = [
        c for c, kind in has.types.items() if kind == schema.JSON and not options.is_dropped(c)
    ]
    for column in columns:
        for (values,) in has.batches([column]):
            for _, value in _suspects(values):
                _remove(value, column, goes)
    if not any(found.values()):
        return file, found
    source, target = open_parquet(file), file.with_name("without-credentials.parquet")
    given = has.given_names
    with pq.ParquetWriter(target, source.schema_arrow) as writer:
        for batch in source.iter_batches(batch_rows(source)):
            arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
            arrays |= {given[c]: _cleaned(c, arrays[given[c]], goes) for c in columns}
            writer.write_batch(pa.record_batch([*arrays.values()], schema=source.schema_arrow))
    return target, found


def held_by(file: Path, options: Options) -> set[str]:
    return set(without(file, replace(options, holds_field=lambda _: True))[1])


def _cleaned(column: str, values: pa.Array, goes: Judge) -> pa.Array:
    """Other rows keep their spelling, so a row's result does not depend on its neighbours."""
    texts = values.to_pylist()
    for position, value in _suspects(values):
        if _remove(value, column, goes):
            texts[position] = to_json(value)
    return pa.array(texts, pa.string()).cast(values.type)


def _suspects(values: pa.Array) -> Iterator[tuple[int, Any]]:
    import pyarrow.compute as pc  # a plain Parquet file is loaded without it

    texts = values.cast(pa.string())
    may_have = pc.match_substring_regex(texts, names.CREDENTIAL_AS_KEY)
    for position in pc.indices_nonzero(may_have).to_pylist():
        yield position, from_json(texts[position].as_py())


def _remove(value: Any, path: str, goes: Judge) -> bool:
    """Whether it has removed anything."""
    removed = False
    if isinstance(value, list):
        for each in value:
            removed |= _remove(each, path, goes)
    for key in list(value) if isinstance(value, dict) else ():
        own = f"{path}.{names.fold(key)}"
        may_be_one = names.is_credential(key) and not isinstance(value[key], bool | None)
        if may_be_one and goes(own):
            del value[key]
            removed = True
        else:
            removed |= _remove(value[key], own, goes)
    return removed
