"""`elt drop`"""

from argparse import Namespace

from elt import warehouse
from elt.cli.models import rebuild
from elt.cli.output import confirm
from elt.errors import EltError
from elt.pipeline import drop


def main(args: Namespace) -> None:
    removal = drop.plan(args.table, args.partition)
    with warehouse.opened(removal.table) as held:
        if held and not held.is_ours:
            print(f"This project did not make the warehouse's raw.{removal.table}, so that stays.")
    print(f"This removes {removal}.")
    print("Its models keep those rows." if args.no_dbt else "Its models lose those rows too.")
    if removal.partitions is None:
        print("Snapshots keep them, and so do models that gather history.")
    print("To read a source again instead, run its DAG with --full.")
    if removal.partitions is None:
        print("On Postgres and Redshift, this project's views over it are dropped.")
    print(
        f"The lake keeps the files for [elt] lake_keep_days, and `elt undo {removal.table}` brings them back."
    )
    confirm(args, "Nothing was removed.")
    removal.remove_rows()
    if not args.no_dbt:
        try:
            # While the table is still there.
            rebuild(args.project, removal.table, with_snapshots=False)
        except EltError as error:
            retry = "elt reload" if removal.partitions else f"elt drop {removal.table}"
            raise EltError(
                f"{error}\nThe marts still hold the rows. Mend or delete what failed, and run: {retry}. "
                f"Or bring the rows back: elt undo {removal.table}"
            ) from None
    removal.remove_table()
    again = "unless its `skip` names it" if removal.partitions else "unless you remove the DAG"
    print(f"Removed. If the source still has it, its DAG loads it again, {again}.")
