"""Drops and hashes fields inside JSON columns, which options name like `customer.email`."""

from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from elt.readers.json_bulk import DECODER
from elt.readers.options import Options
from elt.readers.values import describe, to_json
from elt.tables import names, schema


class PrivateFields:
    def __init__(
        self, types: Mapping[str, schema.Type], options: Options, digest: Callable[[str], str]
    ) -> None:
        self.options, self.digest, self.found = options, digest, set[str]()
        self.paths = {
            p
            for p in options.private - types.keys()
            if types.get(p.partition(".")[0]) == schema.JSON
        }
        self.columns = {path.partition(".")[0] for path in self.paths}

    def cleaned(self, column: str, values: pa.Array) -> pa.Array:
        texts = (
            text and to_json(self._cleaned(DECODER.decode(text), column))
            for text in values.to_pylist()
        )
        return pa.array(texts, pa.string()).cast(values.type)

    def _cleaned(self, value: Any, path: str) -> Any:
        """A path goes through lists."""
        if isinstance(value, list):
            return [self._cleaned(each, path) for each in value]
        if path in self.paths:
            return None if value is None else self.digest(describe(value)[1])
        if not (
            isinstance(value, dict) and any(each.startswith(f"{path}.") for each in self.paths)
        ):
            return value
        below = {key: f"{path}.{names.fold(key)}" for key in value}
        self.found.update(self.paths.intersection(below.values()))
        return {
            key: self._cleaned(value[key], own)
            for key, own in below.items()
            if not (own in self.paths and self.options.is_dropped(own))
        }
