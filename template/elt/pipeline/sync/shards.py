"""Syncs the same tables of several databases or schemas into one set of raw tables.

Each shard has its own partitions and checkpoints in a raw table. So it is read, guarded and taken back
alone, and costs the same however many others there are.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any

from elt.errors import EltError, Refused
from elt.lake import pipelines, state
from elt.lake.records import new_name, one_step
from elt.masking import masked
from elt.pipeline.sync import DatabaseSync, ShardedSync, commits, engine, history
from elt.pipeline.sync.engine import Outcome
from elt.pipeline.sync.plans import ALLOW_MASS_DELETE, How, Shard, is_pattern
from elt.project import paths
from elt.sources.database import catalogue
from elt.sources.database.server import Server, server_for
from elt.tables import names
from elt.wording import each_cause_once, some_of

MOST_TASKS = 4  # for the schemas of one connection
SYSTEM_SCHEMAS = ("information_schema", "mysql", "performance_schema", "sys")


@dataclass
class Batch:
    """One task's work. It passes through XCom as a dict."""

    conn_id: str
    schemas: (
        list[str | None] | None
    )  # None if they could not be listed, so that the task tries again
    is_partial: bool = False
    step: str = ""  # which all batches of a run share, so that `elt undo` takes back that run
    gone: list[str] = field(default_factory=list)  # instead: shards that are no longer there


def schemas(server: Server, given: str | None) -> list[str | None]:
    """Those that match it, if it is a pattern."""
    if not is_pattern(given):
        return [given]
    pattern = str(given).replace("[", "[[]")
    return [
        each
        for each in catalogue.schemas(server)
        if fnmatchcase(each, pattern) and each not in SYSTEM_SCHEMAS
    ]


def listed(plan: ShardedSync, conn_id: str) -> list[Shard]:
    found = schemas(server_for(conn_id), plan.schema) if is_pattern(plan.schema) else [plan.schema]
    return [plan.shard(conn_id, each) for each in found]


def parts(plan: ShardedSync, only: Collection[str] = ()) -> list[DatabaseSync]:
    """One for each connection, with these shards or all."""
    known = pipelines.read(plan.name).shards
    only = _with_their_schemas(only, known)
    needed = (
        {known[name].conn_id for name in only}
        if only and known.keys() >= {*only}
        else plan.conn_ids
    )
    found = {conn_id: listed(plan, conn_id) for conn_id in plan.conn_ids if conn_id in needed}
    _check_names(only, [shard.name for some in found.values() for shard in some])
    chosen = {c: [s for s in some if s.name in only or not only] for c, some in found.items()}
    return [plan.part(c, some, is_partial=some != found[c]) for c, some in chosen.items() if some]


def batches(plan: ShardedSync, only: Collection[str] = ()) -> list[Batch]:
    recorded, found, there = pipelines.read(plan.name).shards, list[Batch](), set[str]()
    only = _with_their_schemas(only, recorded)
    for conn_id in plan.conn_ids:
        try:
            shards = listed(plan, conn_id)
        except EltError:
            own = {name for name, each in recorded.items() if each.conn_id == conn_id}
            there |= own
            found += [] if only and not own & {*only} else [Batch(conn_id, None)]
            continue
        there |= {shard.name for shard in shards}
        schemas = [shard.schema for shard in shards if shard.name in only or not only]
        # A log is read once for all of a database's schemas.
        count = min(len(schemas), 1 if plan.options.get("log") else MOST_TASKS)
        found += [
            Batch(conn_id, schemas[n::count], len(schemas) < len(shards)) for n in range(count)
        ]
    _check_names(only, sorted({*there, *recorded}))
    if gone := sorted(name for name in recorded.keys() - there if name in only or not only):
        if there - recorded.keys() and not there & recorded.keys() and not only:
            raise Refused(
                f"None of the shards {some_of(gone, 200)} is there any more, and all that are have new names. Both would "
                f"be counted. Change the DAG back. Or first remove the old ones: elt run {plan.name.partition('+')[0]} "
                f"{' '.join(f'--shard {name}' for name in gone):.300} --param {ALLOW_MASS_DELETE}=true"
            )
        found.append(Batch("", [], gone=gone))
    if not found:
        raise Refused(
            f"{', '.join(plan.conn_ids)} has no schema like {plan.schema}. Correct that in the DAG."
        )
    step = new_name()
    return [replace(each, step=step) for each in found]


