"""Takes erased rows and newly private values out of all that dbt has made."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from decimal import Decimal
from functools import partial
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from elt import notices, warehouse
from elt.errors import EltError
from elt.lake import storage
from elt.project import models, settings
from elt.readers import erasure, private
from elt.readers.columns import FileColumns, open_parquet
from elt.readers.erasure import Rule
from elt.readers.values import describe
from elt.transform import environments, reports, snapshots
from elt.transform.lineage import Node, plain

BATCH_ROWS = 2000
SCALARS = (str, int, float, Decimal, date, type(None))
OWN_COPIES = ("_elt_history_", "_elt_retyped_", "_elt_staged_")


class Snapshot:
    """In the warehouse, in the lake, or in both."""

    def __init__(self, node: Node, relations: Collection[tuple[str, str]]) -> None:
        self.node, self.target, self.table = node, warehouse.connect(), node.snapshot["table"]
        self.is_built = tuple(node.relation.split(".", 1)) in relations
        self.columns = snapshots.saved_columns(node.name)
        if self.is_built:
            with self.target.query(f"select * from {self.table} limit 0") as (self.columns, _):
                pass

    def column_for(self, table: str, column: str) -> str | None:
        """By its name, or that with the table's before it. Among several tables, a bare `id` may be any one's."""
        own = table.rpartition("_")[2]
        wanted = [f"{each}{plain(column)}" for each in (table, own, own.removesuffix("s")) if table]
        is_clear = (
            not table
            or table == self.node.name
            or len(self.node.tables) == 1
            or plain(column) != "id"
        )
        found = {plain(name): name for name in self.columns}
        return next(
            (found[plain(w)] for w in [column] * is_clear + wanted if plain(w) in found), None
        )

    def own_rules(self, rules: Sequence[tuple[str, Rule]]) -> list[Rule]:
        found = []
        for table, rule in rules:
            if table in ("", self.node.name, *self.node.tables):
                columns = [self.column_for(table, name) for name in rule.columns]
                if all(columns):
                    found.append(replace(rule, columns=list(map(str, columns))))
                elif rule.fits(self.columns) and "." in rule.columns[0]:
                    found.append(rule)
        return found

    def rows_of(self, rules: Sequence[Rule]) -> set[str]:
        """The ids of those that match, and of all versions of a key whose last one does."""
        if not (self.is_built and rules):
            return set()
        key = [name for name in self.columns if name in map(str.lower, self.node.key)] or [
            self.node.snapshot["id"]
        ]
        named = {
            name if name in self.columns else name.partition(".")[0]
            for rule in rules
            for name in rule.columns
        }
        found, by_key, is_last = set[str](), dict[str, list[str]](), dict[str, bool]()
        for batch in self._batches(sorted({*named, *key})):
            keys, matches = (
                erasure.joined(batch, key).to_pylist(),
                erasure.any_of(rules, batch).to_pylist(),
            )
            for row, own, matched in zip(batch["_elt_id"].to_pylist(), keys, matches, strict=True):
                by_key.setdefault(own, []).append(row)
                is_last[own] = matched
                found.update([row] * matched)
        return found.union(*(by_key[own] for own, matched in is_last.items() if matched))

    def erase(self, rules: Sequence[Rule]) -> None:
        """The lake first, since only the warehouse's rows tell the other versions of a key."""
        ids = sorted(self.rows_of(rules))
        by_id = [Rule([self.node.snapshot["id"]], (), ids)] * bool(ids)
        snapshots.rewrite(self.node.name, lambda file: erasure.without(file, [*rules, *by_id]))
        chunks = (ids[start : start + BATCH_ROWS] for start in range(0, len(ids), BATCH_ROWS))
        self.target.administer(
            *(f"delete from {self.table} where {self._among(each)}" for each in chunks)
        )

    def hide(self, table: str, name: str, *, is_hashed: bool) -> None:
        """Text is hashed as the raw table's is. All else becomes null, as does JSON that held the field."""
        with warehouse.opened(
            table
        ) as held:  # a list's items may have a field named as a column is
            fields = {
                c: p for c, p in models.fields_of(table).items() if held and c not in held.types
            }
        own = {self.column_for(table, name), *(c for c, path in fields.items() if path == name)}
        below = {
            c
            for c, path in fields.items()
            if path.startswith(f"{name}.") or name.startswith(f"{path}.")
        }
        for column in {*own, *below, self.column_for(table, name.partition(".")[0])} & {
            *self.columns
        }:
            assert column
            hashes = is_hashed and column in own
            snapshots.rewrite(self.node.name, partial(_hidden_in, column=column, hashes=hashes))
            quoted, literal = self.target.dialect.quote(column), self.target.dialect.literal
            batches = list(self._batches([column])) if self.is_built else []
            if batches and not (
                hashes and {batch[column].type for batch in batches} <= {pa.string(), pa.null()}
            ):
                self.target.administer(f"update {self.table} set {quoted} = null where true")
                continue
            for batch in batches:
                pairs = zip(
                    batch["_elt_id"].to_pylist(), _hashed(batch[column]).to_pylist(), strict=True
                )
                if new := {row: value for row, value in pairs if value}:
                    cases = " ".join(
                        f"when {literal(row)} then {literal(value)}" for row, value in new.items()
                    )
                    self.target.administer(
                        f"update {self.table} set {quoted} = case {self.node.snapshot['id']} {cases} end where {self._among(new)}"
                    )

    def _among(self, ids: Collection[str]) -> str:
        return f"{self.node.snapshot['id']} in ({', '.join(map(self.target.dialect.literal, ids))})"

    def _batches(self, columns: list[str]) -> Iterator[pa.Table]:
        """Oldest first."""
        listed, own = ", ".join(map(self.target.dialect.quote, columns)), self.node.snapshot
        with self.target.query(
            f"select {own['id']}, {listed} from {self.table} as _elt_rows order by {own['began']}"
        ) as (_, rows):
            while some := list(islice(rows, BATCH_ROWS)):
                plain_rows = (
                    [v if isinstance(v, SCALARS) else describe(v)[1] for v in row] for row in some
                )
                yield pa.table(
                    list(map(pa.array, zip(*plain_rows, strict=True))), ["_elt_id", *columns]
                )


