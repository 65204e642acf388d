"""Merged cells, of which a workbook stores only the first."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from openpyxl.utils import range_boundaries

from elt.errors import Option, Refused

_NUMBER = re.compile(r"-?[\d.,]+(e[-+]\d+)?")


def with_merged_cells(
    body: list[pa.RecordBatch], ranges: Sequence[str], header: Sequence[str], choice: str | None
) -> list[pa.RecordBatch]:
    """Text that is merged downwards stands for each of its rows. Anything else needs `choice`."""
    if not (ranges and body) or choice == "first":
        return body
    cells = pa.Table.from_batches(body)
    lines = set(cells["line"].unique().to_pylist())
    last_line = max(lines)
    edges = {name: range_boundaries(name) for name in ranges}
    at_a_top = pc.is_in(
        cells["line"], pa.array({top for _, top, _, _ in edges.values()}, pa.int32())
    )
    stored = {(c["line"], c["column"]): c for c in cells.filter(at_a_top).to_pylist()}
    added = []
    for name, (left, top, right, bottom) in edges.items():
        if not (first := stored.get((top, left - 1))):
            continue
        # A merge may only make a row taller or a column wider.
        rows = [line for line in range(top, min(bottom, last_line) + 1) if line in lines]
        columns = [left - 1, *(i for i in range(left, min(right, len(header))) if header[i])]
        if not choice and (columns[1:] or (rows[1:] and _NUMBER.fullmatch(first["text"]))):
            raise Refused(
                f"The cells {name} are merged, and their value may be meant for each of them, or only "
                "once. Give the option ", Option("merged_cells", "fill"), " or ",
                Option("merged_cells", "first"), ".",
            )  # fmt: skip
        added += [first | {"line": line, "column": i} for line in rows for i in columns][1:]
    if not added:
        return body
    more = pa.Table.from_pylist(added, cells.schema)
    # Some programs keep a value in the hidden cells too.
    shown = cells.join(more.select(["line", "column"]), ["line", "column"], join_type="left anti")
    whole = pa.concat_tables([shown.select(cells.schema.names), more])
    return list(
        whole.sort_by([("line", "ascending"), ("column", "ascending")])
        .combine_chunks()
        .to_batches()
    )
