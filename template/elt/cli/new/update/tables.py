"""Compares a database's tables with the DAG and its dbt sources, and decides each step of an update.

One table that needs a person holds no other back. With shards, a column or a table is removed only once
no shard has it, and a key changes only once all agree.
"""

from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from elt import readers
from elt.cli.new import databases
from elt.cli.new.dbt_files import Staging
from elt.cli.new.survey import Request, Survey
from elt.cli.new.update import adding, dag_text, fields
from elt.cli.new.update.edits import Edits
from elt.cli.new.update.staging import Models
from elt.errors import Missing, Refused
from elt.lake import pipelines, private_columns, state
from elt.lake.state import Origin
from elt.pipeline.sync import DatabaseSync, ShardedSync, drift
from elt.pipeline.sync.options import own_options
from elt.pipeline.sync.plans import How, Place
from elt.project import paths
from elt.sources.database import Rows, Table, catalogue
from elt.tables import names, schema
from elt.wording import some_of


@dataclass
class Seen:
    """One shard's table, as it is now."""

    rows: Table
    drift: drift.Drift
    options: readers.Options
    now: Origin

    @property
    def primary(self) -> list[str]:
        key = list(map(self.options.stored_name, self.rows.described.key))
        return [] if any(map(self.options.is_dropped, key)) else key