def snapshots_among(nodes: Sequence[Node]) -> list[Snapshot]:
    """And those whose definition has been deleted."""
    relations, defined = warehouse.connect().relations(), {node.id for node in nodes}
    nodes = [
        *nodes,
        *(Node(**each) for each in snapshots.saved_nodes() if each["id"] not in defined),
    ]
    return [
        found for node in nodes if node.snapshot and (found := Snapshot(node, relations)).columns
    ]


def hide_private(
    nodes: Sequence[Node],
    columns: Mapping[str, Collection[str]],
    hashed: Mapping[str, Collection[str]],
) -> None:
    """Both are by raw table."""
    for snapshot in snapshots_among(nodes):
        for table in columns.keys() & {*snapshot.node.tables}:
            for name in columns[table]:
                snapshot.hide(table, name, is_hashed=name in hashed[table])


def remove_copies() -> None:
    """Drafts, failing rows, environments, and the SQL and messages of earlier builds."""
    target, prefix = warehouse.connect(), settings.schema_prefix()
    ours, relations = (
        re.compile(rf"{prefix}(elt_drafts(_\d+)?|\w*dbt_test__audit)"),
        target.relations(),
    )
    with target.locked_for_dbt():  # so that no build is using them
        target.drop_relations(
            [
                f"{schema}.{name}"
                for schema, name in relations
                if ours.fullmatch(schema)
                or (schema == settings.raw_schema() and name.startswith(OWN_COPIES))
            ]
        )
    for name in environments.among(relations):
        try:
            environments.drop(name)
        except EltError:
            notices.warn(
                f"The environment {name} may have those values. Its owner must run: elt build --env {name} --drop"
            )
    storage.remove(*storage.files_under(reports.BUILDS))
    reports.forget_messages()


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
