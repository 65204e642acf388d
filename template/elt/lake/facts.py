"""Small facts about the whole project, in `facts/`."""

from collections.abc import Callable
from datetime import datetime

from msgspec import Struct

from elt.lake import documents

FOLDER = "facts"


class Facts(Struct, omit_defaults=True):
    grants: set[str] = set()  # the roles of `elt grant`
    backups: dict[str, datetime] = {}  # by target, when the last one began
    published: dict[str, datetime] = {}  # by relation, with no prefix


def read() -> Facts:
    return documents.read(FOLDER, Facts)


def change(edit: Callable[[Facts], object]) -> None:
    documents.change(FOLDER, Facts, edit)
