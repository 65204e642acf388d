"""`elt verify`"""

import json
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from elt import readers
from elt.airflow import owners
from elt.cli.console import loaded_airflow
from elt.cli.models import rebuild
from elt.cli.run import find_dag
from elt.errors import Refused
from elt.lake import private_columns, state
from elt.notices import counted
from elt.pipeline import verify
from elt.pipeline.verify import Verdict
from elt.project import paths

KEYS_SHOWN = 10


@dataclass(frozen=True)
class Check:
    compare: Callable[[], Verdict]
    repair: Callable[[], object]


def main(args: Namespace) -> int:
    verdicts, repaired = [], []
    with loaded_airflow("verify"):
        dag = find_dag(args.project, args.dag)
        for task in dag.tasks if args.repair else ():
            owners.claim(task)
        for check in _checks(dag):
            if not (verdict := check.compare()).is_equal and args.repair:
                verify.load_from_the_lake(verdict.table)
                check.repair()
                repaired.append(verdict)
                verdict = check.compare()
            verdicts.append(verdict)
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
    return 0 if is_equal else 1


def _checks(dag: Any) -> Iterator[Check]:
    from elt.pipeline.sync import options, tables

    for task in dag.tasks:
        function = getattr(task, "python_callable", None)
        if plan := getattr(function, "sync", None):
            given, deletes = tables.reader_options(plan.options), plan.options.get("deletes", True)
            given = {
                name: value
                for name, value in given.items()
                if name not in ("force", "most_deleted")
            }
            for table, source in plan.sources().items():
                read, key = options.options_for(source, table, given), plan.keys[table] or ()
                compare = partial(
                    verify.compare, table, [source], key, read, deletes=deletes or not key
                )
                yield Check(compare, partial(_sync_again, plan, table))
        elif plan := getattr(function, "api", None):
            yield from _of_api(plan)
        elif generator := getattr(function, "records", None):
            yield _of_generator(*generator)
        elif (source := getattr(function, "source", None)) and source.history:
            yield from _by_period(source)


def _of_api(plan: Any) -> Iterator[Check]:
    from elt.pipeline.sync import api, unlisted

    source = api.Api(plan.conn_id, plan.resources)

    def compare(table: str) -> Verdict:
        how = api.options_of(plan, table)
        with paths.private_scratch() as folder:
            file, options = api.whole(source, table, folder / "records.jsonl"), _reading(table, how)
            data = [readers.file_to_parquet(file, options).path] if file.stat().st_size else []
            return verify.compare(
                table,
                data,
                source.key(table),
                options,
                deletes=how.get("deletes", True),
                may_repeat=True,
                unlisted=unlisted.remembered(table),
            )

    def repair(table: str) -> None:
        api.sync(plan, [table], verify=timedelta(0)).check()

    return (Check(partial(compare, table), partial(repair, table)) for table in plan.resources)


def _of_generator(read: Any, table: str, key: Any, cursor: str, how: dict[str, Any]) -> Check:
    from elt.pipeline.sync import records

    deletes, key = how.get("verify") is not None, [key] if isinstance(key, str) else key
    return Check(
        lambda: verify.compare(
            table, [read(None)], key, _reading(table, how), deletes=deletes, may_repeat=True
        ),
        partial(
            records.follow,
            read,
            table=table,
            key=key,
            cursor=cursor,
            **how | {"verify": timedelta(0), "deletes": deletes},
        ),
    )


def _reading(table: str, how: dict[str, Any]) -> readers.Options:
    return private_columns.options_for(
        table, {n: v for n, v in how.items() if n in readers.Options.names()}
    )


def _sync_again(plan: Any, table: str) -> None:
    from elt.pipeline.sync import tables

    state.update(table, proven_at=None)
    tables.sync(plan).check()  # all, so that they stay of one moment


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
            raise Refused("\n".join(problems))

    yield Check(compare, repair)


def _text(verdict: Verdict) -> str:
    if verdict.is_equal:
        return f"raw.{verdict.table} equals its source, with {counted(verdict.rows, 'row')}."
    lines = [f"raw.{verdict.table} differs from its source, by {', '.join(verdict.key):.100}:"]
    for kind, count in verdict.counts.items():
        keys = [", ".join(map(str, key))[:100] for key in verdict.keys[kind][:KEYS_SHOWN]]
        more = "; …" if count > len(keys) else ""
        lines += [f"  {counted(count, 'row')} {kind}: {'; '.join(keys)}{more}"] * bool(count)
    return "\n".join(lines)
