"""Builds the dbt models that have changed, and publishes what has passed. `building.py` has the steps."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from elt import warehouse
from elt.lake import layout, state, storage
from elt.project import Project, settings
from elt.ref import Built
from elt.transform import gone_columns, kept_rows, lineage, lineage_events, parsed, reports, sources
from elt.transform.building import Build, Request
from elt.transform.record import Record
from elt.transform.verdict import checked
from elt.warehouse import merging
from elt.warehouse.contract import Warehouse
from elt.warehouse.ledger import Ledger


def build(
    project: Project,
    select: str | None = None,
    *,
    may_match_nothing: bool = False,
    with_snapshots: bool = True,
    with_data_tests: bool = True,
    full_refresh: bool = False,
    left_alone: Collection[str] = (),
) -> tuple[Built, set[str]]:
    """Returns the counts, and each selected model as `schema.name`.

    A snapshot of a table that lacks rows for now would record them as deleted, for good. So what reads
    such a table waits, unless snapshots are left out, as they are during a repair.
    """
    warehouse.check_lake()
    target, every_state = warehouse.connect(), state.read_all()
    states = every_state if with_snapshots else {}
    incomplete = {table: known.incomplete for table, known in states.items() if known.incomplete}
    if uncleaned := {table: known.uncleaned for table, known in states.items() if known.uncleaned}:
        _clean(project, uncleaned, {table: known.hashed for table, known in states.items()})
    _upgrade_synced_tables(target)
    request = Request(select, full_refresh, with_snapshots, with_data_tests, left_alone, incomplete)
    with parsed.opened(project, target) as dbt:
        is_known, held_since = dbt.knows(select), ""
        dbt.selected(select)
        request = replace(request, gone=gone_columns.find(project, dbt, every_state))
        # A first look takes no lock, so a run with nothing new waits for nobody.
        job = _choose(dbt, request) if is_known and not full_refresh else None
        if job is None or job.chosen:
            dbt.dbt.start()
            job = _build_in_turn(dbt, request, target)
            held_since = reports.keep(dbt.dbt.target, dbt.graph, job.outcome)
            lineage_events.report(target, dbt.graph, job.outcome)
    built = checked(job.outcome, None if may_match_nothing else select, incomplete, held_since)
    return built, {name.removeprefix(settings.schema_prefix()) for name in job.outcome.selected}


def _upgrade_synced_tables(target: Warehouse) -> None:
    """Their staging models may no longer sort a log, and their DAGs may not have run since the update."""
    with target.read() as session:
        older = Ledger(session).tables_with_logs()
    for table in older:
        merging.upgrade(target, table)


def _choose(dbt: parsed.Parsed, request: Request) -> Build:
    return Build(
        dbt, request, Record.read(dbt.target), dbt.target.relation_kinds(dbt.graph.databases)
    )


def _build_in_turn(dbt: parsed.Parsed, request: Request, target: Warehouse) -> Build:
    if has_history := bool(storage.own_files_under(layout.SNAPSHOTS)):
        from elt.transform import snapshots  # it imports Arrow

        snapshots.bring_back(target, target.relations())
    if storage.own_files_under(layout.KEPT):
        kept_rows.forget_others(
            lineage.of(n, dbt.graph)
            for n in dbt.graph.nodes.values()
            if n.is_model and n.materialized != "view"
        )
        kept_rows.bring_back(target)
    with target.locked_for_dbt():
        (job := _choose(dbt, request)).run()
        made = (
            lineage.of(n, dbt.graph)
            for n in job.models
            if n.id in job.outcome.published and n.materialized != "view"
        )
        kept_rows.save(target, made, is_due=False)
        # Also one that an earlier build has made, and was killed before it saved.
        kept = [
            lineage.of(node, dbt.graph)
            for node in job.models
            if node.kind == "snapshot"
            and (node.id in job.outcome.published or node.id not in job.chosen)
        ]
        for node in kept:
            from elt.transform import snapshots

            snapshots.save(target, node.name, vars(node))
    if kept and has_history:
        snapshots.forget_histories(
            target, [node.snapshot["relation"] for node in kept], target.relations()
        )
    return job


def save_what_cannot_be_rebuilt(project: Project) -> None:
    """From the warehouse to the lake: snapshots, and models that keep their rows."""
    from elt.transform import snapshots  # it imports Arrow

    target = warehouse.connect()
    if not Record.read(target).published:
        return
    nodes, kinds = lineage.read(project), target.relation_kinds()
    for node in (each for each in nodes if each.snapshot and each.relation in kinds):
        snapshots.save(target, node.name, vars(node))
    kept_rows.save(target, nodes, is_due=True)


def build_anew(
    project: Project,
    nodes: list[lineage.Node],
    tables: Collection[str],
    *,
    with_snapshots: bool = True,
) -> Built:
    """All that reads these raw tables, from nothing, and with no copy of what it held.

    A model that keeps its rows is left alone, since it could not make them again.
    """
    from elt.transform import forgetting  # it imports Arrow

    forgetting.Copies.find(nodes).remove()
    select = " ".join(each.selector for each in sources.raw_tables(project) if each.table in tables)
    kept = [node.id for node in nodes if node.keeps_its_rows]
    how: Any = {"may_match_nothing": True, "full_refresh": True, "with_snapshots": with_snapshots}
    built = build(project, select, left_alone=kept, **how)[0] if select else Built(0, 0, 0)
    warehouse.connect().wipe_free_space()
    return built


def _clean(
    project: Project, columns: Mapping[str, set[str]], hashed: Mapping[str, set[str]]
) -> None:
    """After a DAG has made loaded columns private."""
    from elt.transform import forgetting  # it imports Arrow

    forgetting.hide_private(nodes := lineage.read(project), columns, hashed)
    build_anew(project, nodes, columns, with_snapshots=False)
    for table in columns:
        state.update(table, uncleaned=state.read(table).uncleaned - columns[table])
