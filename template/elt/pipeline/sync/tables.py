"""Syncs the tables that a DAG names."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from elt import warehouse
from elt.errors import EltError, Option, Refused
from elt.lake import pipelines
from elt.pipeline.sync import Sync
from elt.pipeline.sync.database import follow
from elt.pipeline.sync.options import check_private_names
from elt.ref import Synced
from elt.sources.database import Rows, Table, catalogue

log = logging.getLogger(__name__)

OWN_OPTIONS = ("cursor", "overlap", "deletes", "verify", "log", "readers")


@dataclass
class Outcome:
    synced: list[Synced] = field(default_factory=list)
    errors: list[Exception] = field(default_factory=list)

    def check(self) -> None:
        """The task is tried again if that may mend any of them."""
        if self.errors[1:]:
            kind = Refused if all(isinstance(each, Refused) for each in self.errors) else EltError
            raise kind("\n".join(map(str, self.errors)))
        if self.errors:
            raise self.errors[0]


def sync(plan: Sync, chosen: Sequence[str] | None = None, **overrides: Any) -> Outcome:
    """`chosen` are some of its raw tables. One that fails holds no other back."""
    sources, how, outcome = shared_sources(plan), plan.options | overrides, Outcome()
    first = next(iter(sources.values()))
    with first.server.kept_open(), ExitStack() as held:
        how.pop("readers", None)
        check_private_names(sources, reader_options(how))
        if how.pop("log", False):
            from elt.pipeline.sync import wal

            tables = {name: each for name, each in sources.items() if isinstance(each, Table)}
            if not tables:
                raise Refused("A query has no log. Name its tables with `sync_tables`.")
            following = wal.following(plan.name, tables, plan.keys, bool(how.get("row_security")))
            how = {"verify": None, **how, "wal": held.enter_context(following)}
        warehouse.check_lake()
        ledger = warehouse.all_entries() if len(chosen or sources) > 1 else None
        for table in sources if chosen is None else chosen:
            try:
                how["lately"] = None if ledger is None else ledger.get(table, {})
                outcome.synced.append(
                    follow(sources[table], table=table, key=plan.keys[table], **how)
                )
                log.info("%s", outcome.synced[-1])
            except EltError as error:
                if len(sources) > 1:  # a bare name would change that column in every table
                    name = getattr(sources[table], "name", "")
                    whose = [f"raw.{table}: "] * (f"raw.{table}" not in str(error))
                    error.args = (*whose, *(_for_table(each, name) for each in error.args))
                outcome.errors.append(error)
                if "wal" in how:
                    how["wal"].has_failed = True
        if plan.schema and (chosen is None or next(iter(sources)) in chosen):
            _note_new_tables(plan, first)
    return outcome


def shared_sources(plan: Sync) -> Mapping[str, Rows]:
    """By raw table, on one connection."""
    sources = plan.sources()
    for each in sources.values():
        each.server = next(iter(sources.values())).server
    return sources


def reader_options(how: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in how.items() if name not in OWN_OPTIONS}


def _note_new_tables(plan: Sync, source: Rows) -> None:
    others = set(catalogue.tables(source.server, plan.schema or "")) - set(plan.tables.values())
    left_out = pipelines.read(plan.name).left_out
    left_out = sorted(others) if left_out is None else left_out
    pipelines.update(plan.name, left_out=left_out, gained=sorted(others - set(left_out)))


def _for_table(part: Any, table: str) -> Any:
    if isinstance(part, Option) and part.name in ("types", "renamed") and part.value:
        return Option(part.name, {f"{table}.{column}": each for column, each in part.value.items()})
    if isinstance(part, Option) and part.name == "drop_columns" and part.value:
        return Option(part.name, [f"{table}.{column}" for column in part.value])
    if part == Option("row_security", True):
        return Option("row_security", [table])
    return part
