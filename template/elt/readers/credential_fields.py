"""Leaves out the fields inside JSON columns that are named like credentials.

Each is known by its column and its own key, as `prefs.token` or, further down, `prefs.*.token`. The keys between
may be data, such as each session's id.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from elt.readers.columns import FileColumns, batch_rows, open_parquet
from elt.readers.options import Options
from elt.readers.values import to_json
from elt.tables import names, schema

Judge = Callable[[str, str], bool]  # from a field's name and its whole path: whether it goes


def without(file: Path, options: Options) -> tuple[Path, dict[str, bool]]:
    """Also returns the fields that it has met, each with whether it was left out."""
    kept, found = set(map(names.fold, options.keep_columns)), dict[str, bool]()
    if not (is_held := options.holds_field):
        return file, found

    def goes(name: str, path: str) -> bool:
        is_private = any(path.startswith(f"{each}.") for each in options.private)
        if is_private or path in options.private or (path in kept and name not in kept):
            return False
        if name not in found:
            found[name] = not (name in kept or is_held(name))
        return found[name]

    has = FileColumns(file)
    columns = [
        c for c, kind in has.types.items() if kind == schema.JSON and not options.is_dropped(c)
    ]
    for column in columns:
        for (values,) in has.batches([column]):
            for _, value in _suspects(values):
                _remove(value, column, column, goes)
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


def held_by(file: Path) -> set[str]:
    return set(without(file, Options(holds_field=lambda _: True))[1])


def _cleaned(column: str, values: pa.Array, goes: Judge) -> pa.Array:
    """Other rows keep their spelling, so a row's result does not depend on its neighbours."""
    texts = values.to_pylist()
    for position, value in _suspects(values):
        if _remove(value, column, column, goes):
            texts[position] = to_json(value)
    return pa.array(texts, pa.string()).cast(values.type)


def _suspects(values: pa.Array) -> Iterator[tuple[int, Any]]:
    import pyarrow.compute as pc  # a plain Parquet file is loaded without these

    from elt.readers.json_bulk import DECODER

    texts = values.cast(pa.string())
    may_have = pc.match_substring_regex(texts, names.CREDENTIAL_AS_KEY)
    for position in pc.indices_nonzero(may_have).to_pylist():
        yield position, DECODER.decode(texts[position].as_py())


def _remove(value: Any, column: str, path: str, goes: Judge) -> bool:
    """Whether it has removed anything."""
    removed = False
    if isinstance(value, list):
        for each in value:
            removed |= _remove(each, column, path, goes)
    for key in list(value) if isinstance(value, dict) else ():
        own = names.fold(key)
        name = f"{column}.{own}" if path == column else f"{column}.*.{own}"
        if names.is_credential(key) and goes(name, f"{path}.{own}"):
            del value[key]
            removed = True
        else:
            removed |= _remove(value[key], column, f"{path}.{own}", goes)
    return removed