def label(plan: ShardedSync, batch: Batch) -> str:
    shards = batch.gone or [plan.shard(batch.conn_id, each).name for each in batch.schemas or ()]
    return (shards or [batch.conn_id])[0] + (f" and {len(shards) - 1} more" if shards[1:] else "")


def sync(plan: ShardedSync, batch: Batch, run_id: str = "", **overrides: Any) -> Outcome:
    """The status learns how each shard has fared."""
    if batch.gone:
        with one_step("load", batch.step):
            return _remove(plan, batch.gone, plan.part("", []).how(**overrides))
    recorded = pipelines.read(plan.name).shards
    shards = [Shard(name, None) for name, each in recorded.items() if each.conn_id == batch.conn_id]
    try:
        if batch.schemas is None:
            shards = listed(plan, batch.conn_id)
        else:
            shards = [plan.shard(batch.conn_id, schema) for schema in batch.schemas]
        part = plan.part(batch.conn_id, shards, is_partial=batch.is_partial)
        with one_step("load", batch.step):
            outcome = engine.sync(part, run_id, **overrides) if shards else Outcome()
    except EltError as error:
        _record(plan, batch.conn_id, {shard.name: str(error) for shard in shards})
        raise
    failures = {shard.name: list[EltError]() for shard in shards}
    for name, failure in outcome.failed.items():
        failures[part.place(name).shard].append(failure)
    _record(plan, batch.conn_id, {name: each_cause_once(some) for name, some in failures.items()})
    return outcome


def _record(plan: ShardedSync, conn_id: str, problems: dict[str, str]) -> None:
    now = datetime.now(UTC)

    def edit(known: pipelines.Pipeline) -> None:
        known.sharded_tables = sorted(plan.tables)
        for name, problem in problems.items():
            last = known.shards.get(name) or pipelines.Shard(conn_id)
            known.shards[name] = pipelines.Shard(
                conn_id or last.conn_id, last.synced_at if problem else now, masked(problem)[:500]
            )

    pipelines.change(plan.name, edit)


def _remove(plan: ShardedSync, gone: Sequence[str], how: How) -> Outcome:
    """A whole shard that vanishes trips the guard against mass deletes."""
    has_rows = any(state.read(table, shard).checkpoints for table in plan.tables for shard in gone)
    if how.deletes and how.most_deleted < 1 and has_rows:
        why = (
            "It is no longer in the source, or in the DAG. If that is right, and its rows should go, "
            f"run the DAG once with --shard {' --shard '.join(gone):.300} --param {ALLOW_MASS_DELETE}=true."
        )
        _record(plan, "", dict.fromkeys(gone, why))
        return Outcome(errors=[Refused(each_cause_once(f"{name}: {why}" for name in gone))])
    for table in plan.tables if how.deletes else ():
        with paths.table_lock(table), paths.table_lock(names.history_table(table)):
            for shard in gone:
                commits.remove_shard(table, shard)
            state.change(table, lambda known: known.unread.difference_update(gone))
            history.end_removed_shards(table)
    pipelines.change(plan.name, lambda known: [known.shards.pop(name, None) for name in gone])
    return Outcome()


def _with_their_schemas(given: Collection[str], known: Collection[str]) -> list[str]:
    """`eu` stands for `eu.tenant_1` and the others that it has had."""
    return [
        name for each in given for name in [n for n in known if n.startswith(f"{each}.")] or [each]
    ]


def _check_names(given: Collection[str], known: Sequence[str]) -> None:
    if unknown := sorted({*given} - {*known}):
        raise Refused(f"There is no shard {unknown[0]!r}. There are: {some_of(known, 500)}.")
