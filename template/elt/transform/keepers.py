"""Relations that keep rows from one build to the next, so that no build could take a person out of them.

Their rows are deleted, and their values hidden, in place. A column is found by its name.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from decimal import Decimal
from functools import partial
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from elt import warehouse
from elt.errors import Refused
from elt.project import nested_fields
from elt.readers import erasure, private
from elt.readers.columns import FileColumns, open_parquet
from elt.readers.erasure import Rule
from elt.readers.values import describe
from elt.tables import names, schema
from elt.transform import snapshots
from elt.transform.lineage import Node, plain
from elt.wording import some_of

BATCH_ROWS = 2000
SCALARS = (str, int, float, Decimal, date, type(None))
ROW = "_elt_id"


class Keeper(ABC):
    def __init__(self, node: Node, table: str, *, is_built: bool) -> None:
        self.node, self.target, self.table, self.is_built = (
            node,
            warehouse.connect(),
            table,
            is_built,
        )
        self.columns: list[str] = []
        if is_built:
            with self.target.query(f"select * from {table} limit 0") as (columns, _):
                self.columns = list(map(self.target.dialect.folded, columns))

    @abstractmethod
    def count(self, rules: Sequence[Rule]) -> int:
        """Of the rows that `erase` would delete."""

    @abstractmethod
    def erase(self, rules: Sequence[Rule]) -> None: ...

    @abstractmethod
    def has_no_column(self, table: str) -> Refused | None:
        """What to ask if no rule fits it, though rows of a raw table that it reads must go."""

    @abstractmethod
    def _row_name(self, columns: Sequence[str]) -> str:
        """SQL for text that picks the rows with these values, and does not show them."""

    def _hide_in_lake(self, column: str, *, hashes: bool) -> None:  # noqa: B027 (most have no copy there)
        """In the lake's copy of it."""

    def column_for(self, table: str, column: str) -> str | None:
        """By its name, or that with the table's before it. A bare `id` may be another table's, or the model's own."""
        own = table.removesuffix("__history").rpartition("_")[2]
        wanted = [f"{each}{plain(column)}" for each in (table, own, own.removesuffix("s")) if table]
        may_be_another = len(self.node.tables) > 1 or self.node.makes_an_id
        is_clear = table in ("", self.node.name) or plain(column) != "id" or not may_be_another
        found = {plain(name): name for name in self.columns}
        return next(
            (found[plain(w)] for w in [column] * is_clear + wanted if plain(w) in found), None
        )

    def own_rules(self, rules: Sequence[tuple[str, Rule]]) -> list[Rule]:
        found = []
        for table, rule in rules:
            if table in ("", self.node.name, *self.node.tables):
                columns = [self.column_for(table, name) for name in rule.columns]
                shard = rule.shard if names.SHARD in self.columns else ""
                if shard != rule.shard and table != self.node.name:
                    continue  # it could be another shard's row, so the user is asked
                if all(columns):
                    found.append(replace(rule, columns=list(map(str, columns)), shard=shard))
                elif rule.fits(self.columns) and "." in rule.columns[0]:
                    found.append(rule)
        return found

    def private_columns(self, table: str, name: str) -> dict[str, bool]:
        """Those that hold a raw column or field, each with whether it holds that alone."""
        with warehouse.opened(
            table
        ) as held:  # a list's items may have a field named as a column is
            fields = {
                c: p
                for c, p in nested_fields.by_column(table).items()
                if held and c not in held.types
            }
        own = {self.column_for(table, name), *(c for c, path in fields.items() if path == name)}
        below = {
            c
            for c, path in fields.items()
            if path.startswith(f"{name}.") or name.startswith(f"{path}.")
        }
        every = {*own, *below, self.column_for(table, name.partition(".")[0])}
        return {column: column in own for column in self.columns if column in every}

    def hide(self, table: str, name: str, *, is_hashed: bool) -> None:
        """Text is hashed as the raw table's is. All else becomes null, as does JSON that held the field."""
        for column, is_own in self.private_columns(table, name).items():
            self._hide_in_lake(column, hashes=is_hashed and is_own)
            if self.is_built:
                self._hide(column, hashes=is_hashed and is_own)

    def _hide(self, column: str, *, hashes: bool) -> None:
        quoted, literal = self.target.dialect.quote(column), self.target.dialect.literal
        is_text = hashes and column in self._text_columns([column])
        if not is_text:
            self.target.administer(f"update {self.table} set {quoted} = null where true")
        for batch in list(self._batches([column])) if is_text else ():
            pairs = zip(batch[ROW].to_pylist(), _hashed(batch[column]).to_pylist(), strict=True)
            if new := {row: value for row, value in pairs if value}:
                name = self._row_name([column])
                cases = " ".join(
                    f"when {literal(row)} then {literal(value)}" for row, value in new.items()
                )
                self.target.administer(
                    f"update {self.table} set {quoted} = case {name} {cases} end where {self._among(name, new)}"
                )

    def _text_columns(self, columns: Iterable[str], kinds: tuple[type, ...] = (str,)) -> list[str]:
        """By a value of each."""
        found = []
        for column in columns:
            quoted = self.target.dialect.quote(column)
            query = (
                f"select {quoted} from {self.table} as _elt_rows where {quoted} is not null limit 1"
            )
            with self.target.query(query) as (_, rows):
                found += [column for (value,) in rows if isinstance(value, kinds)]
        return found

    def _delete(self, name: str, rows: Iterable[str]) -> None:
        listed = sorted(rows)
        chunks = (listed[start : start + BATCH_ROWS] for start in range(0, len(listed), BATCH_ROWS))
        self.target.administer(
            *(f"delete from {self.table} where {self._among(name, each)}" for each in chunks)
        )

    def _among(self, name: str, rows: Collection[str]) -> str:
        return f"{name} in ({', '.join(map(self.target.dialect.literal, rows))})"

    def _batches(self, columns: list[str], order: str = "") -> Iterator[pa.Table]:
        listed = ", ".join(map(self.target.dialect.quote, columns))
        query = f"select {self._row_name(columns)}, {listed} from {self.table} as _elt_rows {order}"
        with self.target.query(query) as (_, rows):
            while some := list(islice(rows, BATCH_ROWS)):
                plain_rows = (
                    [v if isinstance(v, SCALARS) else describe(v)[1] for v in row] for row in some
                )
                yield pa.table(list(map(pa.array, zip(*plain_rows, strict=True))), [ROW, *columns])

    def _named_by(self, rules: Sequence[Rule]) -> set[str]:
        return {
            n if n in self.columns else n.partition(".")[0] for rule in rules for n in rule.needed
        }


