"""`elt undo`"""

from argparse import Namespace

from elt.cli.models import rebuild
from elt.cli.output import confirm
from elt.pipeline import undo


def main(args: Namespace) -> None:
    undoing = undo.plan(args.table, args.partition, args.shard)
    print(undoing)
    confirm(args, "Nothing was changed.")
    undoing.run()
    further = " Run this again to go one step further." * undoing.leaves_a_step
    print(f"Taken back.{further}", flush=True)
    if not args.no_dbt:
        rebuild(args.project, undoing.table)
