"""`elt reload`: fills a new warehouse from the lake, with no download from any source."""

import logging
import sys
from argparse import Namespace

from elt import dbt, lake, warehouse
from elt.errors import Refused


def main(args: Namespace) -> None:
    refs, refused = lake.contents(), 0
    if not refs:
        raise Refused(f"The lake at {lake.location()} has no raw files. Run a DAG first.")
    for ref in refs:
        try:
            print(warehouse.load(ref), flush=True)
        except Refused as error:
            refused += 1
            print(f"{ref.path}: {error}", file=sys.stderr)
    if refused:
        raise Refused(f"{refused} of {len(refs)} files were refused, and the others loaded.")
    if not args.no_dbt:
        logging.getLogger(dbt.__name__).setLevel(logging.WARNING)
        print(dbt.build()[0])
