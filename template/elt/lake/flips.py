"""Refuses a file whose dates or numbers prove that earlier files may have been misread."""

from collections.abc import Collection, Mapping

import pyarrow.compute as pc

from elt.errors import Option, Refused
from elt.lake import candidate, layout, storage
from elt.readers import Options
from elt.readers.columns import FileColumns
from elt.ref import Ref
from elt.tables import schema
from elt.wording import some_of


def check(place: Ref, readings: Mapping[str, Mapping[str, str]], options: Options) -> None:
    for column, shown in readings.items():
        earlier, given = options.earlier.get(column, {}), options.for_column(column)
        for option in ("date_order", "decimal"):
            value, before = shown.get(option), earlier.get(option)
            if not (value and before) or value in before or getattr(given, option):
                continue
            # A decimal mark decides only files with the same separator.
            is_alike = shown.get("delimiter", ",") in earlier.get("delimiter", ",")
            if doubted := (option == "date_order" or is_alike) and _in_doubt(
                place, option, options
            ):
                raise Refused(
                    f"Column {column!r} has the {option} {value!r} in this file, but {before[0]!r} in "
                    f"earlier ones, so {some_of(doubted, 200)} of raw.{place.table} may have been "
                    "misread. Check that, and load it again with the right ", Option(option),
                    ". Then load this file with ", Option(option, value), ".",
                )  # fmt: skip


def _in_doubt(place: Ref, option: str, options: Options) -> list[str]:
    files = storage.files_under(layout.table_folder(place.table))
    others = [
        ref for ref in map(layout.place_at, files) if ref and ref.partition != place.partition
    ]
    columns = [column for column, shown in options.earlier.items() if option in shown]
    return [ref.partition for ref in others if option == "decimal" or _may_be_swapped(ref, columns)]


def _may_be_swapped(ref: Ref, columns: Collection[str]) -> bool:
    """Whether the partition has dates, and none whose day is past the twelfth."""
    with candidate.newest(ref) as found:
        file = FileColumns(found.file)
        dated = [c for c in columns if file.types.get(c) in (schema.DATE, schema.TIMESTAMP)]
        batches = file.batches(dated) if dated else ()
        days = [pc.max(pc.day(values)).as_py() or 0 for arrays in batches for values in arrays]
    return 0 < max(days, default=0) <= 12
