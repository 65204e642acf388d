"""`elt verify`"""

import json
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from elt import readers
from elt.airflow import owners, plans
from elt.cli.console import loaded_airflow
from elt.cli.models import rebuild
from elt.cli.run import find_dag
from elt.errors import EltError, Refused
from elt.lake import private_columns, state
from elt.pipeline import verify
from elt.pipeline.sync import ShardedSync, Sync, checking, shards
from elt.pipeline.verify import Verdict
from elt.wording import counted, each_cause_once, in_shard, some_of

KEYS_SHOWN = 10


@dataclass(frozen=True)
class Check:
    compare: Callable[[], Verdict]
    repair: Callable[[], object]


def main(args: Namespace) -> int:
    verdicts, repaired, errors = [], [], []
    with loaded_airflow("verify"):
        dag = find_dag(args.project, args.dag)
        for task in dag.tasks if args.repair else ():
            owners.claim(task)
        for check in _checks(dag, args.shard):
            try:
                verdict = check.compare()
            except EltError as error:  # one shard or table that cannot be read hides no other
                errors.append(error)
                continue
            if not verdict.is_equal and args.repair:
                verify.load_from_the_lake(verdict.table)
                check.repair()
                repaired.append(verdict)
                verdict = check.compare()
            verdicts.append(verdict)
    if errors and not verdicts:
        raise EltError(each_cause_once(errors))
    if not verdicts:
        raise Refused(
            f"{args.dag} keeps no table equal to a database or an API, so there is nothing to compare."
        )
    if args.json:
        tables = [asdict(each) | {"equal": each.is_equal} for each in verdicts]
        print(
            json.dumps(
                {"tables": tables, "repaired": [r.table for r in repaired]}, indent=2, default=str
            )
        )
    else:
        print(
            *(f"{_text(each)}\n  That has been repaired." for each in repaired),
            *map(_text, verdicts),
            sep="\n",
        )
    with redirect_stdout(sys.stderr):
        rebuild(args.project, *(each.table for each in repaired))
    if not (is_equal := all(each.is_equal for each in verdicts)) and not args.json:
        print(
            f"A change since the last run shows here too. To mend them all: elt verify {args.dag} --repair"
        )
    if errors:
        raise EltError(each_cause_once(errors))
    return 0 if is_equal else 1


def _checks(dag: Any, only: list[str]) -> Iterator[Check]:
    declared = list(map(plans.of, dag.tasks))
    if only and not any(isinstance(each, ShardedSync) for each in declared):
        raise Refused(f"{dag.dag_id} has no shards. Leave --shard out.")
    for plan in declared:
        if isinstance(plan, Sync | ShardedSync):
            for part in [plan] if isinstance(plan, Sync) else shards.parts(plan, only):
                for table in part.keys:
                    yield Check(
                        partial(checking.compare, part, table),
                        partial(checking.repair, part, table),
                    )
        elif plan and plan.history:
            yield from _by_period(plan)


def _by_period(source: Any) -> Iterator[Check]:
    """For a DAG from `elt new --date-column`. Its last load has noted how it reads the rows."""
    from elt import warehouse
    from elt.pipeline import extract, load, plan

    if not (periods := source.history()) or not hasattr(periods, "digests"):
        return
    known = state.read(source.table)

    def compare() -> Verdict:
        options: readers.Options = private_columns.options_for(source.table, known.options)
        held = list(warehouse.entries(source.table))
        return verify.compare(
            source.table,
            [periods.between(min(held, default=""), max(held, default=""))],
            (),
            options,
        )

    def repair() -> None:
        found = extract.extract(
            source, plan.changed_periods(source.table, source.history()), is_last_try=False
        )
        if (
            problems := [why for _, _, why in found["failures"]]
            + load.load_all(found["refs"]).problems
        ):
            raise Refused(each_cause_once(problems))

    yield Check(compare, repair)


def _text(verdict: Verdict) -> str:
    name = in_shard(verdict.table, verdict.shard)
    if verdict.is_equal:
        return f"raw.{name} equals its source, with {counted(verdict.rows, 'row')}."
    lines = [f"raw.{name} differs from its source, by {some_of(verdict.key, 100)}:"]
    for kind, count in verdict.counts.items():
        keys = [", ".join(map(str, key))[:100] for key in verdict.keys[kind][:KEYS_SHOWN]]
        more = "; …" if count > len(keys) else ""
        lines += [f"  {counted(count, 'row')} {kind}: {'; '.join(keys)}{more}"] * bool(count)
    return "\n".join(lines)
