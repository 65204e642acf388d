"""The files that were sent out, in `exports/`."""

from datetime import datetime

from msgspec import Struct

from elt.lake import documents, layout
from elt.tables import names

MOST_FILES = 1000  # that are listed, of one export


class Sent(Struct, frozen=True, omit_defaults=True):
    at: datetime
    rows: int
    version: str  # a digest of what was published
    run: str = ""
    is_placed: bool = True  # False from just before it appears


class Export(Struct, omit_defaults=True):
    relation: str = ""
    target: str = ""  # with its placeholders
    files: dict[str, Sent] = {}  # by address
    older: int = 0  # so many more are no longer listed


def read_all() -> list[Export]:
    found = documents.read_all(layout.EXPORTS, Export).values()
    return sorted(
        (each for each in found if each.files), key=lambda each: (each.relation, each.target)
    )


def note(relation: str, target: str, address: str, sent: Sent) -> None:
    def edit(known: Export) -> None:
        known.relation, known.target, known.files[address] = relation, target, sent
        for old in sorted(known.files, key=lambda each: known.files[each].at)[:-MOST_FILES]:
            del known.files[old]
            known.older += 1

    documents.change(_folder(relation, target), Export, edit)


def _folder(relation: str, target: str) -> str:
    return f"{layout.EXPORTS}/{names.digest(f'{relation} {target}', 16)}"
