"""Where a table's sync stands.

A checkpoint is saved before the load that it belongs to, under that load's partition and checksum. The
one that counts is that of the ledger's last file. So it commits with the load, and a warehouse that
`elt reload` has filled finds it again. With none that fits, the table is compared with its source.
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
    seen: str = ""  # the checksum of the file that lists the rows which will be read again
    rows_when_compact: int = 0
    base: str = ""  # no row before this partition takes the place of another
    # For comparisons: how slots are computed, how many make a bucket, and for about how many rows.
    form: str = ""
    width: int = 0
    rows: int = 0
    total: str = (
        ""  # the source's rows and marks when it last equalled the table, unless that has changed
    )
    position: list[Any] = field(default_factory=list)  # of an API's first read, until it has ended
    wal: list[str] = field(default_factory=list)  # see `Following.position`


def tagged(value: Any) -> Tagged | None:
    if value is None:
        return None
    return [type(value).__name__, value.hex() if isinstance(value, bytes) else str(value)]


def untagged(value: Tagged | None) -> Any:
    return value and _PARSERS.get(value[0], str)(value[1])


def file_id(partition: str, checksum: str) -> str:
    return f"{partition} {checksum}"