class Snapshot(Keeper):
    """In the warehouse, in the lake, or in both."""

    def __init__(self, node: Node, *, is_built: bool) -> None:
        super().__init__(node, node.snapshot["table"], is_built=is_built)
        self.columns = self.columns or snapshots.saved_columns(node.name)

    def count(self, rules: Sequence[Rule]) -> int:
        return len(self._rows_of(rules))

    def erase(self, rules: Sequence[Rule]) -> None:
        """The lake first, since only the warehouse's rows tell the other versions of a key."""
        ids = sorted(self._rows_of(rules))
        by_id = [Rule([self.node.snapshot["id"]], (), ids)] if ids else []
        snapshots.rewrite(self.node.name, lambda file: erasure.without(file, [*rules, *by_id]))
        self._delete(self.node.snapshot["id"], ids)

    def has_no_column(self, table: str) -> Refused:
        name = self.node.name
        return Refused(
            f"The snapshot {name} reads raw.{table}, and has no column of that name. Nothing was erased. "
            f"Add {name}.COLUMN=VALUE, with one of: {some_of(self.columns, 300)}."
        )

    def _row_name(self, columns: Sequence[str]) -> str:
        return self.node.snapshot["id"]

    def _hide_in_lake(self, column: str, *, hashes: bool) -> None:
        snapshots.rewrite(self.node.name, partial(_hidden_in, column=column, hashes=hashes))

    def _rows_of(self, rules: Sequence[Rule]) -> set[str]:
        """The ids of those that match, and of all versions of a key whose last one does."""
        if not (self.is_built and rules):
            return set()
        own = self.node.snapshot
        key = [name for name in self.columns if name in map(str.lower, self.node.key)] or [
            own["id"]
        ]
        found, by_key, is_last = set[str](), dict[str, list[str]](), dict[str, bool]()
        for batch in self._batches(
            sorted({*self._named_by(rules), *key}), f"order by {own['began']}"
        ):
            keys, matches = (
                erasure.joined(batch, key).to_pylist(),
                erasure.any_of(rules, batch).to_pylist(),
            )
            for row, its_key, matched in zip(batch[ROW].to_pylist(), keys, matches, strict=True):
                by_key.setdefault(its_key, []).append(row)
                is_last[its_key] = matched
                found.update([row] if matched else [])
        return found.union(*(by_key[each] for each, matched in is_last.items() if matched))


