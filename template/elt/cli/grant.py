"""`elt grant`"""

from argparse import Namespace

from elt import warehouse
from elt.project import settings


def main(args: Namespace) -> None:
    target, name = warehouse.connect(), f"{settings.schema_prefix()}marts"
    schema = target.dialect.quote(name)
    grants = target.grants(args.role, schema)
    is_there = any(place == name for place, _ in target.relations())
    target.administer(*[f"create schema if not exists {schema}"] * (not is_there), *grants)
    print(f"{args.role} may read all of {name}, also the marts that come later.")
