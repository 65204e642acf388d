"""`elt new NAME --update` brings a DAG and its staging models up to date with their source.

It changes only the lines that a migration concerns, so all other edits stay.

tables.py      compares a database's tables with the project, and decides each step
adding.py      adds a table, a collection or a stream
fields.py      adds the fields that JSON has gained, and an API's new columns
dag_text.py    edits the DAG's file, and dbt_text.py the models and their YAML
speeding.py    rewrites the slow staging models of version 0.3
"""

from argparse import Namespace
from typing import Any

from elt.airflow import plans
from elt.cli.console import loaded_airflow
from elt.cli.new.survey import NO_HISTORY
from elt.cli.new.update import adding, dag_text, fields, speeding, tables
from elt.cli.new.update.edits import Edits
from elt.cli.run import find_dag
from elt.errors import Refused
from elt.pipeline.sync import DatabaseSync, ShardedSync, Sync, TapSync
from elt.sources.mongodb import is_mongodb
from elt.wording import some_of


def main(args: Namespace) -> int:
    name = args.name
    with loaded_airflow("new"):
        dag = find_dag(args.project, name)
    edits = Edits(args.project, name, dag.fileloc)
    syncs = [each for each in map(plans.of, dag.tasks) if isinstance(each, Sync | ShardedSync)]
    for plan in syncs[:1]:
        edits.options, edits.has_one_table = plan.options, list(plan.keys) == [name]
    _speed_up(edits, syncs)
    _choose_histories(edits, syncs, args.history)
    of_tables = [
        each for each in syncs if isinstance(each, DatabaseSync | ShardedSync) and each.tables
    ]
    of_records: list[DatabaseSync | TapSync] = [each for each in syncs if isinstance(each, TapSync)]
    if of_tables and isinstance(first := of_tables[0], DatabaseSync) and is_mongodb(first.conn_id):
        of_records, of_tables = [first], []
    if args.table and not (of_tables or of_records):
        raise Refused(f"{name} follows no database's tables, so --table cannot add one.")
    for plan in of_records[:1]:
        adding.add_to_records(edits, plan, args.table)
    if of_tables:
        tables.Update(edits, of_tables[0], args).run()
    for table in edits.raw_tables().keys() - {
        table for each in of_tables[:1] for table in each.keys
    }:
        fields.add_from_the_lake(edits, table)

    for line in edits.steps:
        print(line)
    if edits.steps and args.dry_run:
        print("Nothing was written.")
    elif edits.steps:
        edits.write()
    for line in edits.notes:
        print(line)
    for line in edits.left:
        print(f"Left for you: {line}")
    if not (edits.steps or edits.left):
        print(
            f"{name} is up to date with its source."
            + " To add a table that you left out, name it with --table." * bool(of_tables)
        )
    elif edits.steps and not args.dry_run:
        print(f"Next: uv run elt run {name}")
    return 1 if edits.left else 0


def _choose_histories(edits: Edits, syncs: list[Any], asked: list[str] | None) -> None:
    if asked is not None and not syncs:
        raise Refused(NO_HISTORY)
    for plan in syncs[:1]:
        known = {getattr(plan, "tables", {}).get(table, table): table for table in plan.keys}
        before = chosen = plan.options.get("history", False)
        if asked is not None and before is not True:
            named = [name for each in asked for name in each.split(",")]
            if unfit := [name for name in named if not plan.keys.get(known.get(name))]:
                raise Refused(
                    f"--history names {unfit[0]}, which is no table with a key. The DAG has: {some_of(known, 500)}."
                )
            chosen = list(dict.fromkeys([*(before or ()), *named])) if named else True
        if chosen != before:
            edits.steps.append("Keep the history from the next run on")
            edits.in_dag(
                f"give the sync history={chosen!r}", dag_text.set_option, "history", chosen
            )
        edits.keeps_all_histories = chosen is True
        edits.histories = {
            t
            for name, t in known.items()
            if plan.keys[t] and (chosen is True or name in (chosen or ()))
        }


def _speed_up(edits: Edits, syncs: list[Any]) -> None:
    keys = {
        table: [key] if isinstance(key, str) else list(key or ())
        for plan in syncs
        for table, key in plan.keys.items()
    }
    texts, left = speeding.faster(edits.folder, keys)
    for file, text in texts.items():
        edits[file] = text
        edits.steps.append(f"Make {edits.shown(file)} faster")
    edits.notes += [
        f"{edits.shown(file)} has edits, so it stays as it is: right, but slow. The changelog shows the new form."
        for file in left
    ]
