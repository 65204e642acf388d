"""The parts of one export as one table. Each is read as a file is, and what one shows holds for all."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from elt.errors import Ambiguous, Option, Refused
from elt.readers.columns import FileColumns, arrow_type
from elt.readers.options import Options
from elt.tables import schema

# Gives a file of Parquet, the options that it has shown, and the format that it had.
Read = Callable[[Path, Options], tuple[Path, dict[str, Any], str]]


def convert(
    parts: list[tuple[str, Path]], target: Path, options: Options, read: Read
) -> tuple[Path, dict[str, Any], str]:
    done: dict[str, tuple[Path, dict[str, Any], str]] = {}

    def read_part(name: str, file: Path, given: Options) -> None:
        try:
            done[name] = read(file, given)
        except Refused as error:
            raise type(error)(f"In {name}: ", *error.args) from None

    for name, file in parts:
        try:
            read_part(name, file, options)
        except Ambiguous:
            continue
    shown = _shown({name: detected for name, (_, detected, _) in done.items()})
    earlier = {c: {option: [value] for option, value in each.items()} for c, each in shown.items()}
    options = replace(options, earlier={**options.earlier, **earlier})
    for name, file in parts:
        if name not in done:
            read_part(name, file, options)
    files = {name: FileColumns(done[name][0]) for name, _ in parts}
    _, detected, file_format = done[parts[0][0]]
    if file_format not in ("json", "jsonl"):  # records may leave a key out
        _check_same_columns(files)
    types = _common_types(list(files.values()))
    for name, file in parts:
        own = files[name].types
        texts = [c for c in own if types[c] == schema.TEXT != own[c] and files[name].has_values(c)]
        if texts:  # from the part itself, since 7 may have been 007
            read_part(
                name,
                file,
                replace(options, types={**options.types, **dict.fromkeys(texts, "text")}),
            )
            files[name] = FileColumns(done[name][0])
    _join(list(files.values()), types, target)
    agreed = {
        k: v for k, v in detected.items() if all(d.get(k, v) == v for _, d, _ in done.values())
    }
    agreed.pop("types", None)
    agreed["ends_mid_line"] = any(each.get("ends_mid_line") for _, each, _ in done.values())
    return target, agreed | {"by_column": shown}, file_format


def _shown(detected: dict[str, dict[str, Any]]) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = {}
    for name, each in detected.items():
        for column, readings in each.get("by_column", {}).items():
            for option, value in readings.items():
                before = found.setdefault(column, {}).setdefault(option, value)
                if before != value and option in ("date_order", "decimal"):
                    raise Refused(
                        f"In {name}, the column {column!r} has the {option.replace('_', ' ')} {value!r}, and in another part "
                        f"{before!r}. So they are not one export. Load them apart, with ", Option("member"), ".",
                    )  # fmt: skip
    return found


def _check_same_columns(files: dict[str, FileColumns]) -> None:
    (first, wanted), *others = files.items()
    for name, file in others:
        if file.types.keys() != wanted.types.keys():
            raise Refused(
                f"{name} has other columns than {first}. Choose the parts of one table with ", Option("member"),
                ". Each part needs the header. If none has one, give ", Option("header_line", 0), ".",
            )  # fmt: skip


class _SoFar:
    def __init__(self, files: list[FileColumns], types: dict[str, schema.Type]) -> None:
        self.files, self.types = files, types

    def has_values(self, column: str) -> bool:
        return any(column in file.types and file.has_values(column) for file in self.files)

    def largest(self, column: str) -> int | Decimal:
        return max(
            f.largest(column) for f in self.files if column in f.types and f.has_values(column)
        )


def _common_types(files: list[FileColumns]) -> dict[str, schema.Type]:
    """As a table would widen for one after the other. Where that fails, text holds all."""
    types = dict(files[0].types)
    for number, file in enumerate(files[1:], 1):
        texts = schema.conflicts(_SoFar(files[:number], types), file)
        others = _SoFar([file], {c: kind for c, kind in file.types.items() if c not in texts})
        types = schema.plan_load("", _SoFar(files[:number], types), others).types
        types |= dict.fromkeys(texts, schema.TEXT)
    return types


def _join(files: list[FileColumns], types: dict[str, schema.Type], target: Path) -> None:
    spelled = {c: name for file in reversed(files) for c, name in file.given_names.items()}
    fields = pa.schema((spelled[column], arrow_type(kind)) for column, kind in types.items())

    def arrays(file: FileColumns) -> Iterator[list[pa.Array]]:
        for batch in file.batches(list(file.types)):
            own, rows = dict(zip(file.types, batch, strict=True)), len(batch[0])
            yield [
                own[c].cast(field.type)
                if c in own and own[c].null_count < rows
                else pa.nulls(rows, field.type)
                for c, field in zip(types, fields, strict=True)
            ]

    with pq.ParquetWriter(target, fields) as writer:
        for file in files:
            for each in arrays(file):
                writer.write_batch(pa.record_batch(each, schema=fields))
