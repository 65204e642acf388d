"""`elt grant`"""

from argparse import Namespace

from elt import warehouse
from elt.lake import facts
from elt.project import settings


def main(args: Namespace) -> None:
    print(to_read_marts(args.role))
    facts.change(lambda known: known.grants.add(args.role))  # for `elt reload` into a new warehouse


def to_read_marts(role: str) -> str:
    target, name = warehouse.connect(), f"{settings.schema_prefix()}marts"
    grants = target.grants(role, target.dialect.quote(name))
    target.administer(*target.creating_schema(name), *grants)
    return f"{role} may read all of {name}, also the marts that come later."
