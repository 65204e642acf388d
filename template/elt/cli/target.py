"""Says where a command is about to write."""

import sys

from elt import warehouse
from elt.project import settings


def description() -> str:
    prefix = settings.schema_prefix()
    return f"Writing to {warehouse.connect()}" + (f", in the schemas {prefix}*" if prefix else "")


def announce_warehouse() -> None:
    print(description(), file=sys.stderr, flush=True)
