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
    schema = target.dialect.quote(name)
    grants = target.grants(role, schema)
    is_there = any(place == name for place, _ in target.relations())
    target.administer(*[f"create schema if not exists {schema}"] * (not is_there), *grants)
    return f"{role} may read all of {name}, also the marts that come later."
