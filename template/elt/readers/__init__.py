"""Turns files and in-memory data into Parquet that the loader takes, changing no value."""

import logging
import shutil
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from elt.errors import Refused
from elt.project import paths
from elt.readers import arrow, credential_fields, pgp
from elt.readers.archives import unpacked
from elt.readers.columns import FileColumns
from elt.readers.options import SUFFIXES, Options
from elt.tables import names, schema

__all__ = ["Converted", "JsonLines", "Options", "data_to_parquet", "file_to_parquet"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Converted:
    path: Path
    detected: dict[str, Any]  # options that make another file read the same way
    inferred: bool  # False where the input has types of its own
    is_sparse: bool = False  # of records, which may leave a key out
    plain: Path | None = (
        None  # where any column is private, or a row erased: the same rows, with all their values
    )
    private_fields: Sequence[str] = ()  # that it had inside JSON
    credential_fields: Mapping[str, bool] = field(default_factory=dict)  # whether each was left out

    @property
    def source_columns(self) -> list[str]:
        """The dropped ones too."""
        return [*FileColumns(self.plain or self.path).types, *self.private_fields]

    @property
    def readings(self) -> dict[str, dict[str, str]]:
        """The date order or decimal mark that each column has shown."""
        return dict(self.detected.get("by_column", {}))

    def inferred_columns(self, options: Options) -> list[str]:
        """Those that a reader, and not the user, made other than text."""
        types = FileColumns(self.path).types if self.inferred else {}
        typed = (c for c, kind in types.items() if kind not in (schema.TEXT, schema.NULL))
        return [column for column in typed if not options.declared(column)]


@dataclass(frozen=True)
class JsonLines:
    """That another process is still writing. Reading them meanwhile uses a second core."""

    pieces: Callable[[], Generator[bytes, None, None]]  # each of whole lines
    fields: Sequence[str]  # that become columns, even if no record has them


def file_to_parquet(file: Path, options: Options) -> Converted:
    """The result is `file` itself if that needs no change, and else a new file beside it."""
    if pgp.is_encrypted(file):
        with paths.private_scratch() as folder:
            path, detected, file_format = _unpack_and_read(
                pgp.decrypted(file, options.pgp_key, folder), options
            )
            path = Path(shutil.move(path, file.with_name("converted.parquet")))
    else:
        path, detected, file_format = _unpack_and_read(file, options)
    _warn_of_unused_types(path, options)
    is_sparse = file_format in ("json", "jsonl")
    return _without_private(Converted(path, detected, file_format != "parquet", is_sparse), options)


def _unpack_and_read(file: Path, options: Options) -> tuple[Path, dict[str, Any], str]:
    first, *others = unpacked(file, options.member)
    if not others:
        return _read(first[1], options)
    from elt.readers import parts

    return parts.convert([first, *others], file.with_name("converted.parquet"), options, _read)


def _read(file: Path, options: Options) -> tuple[Path, dict[str, Any], str]:
    target, detected = file.with_name("converted.parquet"), {}
    file_format = options.format or _format_of(file)
    match file_format:
        case "parquet":
            target = arrow.convert_file(file, target, options)
        case "xlsx":
            from elt.readers import excel

            detected = excel.convert(file, target, options)
        case "json" | "jsonl":
            from elt.readers import json_file

            detected = json_file.convert(file, target, options)
        case kind:
            from elt.readers import delimited

            detected = delimited.convert(file, target, options, tabs=kind == "tsv")
    return target, detected, file_format


def data_to_parquet(data: Any, folder: Path, options: Options) -> Converted:
    from elt.readers import records

    target = folder / "converted.parquet"
    if isinstance(data, JsonLines):
        from elt.readers import json_file

        with closing(data.pieces()) as pieces:
            detected = json_file.convert_pieces(pieces, data.fields, target, options)
        _warn_of_unused_types(target, options)
        return _without_private(Converted(target, detected, inferred=True, is_sparse=True), options)
    if is_database := hasattr(type(data), "declared_types"):  # rows of a database
        given = {options.stored_name(column): kind for column, kind in options.types.items()}
        declared = {options.stored_name(c): kind for c, kind in data.declared_types().items()}
        data, options = data.read(options), replace(options, types=declared | given)
    if stream := is_database and hasattr(data, "batches") and data:
        arrow.write(stream.schema, stream.batches, target, options)
    elif (stream := arrow.stream_of(data)) is not None:
        arrow.write(stream.schema, stream, target, options)
    elif isinstance(data, Iterable) and not isinstance(data, str | bytes | Mapping):
        records.convert(data, target, options)
    else:
        raise Refused(
            f"Cannot write a {type(data).__name__}. "
            "Give an Arrow table, a DataFrame, or an iterable of dicts."
        )
    _warn_of_unused_types(target, options)
    is_sparse = stream is None and not is_database
    return _without_private(Converted(target, {}, stream is None, is_sparse), options)


def _without_private(converted: Converted, options: Options) -> Converted:
    if options.erased:
        from elt.readers import erasure

        if (kept := erasure.without(converted.path, options.erased)) != converted.path:
            converted = replace(converted, path=kept, plain=kept)
    path, found = credential_fields.without(converted.path, options)
    plain = converted.plain if path == converted.path else converted.path
    converted = replace(converted, path=path, plain=plain, credential_fields=found)
    if not (options.private or any(map(options.is_withheld, converted.source_columns))):
        return converted
    from elt.readers.private import without_private_values

    path, fields = without_private_values(converted.path, options)
    return replace(converted, path=path, plain=converted.path, private_fields=fields)


def _start_of(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(512)


def _format_of(file: Path) -> str:
    start = _start_of(file).removeprefix(b"\xef\xbb\xbf").lstrip()
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise Refused("It is an old or a password-protected workbook. Save it as plain .xlsx.")
    if start.lower().startswith((b"<!doctype", b"<html", b"<?xml")):
        raise Refused("It is a web page or XML, not a table. Check the address and the login.")
    if start.startswith(b"-----BEGIN PGP") or file.suffix.lower() in (".pgp", ".gpg"):
        raise Refused(
            "It is a PGP key or a signed text, or is encrypted inside an archive. Unpack it first."
        )
    if start.startswith(b"PK\x03\x04"):
        return "xlsx"
    if named := SUFFIXES.get(file.suffix.lower().lstrip(".")):
        return named
    return "parquet" if start[:4] == b"PAR1" else "json" if start[:1] in (b"[", b"{") else "csv"


def _warn_of_unused_types(file: Path, options: Options) -> None:
    # No error, because a column may be missing from one month's file.
    for column in options.types:
        if options.stored_name(column) not in (*FileColumns(file).types, *names.DIGESTS):
            log.warning("The option `types` names %r, which is not in this file.", column)
