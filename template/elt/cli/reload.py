"""`elt reload`: fills a new warehouse from the lake, or a new lake from the warehouse. No source is read."""

import sys
from argparse import Namespace

from elt import lake, transform, warehouse
from elt.cli import grant
from elt.errors import EltError, Refused
from elt.lake import erasures, facts, state, versions
from elt.pipeline.write_back import write_back
from elt.project import Project
from elt.transform import sources
from elt.transform.record import Record
from elt.warehouse import commit, earlier_loads, erased, ownership
from elt.wording import each_cause_once


def main(args: Namespace) -> None:
    for ref in set(versions.recorded()) - set(lake.contents()):  # someone may have deleted it there
        versions.show(ref)
    if args.take_over:
        _take_over(args.project)
    refs, refused = lake.contents(), set()
    if not (refs or args.take_over):
        raise Refused(
            f"The lake at {lake.location()} has no raw files. Run a DAG first. If the lake was lost, give --take-over."
        )
    warehouse.check_lake()
    is_new = not Record.read(warehouse.connect()).published
    _remember_declared_columns(args.project, {ref.table for ref in refs})
    # Files that no warehouse has seen come last, so that they are held against the good ones.
    steps = [(commit.restore, ref) for ref in refs]
    steps += [(warehouse.load, ref) for ref in refs if versions.read(ref).offered]
    for load, ref in steps:
        try:
            if loaded := load(ref):
                print(loaded, flush=True)
        except EltError as error:
            if not (isinstance(error, Refused) or ref.path in refused):
                raise
            refused.add(ref.path)
            print(error if ref.path in str(error) else f"{ref.path}: {error}", file=sys.stderr)
    for table in dict.fromkeys(ref.table for ref in refs):
        earlier_loads.put_in_order(table)
    failures = []
    if erasures.read().entries:
        erased.save(warehouse.connect())
    # Only in a new warehouse: in the old one, someone may have revoked them on purpose.
    for role in sorted(facts.read().grants) if is_new else ():
        try:
            print(grant.to_read_marts(role))
        except EltError as error:
            print(f"warning: {role} cannot be granted the marts again. {error}", file=sys.stderr)
    if not args.no_dbt:
        try:
            print(transform.build(args.project, with_snapshots=not refused)[0])
        except EltError as error:
            failures.append(str(error))
    if refused:
        failures.append(f"{len(refused)} of {len(refs)} files were refused, and the others loaded.")
    if failures:
        raise Refused(each_cause_once(failures))


def _take_over(project: Project) -> None:
    ownership.take_over(target := warehouse.connect())
    erased.bring_back(target)
    for line in write_back():
        print(line, flush=True)
    transform.save_what_cannot_be_rebuilt(project)


def _remember_declared_columns(project: Project, tables: set[str]) -> None:
    """Staging names them, also those that the source has dropped since."""
    for source in (each for each in sources.raw_tables(project) if each.table in tables):
        state.update(source.table, absent=source.columns | state.read(source.table).absent)
