"""When a table loses so many rows at once that its source is probably broken."""

from elt.errors import Option, Refused

MOST_DELETED = 0.5
FEW_ROWS = 3  # to lose so many is ordinary, whatever their share
RECORDS_THAT_TELL = 10  # a field that so many records all had is no optional one


def check_share(most: object) -> None:
    if not (isinstance(most, int | float) and 0 <= most <= 1):
        raise Refused("The option ", Option("most_deleted"), " takes a share from 0 to 1.")


def is_too_many(before: int, after: int, most: float, *, from_database: bool) -> bool:
    """A broken export is often empty, however small the table. A database's answer is whole."""
    lost = before - after
    return lost > most * before and (lost > FEW_ROWS or not (after or from_database))
