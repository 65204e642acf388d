"""Runs `dbt build` against the `warehouse` connection, and publishes what has passed."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from elt import notices, warehouse
from elt.errors import EltError, Refused
from elt.lake import layout, state, storage
from elt.project import Project, paths, settings
from elt.ref import Built
from elt.transform import dbt_process, lineage, packages, reports, sources
from elt.transform.outcome import Outcome
from elt.transform.record import Receipt, Record

TRANSIENT_ERRORS = re.compile(
    r"connection (to server|refused|already closed|timed out)|closed the connection|terminating "
    r"connection|translate host name|could not set lock|deadlock|system is (starting|shutting)"
    r"|SSL SYSCALL error|SSL connection has been closed|SSL error|consuming input failed"
    r"|concurrent update|rate limit|backendError|serializable isolation",
    re.IGNORECASE,
)


def build(
    project: Project,
    select: str | None = None,
    *,
    may_match_nothing: bool = False,
    with_snapshots: bool = True,
    full_refresh: bool = False,
    left_alone: Collection[str] = (),
) -> tuple[Built, set[str]]:
    """Returns the counts, and each selected model as `schema.name`.

    A snapshot of a table that lacks rows for now would record them as deleted, for good. So what reads
    such a table waits, unless snapshots are left out, as they are during a repair.
    """
    packages.install(project)
    warehouse.check_lake()
    target, states = warehouse.connect(), state.read_all() if with_snapshots else {}
    incomplete = {table: known.incomplete for table, known in states.items() if known.incomplete}
    if uncleaned := {table: known.uncleaned for table, known in states.items() if known.uncleaned}:
        _clean(project, uncleaned, {table: known.hashed for table, known in states.items()})
    how = {
        "incomplete": sorted(incomplete),
        "with_snapshots": with_snapshots,
        "full_refresh": full_refresh,
        "left_alone": sorted(left_alone),
    }

    def new_request() -> dict[str, Any]:
        return dbt_process.request_for(target, select, failing=reports.failing(), **how)

    receipt = Receipt(project, new_request(), str(target))
    if not full_refresh and (selected := receipt.holds()) is not None:
        return Built(0, 0, 0), _unprefixed(selected)
    if has_history := bool(storage.own_files_under(layout.SNAPSHOTS)):
        from elt.transform import snapshots  # it imports Arrow

        snapshots.bring_back(target, target.relations())
    with paths.scratch() as folder:
        with target.locked_for_dbt():
            request = new_request()
            outcome = dbt_process.run(project, folder, request, warehouse.dbt_environment(target))
            if saved := (outcome.is_published or outcome.status == 0) and outcome.snapshots:
                from elt.transform import snapshots

                for name, snapshot in saved.items():
                    snapshots.save(target, name, snapshot)
            after = {"published": Record.read(target).published, "relations": target.relations()}
        if saved and has_history:
            snapshots.forget_histories(
                target, [s["snapshot"]["relation"] for s in saved.values()], target.relations()
            )
        held_since = reports.keep(folder, outcome)
    if (
        outcome.status == 0
        and outcome.has_match
        and outcome.reads
        and not (outcome.left_out or left_alone)
    ):
        receipt.save(
            outcome.selected,
            outcome.reads,
            loads=request["loads"],
            failing=reports.failing(),
            **after,
        )
    return checked(
        outcome, None if may_match_nothing else select, incomplete, held_since
    ), _unprefixed(outcome.selected)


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
    from elt.transform import cleaning

    cleaning.Copies.find(nodes).remove()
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
    from elt.transform import cleaning

    cleaning.hide_private(nodes := lineage.read(project), columns, hashed)
    build_anew(project, nodes, columns, with_snapshots=False)
    for table in columns:
        state.update(table, uncleaned=state.read(table).uncleaned - columns[table])


def checked(
    outcome: Outcome,
    select: str | None,
    incomplete: Mapping[str, str] = {},
    held_since: str | None = None,
) -> Built:
    """Raises if the build has failed, or if nothing matches `select`."""
    left_out = [
        f"dbt left out {', '.join(models)}, because {table} "
        f"{incomplete.get(table.removeprefix('raw.'), 'has never been loaded')}. "
        "Run the DAG that loads it, which then builds them."
        for table, models in outcome.left_out.items()
    ]
    if select and left_out and not outcome.has_match and outcome.status == 0:
        raise Refused("\n".join(left_out))
    for text in left_out:
        notices.warn(text)
    for result in outcome.results:
        if result["status"] == "warn":
            notices.warn(f"{result['unique_id']}: {result['message']}")
    if outcome.status != 0:
        raise _failure(outcome, held_since)
    if select and not outcome.has_match:
        raise Refused(f"dbt has nothing that matches {select!r}. Check the name, with `dbt ls`.")
    statuses = [result["status"] for result in outcome.results]
    return Built(len(outcome.models), statuses.count("pass"), statuses.count("warn"))


def _unprefixed(relations: list[str]) -> set[str]:
    return {name.removeprefix(settings.schema_prefix()) for name in relations}


def _failure(outcome: Outcome, held_since: str | None) -> EltError:
    failed = [result for result in outcome.results if result["status"] in ("fail", "error")]
    causes = "\n".join(
        f"{each['unique_id']}: {str(each['message']).rstrip('.')}.{reports.how_to_see(outcome.query(each['unique_id']))}"
        for each in failed
    )
    causes = causes or outcome.error or outcome.output
    held = (
        ""
        if outcome.is_published or held_since is None
        else reports.held_back(outcome.marts, held_since)
    )
    may_pass = outcome.status < 0 or not outcome.is_final or TRANSIENT_ERRORS.search(causes)
    return (EltError if may_pass else Refused)(f"dbt build failed.{held}\n{causes}")