class History(Keeper):
    """A model whose rows its sources may not have any more, so that a full refresh would lose them."""

    def count(self, rules: Sequence[Rule]) -> int:
        return len(self._rows_of(rules))

    def erase(self, rules: Sequence[Rule]) -> None:
        if rows := set(self._rows_of(rules)):
            with self.target.locked_for_dbt():
                self._delete(self._row_name(sorted(self._named_by(rules))), rows)

    def own_rules(self, rules: Sequence[tuple[str, Rule]]) -> list[Rule]:
        """Not those for a field of JSON, which no warehouse could find the rows of by our digests."""
        return [rule for rule in super().own_rules(rules) if {*rule.columns} <= {*self.columns}]

    def has_no_column(self, table: str) -> Refused | None:
        name = self.node.name
        return self._question(
            f"It reads raw.{table}, and has no column of that name. Nothing was erased. If it has rows of "
            f"that person, add {name}.COLUMN=VALUE, with one of: {some_of(self.columns, 300)}."
        )

    def check_can_hide(self, table: str, hidden_now: Collection[str]) -> None:
        """Refuses if these raw columns may be in it under other names."""
        hidden = {column for name in hidden_now for column in self.private_columns(table, name)}
        known = {*map(plain, hidden)}
        for each in self.node.tables:
            with warehouse.opened(each) as held:
                known |= (
                    {
                        *map(
                            plain,
                            [
                                *held.types,
                                *held.dialect.own_columns,
                                *nested_fields.by_column(each),
                            ],
                        )
                    }
                    if held
                    else set()
                )
        unexplained = [column for column in self.columns if plain(column) not in known]
        words = {*map(plain, self.node.words)}
        is_used = any(
            plain(n.rpartition(".")[2]) in words and not self.private_columns(table, n)
            for n in hidden_now
        )
        doubts = (
            unexplained if is_used else self._text_columns(unexplained, (str, bytes, dict, list))
        )
        question = doubts and self._question(
            f"It may hold {', '.join(sorted(hidden_now))} of raw.{table}, which is private now, in: {some_of(doubts, 300)}."
        )
        if question:
            raise question

    def _question(self, doubt: str) -> Refused | None:
        if self.node.on_erase == "keep":
            return None
        rebuild = (
            ""
            if self.node.is_made_anew
            else " To lose them and build it anew, write `rebuild` there, and no full_refresh=false."
        )
        return Refused(
            f"The model {self.node.name} keeps rows that a new build may not make again. {doubt} If its rows may "
            f"stay as they are, give it `config: {{meta: {{on_erase: keep}}}}` in a YAML file of your models.{rebuild}"
        )

    def _row_name(self, columns: Sequence[str]) -> str:
        dialect = self.target.dialect
        texts = (f"cast({dialect.quote(c)} as {dialect.sql_type(schema.TEXT)})" for c in columns)
        return " || ".join(f"coalesce({dialect.md5.format(text)}, '-')" for text in texts)

    def _rows_of(self, rules: Sequence[Rule]) -> list[str]:
        batches = self._batches(sorted(self._named_by(rules))) if rules else ()
        return [row for b in batches for row in b[ROW].filter(erasure.any_of(rules, b)).to_pylist()]


def among(nodes: Sequence[Node]) -> list[Keeper]:
    """Also the snapshots whose definition has been deleted."""
    built, defined = warehouse.connect().relation_kinds(), {node.id for node in nodes}
    deleted = (Node(**each) for each in snapshots.saved_nodes() if each["id"] not in defined)
    found: list[Keeper] = []
    for node in (*nodes, *deleted):
        if node.snapshot:
            found.append(Snapshot(node, is_built=node.relation in built))
        elif node.keeps_its_rows and built.get(node.relation, [""])[0] == "table":
            found.append(History(node, built[node.relation][1], is_built=True))
    return [each for each in found if each.columns]


def _hashed(values: pa.ChunkedArray) -> pa.Array:
    """One that is a hash already stays."""
    texts = values.cast(pa.string()).combine_chunks()
    return pc.if_else(
        pc.match_substring_regex(texts, "^[0-9a-f]{64}$"),
        texts,
        private.hashed(texts, private.key()),
    )


def _hidden_in(file: Path, column: str, hashes: bool) -> Path:
    if not (name := FileColumns(file).given_names.get(column)):
        return file
    source, target = open_parquet(file), file.with_name("hidden.parquet")
    place = source.schema_arrow.get_field_index(name)
    with pq.ParquetWriter(target, source.schema_arrow) as writer:
        for batch in (pa.table(each) for each in source.iter_batches()):
            values = batch[name]
            new = (
                _hashed(values)
                if hashes and values.type == pa.string()
                else pa.nulls(len(values), values.type)
            )
            writer.write_table(batch.set_column(place, name, new))
    return target
