"""`elt export`"""

from argparse import Namespace
from datetime import UTC, datetime

from elt import sources
from elt.pipeline.export import export


def main(args: Namespace) -> None:
    print(export(args.model, sources.absolute(args.to), datetime.now(UTC), force=args.force))
