"""Where a table's sync stands.

A checkpoint is saved before the load that it belongs to, under that load's partition and checksum. The
one that counts is that of the ledger's last file. So it commits with the load, and a warehouse that
`elt reload` has filled finds it again. With none that fits, all rows are read again.
"""

from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from typing import Any

Tagged = list[str]  # a value's type and its text

_PARSERS: dict[str, Any] = {
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "int": int,
    "float": float,
    "Decimal": Decimal,
    "bytes": bytes.fromhex,
}


@dataclass(frozen=True)
class Checkpoint:
    key: list[str] = field(default_factory=list)
    cursor: str = ""
    greatest: Tagged | None = None  # the greatest cursor that has been read
    since: Tagged | None = None  # where the next read starts
    # For a number: pairs of a time and the greatest cursor then, from which `since` is worked out.
    watermarks: list[tuple[float, Tagged | None]] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)
    types: dict[str, str] = field(default_factory=dict)  # in the source
    primary_key: list[str] = field(default_factory=list)  # likewise
    former_columns: list[str] = field(default_factory=list)
    unfinished: dict[str, Any] | None = None  # a read in chunks, and how far it has come
    seen: str = ""  # the checksum of the file that lists the rows which will be read again
    rows_when_compact: int = 0
    # The cursor and the key of the row that changed last, and of some before it. They show a restore.
    last_changes: list[list[Tagged]] = field(default_factory=list)


def tagged(value: Any) -> Tagged | None:
    if value is None:
        return None
    return [type(value).__name__, value.hex() if isinstance(value, bytes) else str(value)]


def untagged(value: Tagged | None) -> Any:
    return value and _PARSERS.get(value[0], str)(value[1])


def file_id(partition: str, checksum: str) -> str:
    return f"{partition} {checksum}"
