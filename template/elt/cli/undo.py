"""`elt undo`"""

from argparse import Namespace

from elt.cli.models import rebuild
from elt.cli.output import confirm
from elt.pipeline import undo


def main(args: Namespace) -> None:
    undoing = undo.plan(args.table, args.partition)
    print(undoing)
    confirm(args, "Nothing was changed.")
    undoing.run()
    print("Taken back. Run this again to go one step further.", flush=True)
    if not args.no_dbt:
        rebuild(args.project, undoing.table)
