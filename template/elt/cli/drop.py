"""`elt drop`"""

import os
import sys
from argparse import Namespace

from elt.cli.models import rebuild
from elt.errors import EltError, Refused
from elt.pipeline import drop


def main(args: Namespace) -> None:
    removal = drop.plan(args.table, args.partition)
    print(f"This removes {removal}.")
    print("Its models keep those rows." if args.no_dbt else "Its models lose those rows too.")
    print("To read a source again instead, run its DAG with --full.")
    if removal.partitions is None:
        print("On Postgres and Redshift, the views over it are dropped.")
    if not args.yes:
        print("It cannot be undone. Go on? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise Refused("Nothing was removed. Answer y, or give --yes.")
    removal.remove_rows()
    if not args.no_dbt:
        # A failed test would keep the marts after it from following.
        os.environ["DBT_EXCLUDE_RESOURCE_TYPES"] = "test"
        try:
            rebuild(
                args.project, removal.table, with_snapshots=False
            )  # while the table is still there
        except EltError as error:
            retry = "elt reload" if removal.partitions else f"elt drop {removal.table}"
            raise EltError(
                f"{error}\nThose models, and the ones after them, still hold the rows. "
                f"Mend or delete them, and run: {retry}"
            ) from None
    removal.remove_table()
    again = "unless its `skip` names it" if removal.partitions else "unless you remove the DAG"
    print(f"Removed. If the source still has it, its DAG loads it again, {again}.")