class Update:
    def __init__(self, edits: Edits, plan: DatabaseSync | ShardedSync, args: Namespace) -> None:
        self.edits, self.plan, self.args, self.how = edits, plan, args, How.of(plan.options)
        self.options = deepcopy(self.how.reading)  # as the DAG will have them
        self.renamed_tables = dict(self.how.renamed_tables)
        given = plan.connections if isinstance(plan, ShardedSync) else plan.conn_id
        source = given if isinstance(given, str) else f"{','.join(given)},"
        self.request = Request(f"connection:{source}", schema=plan.schema, is_update=True)
        self.seen: dict[str, list[Seen]] = {}  # by raw table
        self.sources: dict[str, Rows] = {}
        self.staging: dict[str, Staging] = {}

    def run(self) -> None:
        with ExitStack() as opened:
            self.folder = opened.enter_context(paths.private_scratch())
            down: list[str] = []
            self.places = databases.reachable(self.request, opened, down)
            self.is_whole = not down
            self.edits.notes += [
                f"{note} So nothing is removed, and no key changes." for note in down
            ]
            self._take_flags()
            for table in self.plan.tables:
                self._alone(self.plan.tables[table], self._look_at, table)
            added = self._find_new_tables()
            for table in [*self.seen]:
                self._alone(table, self._sample, table)
            for each in self.staging.values():
                each.neighbours = self.staging
                for column in each.found.columns:
                    if column.refers_to and not self._has_column(*column.refers_to, added):
                        each.found.columns[each.found.columns.index(column)] = replace(
                            column, refers_to=None
                        )
            for table, seen in self.seen.items():
                if table in added and table in self.staging:
                    self._alone(table, self._add, table)
                elif table in self.staging:
                    self._alone(table, self._follow, table)
                elif not seen and self.is_whole and table not in added:
                    self._alone(table, self._remove, table)
            for column, kind in self.options.get("types", {}).items():
                if self.how.reading.get("types", {}).get(column) != kind:
                    self.edits.in_dag(
                        f"give the sync types={{{column!r}: {kind!r}}}",
                        dag_text.set_in_option,
                        "types",
                        column,
                        kind,
                    )

    def _alone(self, name: str, step: Callable[..., None], *given: str) -> None:
        try:
            step(*given)
        except Refused as error:
            self.edits.left.append(f"{name}: {error}")

    def _take_flags(self) -> None:
        """What the user says of changes that the catalogue does not prove."""
        for new, old in self.args.read_renamed:
            if old in self.plan.tables.values():
                self._rename_table(old, new)
            else:
                self._rename_column(new, old.rpartition(".")[2])
        for option in ("keep_columns", "drop_columns", "hash_columns"):
            for column in getattr(self.args, f"read_{option}") or ():
                self._add_to_option(option, column)

    def _rename_table(self, old: str, new: str) -> None:
        self.renamed_tables[new] = old
        self.edits.steps.append(f"{old}: the source calls it {new} now. It keeps its name here")
        self.edits.in_dag(
            f"give the sync renamed_tables={{{new!r}: {old!r}}}",
            dag_text.set_in_option,
            "renamed_tables",
            new,
            old,
        )

    def _rename_column(self, new: str, old: str) -> None:
        self.options.setdefault("renamed", {})[new] = old
        self.edits.steps.append(
            f"{new}: the source has renamed {old} to that. It keeps its name here"
        )
        self.edits.in_dag(
            f"give the sync renamed={{{new!r}: {old!r}}}",
            dag_text.set_in_option,
            "renamed",
            new,
            old,
        )

    def _look_at(self, table: str, given: str = "") -> None:
        given, whole, found = given or self.plan.tables[table], state.read(table), list[Seen]()
        listed = {name.rpartition(".")[2] for name in self.plan.tables.values()}
        for server, place in self.places:
            shard = (
                self.plan.shard(server.conn_id, place).name
                if isinstance(self.plan, ShardedSync)
                else ""
            )
            own, rows = state.read(table, shard), Table(server.conn_id, given, schema=place)
            rows.server = server
            try:
                drift.locate(rows, own.origin, self.renamed_tables, listed)
            except Missing:
                continue
            if rows.name != rows.known_as and rows.name not in self.renamed_tables:
                self._rename_table(given, rows.name)
            self._forget_outdated_renames(rows)
            changed = drift.Drift(rows, Place(table, shard), whole, own)
            said, both = (
                own_options(rows, whole, self.options, each)["renamed"]
                for each in ({}, changed.renamed)
            )
            for new in both.keys() - said.keys():
                self._rename_column(f"{rows.known_as}.{new}", changed.renamed[new])
            options = private_columns.options_for(
                table, own_options(rows, whole, self.options, {}), whole
            )
            found.append(
                Seen(rows, changed, options, changed.now(options, self._key(table, options), ""))
            )
        self.seen[table] = found

    def _forget_outdated_renames(self, rows: Table) -> None:
        """Once the table has a new column of the old name, that is the one which the name means."""
        has = {*map(names.column_name, rows.names())}
        for new, old in list(self.options.get("renamed", {}).items()):
            if {
                names.column_name(new.removeprefix(f"{rows.known_as}.")),
                names.column_name(old),
            } <= has:
                del self.options["renamed"][new]
                self.edits.steps.append(f"{rows.known_as}: {old} is a column of its own again")
                self.edits.in_dag(
                    f"take {new!r} out of renamed", dag_text.remove_from_option, "renamed", new
                )

    def _key(self, table: str, options: readers.Options) -> list[str]:
        key = self.plan.keys.get(table) or ()
        return list(map(options.stored_name, [key] if isinstance(key, str) else key))

    def _find_new_tables(self) -> dict[str, str]:
        """By raw table."""
        named = list(self.args.table)
        if self.plan.schema and not named:
            ours = {
                *self.plan.tables.values(),
                *(each.rows.name for seen in self.seen.values() for each in seen),
            }
            ours |= {*(pipelines.read(self.plan.name).left_out or ())}
            listed = {
                name for server, place in self.places for name in self._tables_in(server, place)
            }
            declared = self.edits.raw_tables()
            named = [
                n
                for n in sorted(listed - ours)
                if names.synced_table(self.request.into(self.edits.name), n) not in declared
            ]
        added = {}
        for given in (each for each in named if each not in self.plan.tables.values()):
            table = names.synced_table(
                self.request.into(self.edits.name),
                given.rpartition(".")[2] if not self.plan.schema else given,
            )
            if table in self.seen or not all(
                each.startswith(f"{self.edits.name}_") for each in self.plan.tables
            ):
                self.edits.left.append(
                    f"{given} would need the raw table {table}, which this DAG cannot give it. Copy it under another NAME."
                )
                continue
            added[table] = given
            self._alone(given, self._look_at, table, given)
            if self.seen.get(table) and self._keep_private(table):
                self._alone(given, self._look_at, table, given)
            if self.seen.get(table) == []:
                del self.seen[table]
                self.edits.left.append(f"The source has no table {given}. Check its name.")
        self.sources = {table: seen[0].rows for table, seen in self.seen.items() if seen}
        self.added = added
        return added

    def _keep_private(self, table: str) -> bool:
        """A new table that is much like one of ours may be a copy of it, or that very one after a swap."""
        new, before = self.seen[table][0], deepcopy(self.options)
        has = {*map(names.column_name, new.rows.names())}
        for other in (each for name in self.plan.tables for each in self.seen.get(name, ())):
            shared = has & {*map(names.column_name, other.rows.names())}
            was_that = bool(new.now.id) and new.now.id == other.drift.before.id
            spelled = {
                c: other.options.stored_name(c) for c in shared if 2 * len(shared) > len(has)
            }
            if was_that:
                spelled |= {
                    c: other.drift.before.numbers.get(n, c) for n, c in new.now.numbers.items()
                }
            for column, stored in spelled.items():
                for path in (p for p in other.options.private if p.partition(".")[0] == stored):
                    own = column + path.removeprefix(stored)
                    option = "drop_columns" if other.options.is_dropped(path) else "hash_columns"
                    if own not in {*new.options.private, *new.options.keep_columns}:
                        self._add_to_option(option, f"{new.rows.known_as}.{own}")
        return self.options != before

    def _add_to_option(self, option: str, column: str) -> None:
        if column not in self.options.get(option, ()):
            self.options[option] = [*self.options.get(option, ()), column]
            adding.add_to_option(self.edits, option, column)

    def _tables_in(self, server: Any, place: str | None) -> list[str]:
        try:
            return catalogue.tables(server, place or "")
        except Missing:  # such as a mistyped connection, for which no table must be removed
            if not self.places[1:]:
                raise
            self.is_whole = False
            return []

    def _sample(self, table: str) -> None:
        """One shard of each shape. Where their types conflict, a column becomes text."""
        shapes = {repr(each.now.types): each for each in self.seen[table]}
        surveys = [
            self._survey(table, each, self.folder / f"{table}-{n}")
            for n, each in enumerate(shapes.values())
        ]
        if not surveys:
            return
        found, types = surveys[0], dict[str, list[schema.Type]]()
        for column in (column for each in surveys for column in each.columns):
            types.setdefault(column.name, []).append(column.type)
            if all(column.name != each.name for each in found.columns):
                found.columns.append(column)
        for place, column in enumerate(found.columns):
            if any(schema.may_conflict(column.type, other) for other in types[column.name]):
                self.options.setdefault("types", {})[
                    f"{self.seen[table][0].rows.known_as}.{column.name}"
                ] = "text"
                found.columns[place] = replace(column, type=schema.TEXT, shape=None)
        self.staging[table] = Staging(self.edits.name, found, None)

    def _survey(self, table: str, seen: Seen, folder: Path) -> Survey:
        found = databases.survey_table(
            table, self.sources | {table: seen.rows}, self.request, self.options, folder
        )
        found.has_history = (
            self.edits.keeps_all_histories and bool(found.key) and table in self.added
        )
        return found

    def _has_column(self, table: str, column: str, added: dict[str, str]) -> bool:
        """Whether its staging model will have it under the name that `elt new` gives."""
        if table not in self.staging:
            return False
        text = self.edits[self.edits.model(f"stg_{table}")]
        return table in added or f" {self.staging[table].selected(column)},\n" in text

    def _add(self, table: str) -> None:
        adding.add(self.edits, self.staging[table], self.added[table], self.staging)

    def _remove(self, table: str) -> None:
        edits, given = self.edits, self.plan.tables[table]
        if len(self.plan.tables) == 1 or not any(self.seen.values()):
            raise Refused(
                f"The source no longer has it. If it was renamed, give --renamed NEW={given}. To remove it all: elt remove {edits.name}"
            )
        gained = [
            each
            for name, each in self.added.items()
            if name in self.staging and self._is_like(table, name)
        ]
        if gained and not state.read(table).origin.id and not self.args.table:
            for name in [name for name, each in self.added.items() if each in gained]:
                del self.staging[name]
            raise Refused(
                f"It has gone, and {gained[0]} has come with the same columns. If it was renamed, give --renamed {gained[0]}={given}. "
                f"If that is another table, give --table {gained[0]}"
            )
        if found := Models(edits, table).remove():
            named = ", ".join(str(edits.shown(file)) for file in found)
            edits.notes.append(
                f"stg_{table} stays, because {named:.300} reads it, and is held back. Take it out there, and then delete that model and its dbt source."
            )
        edits.steps.append(
            f"{given}: remove the table. Its rows stay until you run: elt drop {table}"
        )
        self.edits.in_dag(f"take {given!r} out of its tables", dag_text.remove_table, given)
        if not isinstance(self.how.history, bool):
            self.edits.in_dag(
                f"take {given!r} out of history", dag_text.remove_from_option, "history", given
            )
        for option in ("drop_columns", "hash_columns"):
            for column in self.options.get(option, ()):
                if self._is_only_in(table, column):
                    self.edits.in_dag(
                        f"take {column!r} out of {option}",
                        dag_text.remove_from_option,
                        option,
                        column,
                    )

    def _is_only_in(self, table: str, column: str) -> bool:
        """A private column's name that fits no table would be taken for a misspelt one."""
        others = (
            (each.rows, state.read(name))
            for name, seen in self.seen.items()
            for each in seen[:1]
            if name != table
        )
        given = {"drop_columns": [column], "renamed": self.options.get("renamed", {})}
        return not any(
            own_options(rows, known, given, {})["drop_columns"] for rows, known in others
        )

    def _is_like(self, old: str, new: str) -> bool:
        declared = self.edits.raw_tables().get(old)
        return bool(
            declared
            and {each.name for each in self.staging[new].found.columns} == {*declared.columns}
        )

    def _follow(self, table: str) -> None:
        edits, seen, new, given = (
            self.edits,
            self.seen[table],
            self.staging[table],
            self.plan.tables[table],
        )
        models, now = Models(edits, table), {each.name: each.type for each in new.found.columns}
        declared = models.source.columns if models.source else {}
        hidden = {seen[0].options.stored_name(c) for each in seen for c in each.rows.unreadable()}
        lost = [c for c in declared if c not in now and c not in hidden and self.is_whole]
        gained = [column for column in now if declared and column not in declared]
        self._check_no_rename(table, lost, gained)
        self._change_key(table)
        reasons = []
        for column, kind in now.items():
            old = schema.parse_type(declared.get(column, ""))
            if old and kind not in (old, schema.NULL):
                edits.steps.append(f"{given}: {column} goes from {old} to {kind}")
                models.set_type(column, new)
                reasons += [f"{column} is {kind}"] if schema.may_conflict(old, kind) else []
        retyped = (
            (column, each.now.types[column])
            for each in seen
            for column in self._key(table, each.options)
            if each.drift.before.types.get(column) not in (None, each.now.types.get(column))
            and now.get(column) == schema.TEXT
        )  # such as text that has become a UUID, which is text here too
        reasons = reasons or sorted({f"{column} is {own}" for column, own in retyped})
        self._read_again(table, reasons)
        for column in gained:
            edits.steps.append(f"{given}: add the column {column}")
            models.add_column(column, new)
        for column in lost:
            fields.remove_column(edits, models, given, column)
        adding.drop_credentials(edits, new.found)
        fields.add(edits, models, new)
        models.add_history(new)

    def _check_no_rename(self, table: str, lost: list[str], gained: list[str]) -> None:
        seen, given = self.seen[table], self.plan.tables[table]
        kept = {*map(seen[0].options.stored_name, seen[0].options.keep_columns)}
        # A run that has loaded the table since then has been sure of it.
        doubted = [
            each
            for each in seen
            if not each.drift.is_proven(each.now) and each.drift.before.types != each.now.types
        ]
        if (
            lost
            and (unknown := [column for column in gained if column not in kept])
            and len(doubted) == len(seen)
        ):
            raise Refused(
                f"It has lost {some_of(lost, 200)}, and has gained {some_of(unknown, 200)}. If one was renamed, give --renamed "
                f"{given}.{unknown[0]}={lost[0]}. If these are other columns, give --keep-columns {','.join(f'{given}.{c}' for c in unknown)}"
                + private_columns.caution(lost, seen[0].options)
            )

    def _change_key(self, table: str) -> None:
        """A run reads a table again by itself when its key has changed."""
        seen, given = self.seen[table], self.plan.tables[table]
        key, primary = self._key(table, seen[0].options), seen[0].primary
        if all({*each.primary} == {*key} for each in seen):
            return
        is_lost = any(not {*key} <= each.now.types.keys() for each in seen)
        was_primary = any(each.drift.before.primary_key == sorted(key) for each in seen)
        if not (self.is_whole and all({*each.primary} == {*primary} for each in seen)):
            self.edits.notes.append(
                f"{given}: its shards do not all have one primary key. Run this again once they do."
            )
        elif (
            is_lost
            or (primary and (was_primary or not key))
            or any(_repeats(each, key) for each in seen)
        ):
            self.edits.steps.append(
                f"{given}: its key becomes {', '.join(primary) or 'none'}, so the next run reads it again"
            )
            self.edits.in_dag(
                f"give {given!r} the key {primary or None}",
                dag_text.set_table,
                given,
                primary or None,
            )

    def _read_again(self, table: str, reasons: list[str]) -> None:
        given, why = self.plan.tables[table], ", ".join(reasons)
        is_done = all(each.drift.before.read_again == why for each in self.seen[table])
        why += " again" * is_done
        if reasons and self.how.read_again.get(given) != why:
            self.edits.steps.append(f"{given}: the next run reads it again, because {why}")
            self.edits.in_dag(
                f"give the sync read_again={{{given!r}: {why!r}}}",
                dag_text.set_in_option,
                "read_again",
                given,
                why,
            )


def _repeats(seen: Seen, key: list[str]) -> bool:
    """Whether a key that the database does not enforce has a null, or is shared."""
    if not key:
        return False
    server, spelled = seen.rows.server, {seen.options.stored_name(c): c for c in seen.rows.names()}
    columns = [server.column(spelled[column]) for column in key]
    keys = server.subquery(
        server.select(
            seen.rows.origin, *columns, where=[each.is_not(None) for each in columns], distinct=True
        )
    )
    return server.one(server.select(keys, sa.func.count())) != server.one(
        server.select(seen.rows.origin, sa.func.count())
    )
