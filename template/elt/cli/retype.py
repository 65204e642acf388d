"""`elt retype`"""

from argparse import Namespace

from elt.cli.models import rebuild
from elt.pipeline.retype import retype


def main(args: Namespace) -> None:
    table = args.table.removeprefix("raw.")
    how = {name: value for name in ("decimal", "date_order") if (value := getattr(args, name))}
    retype(table, dict(args.types), lambda loaded: print(loaded, flush=True), **how)
    types = ", ".join(f"{column} is {kind}" for column, kind in args.types)
    print(f"In raw.{table}, {types}. Later files are read so too.", flush=True)
    if not args.no_dbt:
        rebuild(args.project, table)
