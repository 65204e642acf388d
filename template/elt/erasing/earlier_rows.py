"""The earlier rows of a key whose latest row is erased. If they stayed, staging would show one of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import duckdb
import pyarrow as pa

from elt.errors import Refused
from elt.lake import state
from elt.readers import erasure
from elt.readers.columns import FileColumns
from elt.readers.erasure import Rule
from elt.tables import names
from elt.tables.names import DELETED
from elt.tables.ranking import POSITION, Ranking
from elt.warehouse.ledger import Entry

OF_THE_LOAD = (names.PARTITION, names.LOADED_AT, POSITION)
LAST_WRITTEN = [f"{names.PARTITION} desc", f"{POSITION} desc"]


@dataclass
class Earlier:
    keys: set[str] = field(default_factory=set)  # whose latest row is erased
    rows: int = 0  # of those keys, that no rule matches by itself
    rules: list[Rule] = field(
        default_factory=list
    )  # that keep those rows out, if a file is read again
    addresses: set[str] = field(default_factory=set)


def ranking_of(table: str) -> Ranking:
    """A synced table has its own key, also with no model."""
    ranking, known = state.ranking(table), state.read(table)
    key = [names.ROW_KEY] if known.history_of else known.synced_key
    return replace(ranking, key=key, order=LAST_WRITTEN, ordered_by=[]) if key else ranking


def find(
    table: str, files: Mapping[Path, Entry], ranking: Ranking, keys: set[str], rules: list[Rule]
) -> Earlier:
    """`keys` are those of which some row matches a rule."""
    has = {column for file in files for column in FileColumns(file).types}
    if unknown := {*ranking.key, *ranking.ordered_by} - {*has, *OF_THE_LOAD}:
        raise _unclear(table, f"the raw table has no column {min(unknown)}")
    named = sorted({c for rule in rules for c in rule.columns if c in has} - {*ranking.key})
    mails = [column for column in has if "mail" in column]
    wanted = {
        *(c.partition(".")[0] for rule in rules for c in rule.needed),
        *ranking.ordered_by,
        *mails,
        DELETED,
        names.ENDS,
    }
    found, parts, count = Earlier(), [], 0
    for file, entry in files.items() if keys else ():
        for batch in erasure.matching(file, [erasure.rule_for(ranking.key, keys)], wanted):
            size, ends = len(batch), [c for c in (names.ENDS, DELETED) if c in batch.column_names]
            ours = {
                "_elt_key": erasure.joined(batch, ranking.key),
                "_elt_matches": erasure.any_of(rules, batch),
                "_elt_gone": batch[ends[0]].is_valid() if ends else pa.repeat(False, size),
                names.PARTITION: pa.repeat(entry.partition, size),
                names.LOADED_AT: pa.repeat(entry.loaded_at.replace(tzinfo=None), size),
                POSITION: pa.arange(count, count + size),
            }
            count += size
            parts.append((batch, pa.table({c: batch[c] for c in batch.column_names} | ours)))
    found.keys = (
        _whose_latest_matches(table, [part for _, part in parts], ranking, has) if parts else set()
    )
    values: dict[str, set[str]] = {column: set() for column in named}
    for batch, part in parts:
        flags = zip(part["_elt_key"].to_pylist(), part["_elt_matches"].to_pylist(), strict=True)
        others = batch.filter(
            pa.array([key in found.keys and not matches for key, matches in flags])
        )
        found.rows += len(others)
        present = others.column_names
        found.addresses |= {
            v for c in mails if c in present for v in others[c].to_pylist() if "@" in str(v)
        }
        for column in (each for each in named if each in present):
            values[column].update(
                erasure.joined(others, [*ranking.key, column]).drop_null().to_pylist()
            )
    found.rules = [erasure.rule_for([*ranking.key, c], each) for c, each in values.items() if each]
    return found


def _whose_latest_matches(
    table: str, parts: list[pa.Table], ranking: Ranking, has: set[str]
) -> set[str]:
    order = ", ".join([*ranking.order, *LAST_WRITTEN])
    with duckdb.connect(config={"enable_external_access": False}) as db:
        for number, part in enumerate(parts):
            db.register(f"part_{number}", part)
        lacking = pa.table(
            {c: pa.nulls(0) for c in ("_elt_key", *has.intersection(ranking.ordered_by))}
        )
        db.register("lacking", lacking)
        rows = " union all by name ".join(
            ["from lacking", *(f"from part_{n}" for n in range(len(parts)))]
        )
        try:
            latest = db.execute(
                f"select _elt_key, _elt_matches from ({rows}) where not _elt_gone "
                f"qualify row_number() over (partition by _elt_key order by {order}) = 1"
            ).fetchall()
        except duckdb.Error as error:
            raise _unclear(table, str(error).splitlines()[0]) from None
    return {key for key, matches in latest if matches}


def _unclear(table: str, why: str) -> Refused:
    return Refused(
        f"Cannot tell which row of raw.{table} its staging model takes for a key's latest: {why}. Nothing was "
        "erased. Write that model's `row_number()` over the raw table's own columns."
    )
