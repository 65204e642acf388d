"""`elt load`"""

from argparse import Namespace
from pathlib import Path

from elt import lake, warehouse
from elt.cli.parser import reader_options
from elt.errors import Refused
from elt.readers import archives
from elt.tables.partitions import WHOLE_TABLE


def main(args: Namespace) -> None:
    given = archives.without_member(args.file, options := reader_options(args))
    source = given if "://" in given else Path(given).expanduser().absolute()
    place = {"table": args.table, "partition": args.partition}
    if args.partition == WHOLE_TABLE and not args.force:
        _check_has_no_partitions(args.table)
    ref = lake.fetch(source, **place, force=args.force, **options)
    print(warehouse.load(ref, accept=args.force, keep_refused=False))


def _check_has_no_partitions(table: str) -> None:
    held = [ref.partition for ref in lake.contents(table)]
    if WHOLE_TABLE not in held and held:
        raise Refused(
            f"raw.{table} has partitions, such as {held[-1]}, and beside them the rows of `all` may count "
            "twice. Name the one to load with --partition, or give --force."
        )
