"""Compares a model in an environment with the published one, in SQL that all five warehouses take."""

import re
from typing import Any

from elt.project import settings
from elt.transform.graph import Node
from elt.warehouse.publishing import Name, Publisher

EXAMPLES = 3
NUMBER = re.compile(
    r"(?i)(u?(tiny|small|big|huge)?int(eger|\d+)?|(big)?numeric|number|decimal|double.*|float\d*|real)(\(.*\))?"
)
NESTED = re.compile(r"(?i)json|array|struct|record|super|variant|object|geo|xml|map|\[\]")
Columns = dict[str, tuple[str, str]]  # by name in lower case: that name in SQL, and the type


def of(publisher: Publisher, node: Node, *, is_published: bool) -> dict[str, Any]:
    own, live, any_row = node.hidden, node.live, publisher.any_row(node.config)
    new, old = _columns(publisher, own), _columns(publisher, live) if is_published else {}
    rows, sums = _totals(publisher, f"{own} as _elt_rows where {any_row}", new)
    rows_before, sums_before = _totals(publisher, f"{live} as _elt_rows where {any_row}", old)
    shared = [name for name in new if name in old]
    key = _key(node, shared)
    found: dict[str, Any] = {
        "name": f"{live.schema}.{live.name}".removeprefix(settings.schema_prefix()),
        "state": "changed" if old else "new",
        "key": key,
        "columns": {
            "added": [name for name in new if name not in old],
            "removed": [name for name in old if name not in new],
            "changed": [],
            "retyped": {c: [old[c][1], new[c][1]] for c in shared if old[c][1] != new[c][1]},
        },
        "rows_before": rows_before,
        "rows": rows,
        "added": rows,
        "removed": rows_before,
        "changed": 0,
        "sums": {name: [sums_before.get(name), sums.get(name)] for name in sums | sums_before},
        "examples": [],
        "downstream": {},
    }
    # When a row was loaded says nothing of the model.
    if compared := [name for name in shared if name != "_loaded_at"]:
        sides = [
            f"select {', '.join(f'{_value(publisher, one[c], other[c])} as c{n}' for n, c in enumerate(compared))}, "
            f"{sign} as side from {relation} as _elt_rows where {any_row}"
            for relation, one, other, sign in ((own, new, old, 1), (live, old, new, -1))
        ]
        found |= _rows(publisher, " union all ".join(sides), compared, key)
        if found["examples"]:
            found["columns"]["changed"] = _differing(publisher, sides, compared, key)
    return found


def _differing(
    publisher: Publisher, sides: list[str], columns: list[str], key: list[str]
) -> list[str]:
    """With a key, the columns in which a row that stays has another value. With none, those whose values differ."""
    both, numbers = (
        " union all ".join(sides),
        [n for n, name in enumerate(columns) if name not in key],
    )
    by = "".join(f"c{columns.index(name)}, " for name in key)
    if not numbers:
        return []
    # Rows that only one side has would make every column differ.
    stays = f"sum(sum(side)) over (partition by {by[:-2]}) = 0" if key else "true"
    counts = (
        f"(select count(*) from (select sum(side) as more, {stays} as stays from ({both}) as sides "
        f"group by {by}c{n}) as each_value where more <> 0 and stays) as d{n}"
        for n in numbers
    )
    (found,) = publisher.execute(f"select {', '.join(counts)}")
    return [columns[n] for n, count in zip(numbers, found, strict=True) if count]


def _rows(publisher: Publisher, both: str, columns: list[str], key: list[str]) -> dict[str, Any]:
    listed = ", ".join(f"c{n}" for n, _ in enumerate(columns))
    by = ", ".join(f"c{columns.index(name)}" for name in key) or listed
    surplus = f"(select {listed}, sum(side) as more from ({both}) as sides group by {listed} having sum(side) <> 0) as surplus"
    keys = f"select sum(greatest(more, 0)) as came, sum(greatest(-more, 0)) as went from {surplus} group by {by}"
    (counts,) = publisher.execute(
        f"select sum(came) as a, sum(went) as b, sum(least(came, went)) as c from ({keys}) as each_key"
    )
    came, went, changed = (int(count or 0) for count in counts)
    first = f"select more, {listed} from {surplus} order by {by}, more limit {2 * EXAMPLES}"
    examples = [
        {
            "side": "after" if more > 0 else "before",
            "row": dict(zip(columns, map(_plain, row), strict=True)),
        }
        for more, *row in (publisher.execute(first) if came or went else ())
    ]
    return {
        "added": came - changed,
        "removed": went - changed,
        "changed": changed,
        "examples": examples,
    }


def _columns(publisher: Publisher, relation: Name) -> Columns:
    exact = publisher.dialect.exact
    return {name.lower(): (exact(name), kind) for name, kind in publisher.columns(relation)}


def _totals(publisher: Publisher, rows_of: str, columns: Columns) -> tuple[int, dict[str, Any]]:
    if not columns:
        return 0, {}
    numbers = [name for name, (_, kind) in columns.items() if NUMBER.fullmatch(kind)]
    sums = "".join(f", sum({columns[name][0]}) as s{n}" for n, name in enumerate(numbers))
    ((rows, *totals),) = publisher.execute(f"select count(*) as n{sums} from {rows_of}")
    return int(rows), dict(zip(numbers, map(_plain, totals), strict=True))


def _key(node: Node, shared: list[str]) -> list[str]:
    key = [name.lower() for name in node.key]
    return key if {*key} <= {*shared} else []


def _value(publisher: Publisher, column: tuple[str, str], other: tuple[str, str]) -> str:
    (name, kind), other_kind = column, other[1]
    if NESTED.search(kind):
        return publisher.nested_as_text.format(name)
    is_alike = kind == other_kind or (NUMBER.fullmatch(kind) and NUMBER.fullmatch(other_kind))
    return name if is_alike else publisher.as_text.format(name)


def _plain(value: Any) -> str | None:
    return None if value is None else str(value)
