"""Drops and hashes fields inside JSON columns, which options name like `customer.email`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from elt.errors import Option, Refused
from elt.readers.options import Options
from elt.readers.values import describe, from_json, to_json
from elt.tables import names, schema


def may_be_private(column: str, why: str) -> Refused:
    return Refused(
        f"The new column {column!r} {why}, which is private. Nothing was stored. Add it to ",
        Option("drop_columns"), " or ", Option("hash_columns"), ". If it is safe to store, add it to ",
        Option("keep_columns"), ".",
    )  # fmt: skip


class PrivateFields:
    def __init__(
        self, types: Mapping[str, schema.Type], options: Options, digest: Callable[[str], str]
    ) -> None:
        self.options, self.digest, self.found = options, digest, set[str]()
        self.paths = {
            p
            for p in options.private - types.keys()
            if types.get(p.partition(".")[0]) in (schema.JSON, schema.TEXT)
        }
        self.types, self.kept = types, set(map(names.fold, options.keep_columns))
        self.columns = {path.partition(".")[0] for path in self.paths}

    def cleaned(self, column: str, values: pa.Array) -> pa.Array:
        is_json = self.types[column] == schema.JSON
        texts = (
            text
            and (
                to_json(self._cleaned(from_json(text), column))
                if is_json
                else self._cleaned(text, column)
            )
            for text in values.to_pylist()
        )
        return pa.array(texts, pa.string()).cast(values.type)

    def _cleaned(self, value: Any, path: str) -> Any:
        """A path goes through lists."""
        if isinstance(value, list):
            return [self._cleaned(each, path) for each in value]
        if path in self.paths:
            return None if value is None else self.digest(describe(value)[1])
        if not (private := [each for each in self.paths if each.startswith(f"{path}.")]):
            return value
        if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
            with suppress(ValueError):
                return to_json(self._cleaned(from_json(value), path))
        if not isinstance(value, dict):
            return value
        below = {key: f"{path}.{names.fold(key)}" for key in value}
        for absent in (each for each in private if each not in below.values()):
            stem = _letters(absent.removeprefix(f"{path}."))
            for key, own in below.items():
                is_free = own in self.paths or own in self.kept
                if stem in _letters(key) and type(value[key]) is str and not is_free:
                    raise may_be_private(own, f"is named like {absent!r}")
        self.found.update(self.paths.intersection(below.values()))
        return {
            key: self._cleaned(value[key], own)
            for key, own in below.items()
            if not (own in self.paths and self.options.is_dropped(own))
        }


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
