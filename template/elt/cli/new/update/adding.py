"""Adds a table to a DAG and to staging: a database's, a collection of MongoDB, or a tap's stream."""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import replace

from elt.cli.new import mongodb, taps
from elt.cli.new.dbt_files import Staging, sources_file
from elt.cli.new.survey import Request, Survey, drop_nested_credentials
from elt.cli.new.update import dag_text
from elt.cli.new.update.edits import Edits
from elt.errors import Refused
from elt.lake import pipelines
from elt.pipeline.sync import DatabaseSync, How, TapSync
from elt.pipeline.sync.tap import tap_for
from elt.project import paths


def add(edits: Edits, new: Staging, given: str, others: Collection[str]) -> None:
    """`given` is the source's name for it."""
    new.avoid([*(file.stem[4:] for file in edits.models("stg_*.sql")), *others])
    files = new.files(edits.folder)
    files[edits.folder / f"_source_{new.found.name}.yml"] = sources_file(
        edits.name, [new.found], None, watches=False
    )
    if taken := [file for file in files if edits[edits.model(file.stem, file.suffix)]]:
        raise Refused(f"{taken[0].name} is there already. Move or rename that, and run this again.")
    for file, text in files.items():
        edits[file] = text
    key = new.key or None
    edits.steps.append(f"{given}: add the table")
    edits.in_dag(f"add {given!r}: {key} to its tables", dag_text.set_table, given, key)
    drop_credentials(edits, new.found)
    edits.notes += new.found.notes


def add_to_option(edits: Edits, option: str, column: str) -> None:
    edits.steps.append(f"Add {column} to {option}")
    edits.in_dag(f"add {column!r} to {option}", dag_text.add_to_option, option, column)


def drop_credentials(edits: Edits, found: Survey) -> None:
    """The fields of its JSON that are named so, and of which the DAG says nothing."""
    drop_nested_credentials(
        replace(found, notes=[]), options := deepcopy(edits.options), is_alone=edits.has_one_table
    )
    for field in options.get("drop_columns", ())[len(edits.options.get("drop_columns", ())) :]:
        add_to_option(edits, "drop_columns", field)
    edits.options = options


def add_to_records(edits: Edits, plan: DatabaseSync | TapSync, named: list[str]) -> None:
    """The named collections or streams. With none, the collections that the database has gained."""
    if isinstance(plan, DatabaseSync) and not named:
        named = pipelines.read(plan.name).gained
    if not (named := [each for each in named if each not in plan.tables.values()]):
        return
    if not all(table.startswith(f"{edits.name}_") for table in plan.tables):
        raise Refused(f"{edits.name} has room for one table. Copy {named[0]} under another NAME.")
    how, schema = How.of(plan.options), getattr(plan, "schema", None)
    request = Request(f"connection:{plan.conn_id}", table=named, schema=schema, is_update=True)
    with paths.private_scratch() as folder:
        if isinstance(plan, TapSync):
            tap = tap_for(plan.command, plan.conn_id, edits.project.root / plan.pins)
            surveys = taps.survey_streams(
                edits.name, tap, request, options := deepcopy(how.reading), folder
            )
        else:
            surveys = mongodb.survey(edits.name, request, options := deepcopy(how.reading), folder)
    for found in surveys:
        found.has_history = edits.keeps_all_histories and bool(found.key)
        add(edits, Staging(edits.name, found, None), found.table, [each.name for each in surveys])
    for column, kind in options.get("types", {}).items() - how.reading.get("types", {}).items():
        by_hand = f"give the sync types={{{column!r}: {kind!r}}}"
        edits.in_dag(by_hand, dag_text.set_in_option, "types", column, kind)
