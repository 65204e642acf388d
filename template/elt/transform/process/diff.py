"""Compares a model in an environment with the published one, in SQL that all five warehouses take."""

import re
from typing import Any

EXAMPLES = 3
NUMBER = re.compile(
    r"(?i)(u?(tiny|small|big|huge)?int(eger|\d+)?|(big)?numeric|number|decimal|double.*|float\d*|real)(\(.*\))?"
)
NESTED = re.compile(r"(?i)json|array|struct|record|super|variant|object|geo|xml|map|\[\]")
AS_TEXT = {"bigquery": "to_json_string({})", "redshift": "json_serialize({})"}


def of(publisher: Any, node: Any, live: Any) -> dict[str, Any]:
    adapter = publisher.adapter
    own = adapter.Relation.create_from(publisher.task.config, node)
    is_published = (live.schema.lower(), live.identifier.lower()) in publisher.existing
    new, old = _columns(adapter, own), _columns(adapter, live) if is_published else {}
    (rows, sums), (rows_before, sums_before) = (
        _totals(publisher, own, new),
        _totals(publisher, live, old),
    )
    shared = [name for name in new if name in old]
    key = _key(node, shared)
    found = {
        "name": f"{live.schema}.{live.identifier}".removeprefix(publisher.request["prefix"]),
        "state": "changed" if old else "new",
        "key": key,
        "columns": {
            "added": [name for name in new if name not in old],
            "removed": [name for name in old if name not in new],
            "retyped": {
                c: [old[c].data_type, new[c].data_type]
                for c in shared
                if old[c].data_type != new[c].data_type
            },
        },
        "rows_before": rows_before,
        "rows": rows,
        "added": rows,
        "removed": rows_before,
        "changed": 0,
        "sums": {name: [sums_before.get(name), sums.get(name)] for name in sums | sums_before},
        "examples": [],
    }
    # When a row was loaded says nothing of the model.
    if compared := [name for name in shared if name != "_loaded_at"]:
        sides = [
            f"select {', '.join(f'{_value(adapter, one[c], other[c])} as c{n}' for n, c in enumerate(compared))}, "
            f"{sign} as side from {relation} as _elt_rows"
            for relation, one, other, sign in ((own, new, old, 1), (live, old, new, -1))
        ]
        found |= _rows(publisher, " union all ".join(sides), compared, key)
    return found


def _rows(publisher: Any, both: str, columns: list[str], key: list[str]) -> dict[str, Any]:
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


def _columns(adapter: Any, relation: Any) -> dict[str, Any]:
    return {column.name.lower(): column for column in adapter.get_columns_in_relation(relation)}


def _totals(publisher: Any, relation: Any, columns: dict[str, Any]) -> tuple[int, dict[str, Any]]:
    if not columns:
        return 0, {}
    numbers = [name for name, column in columns.items() if NUMBER.fullmatch(column.data_type)]
    sums = "".join(f", sum({columns[name].quoted}) as s{n}" for n, name in enumerate(numbers))
    ((rows, *totals),) = publisher.execute(
        f"select count(*) as n{sums} from {relation} as _elt_rows"
    )
    return int(rows), dict(zip(numbers, map(_plain, totals), strict=True))


def _key(node: Any, shared: list[str]) -> list[str]:
    """Its `unique_key`, or what dbt infers from its constraints and its `unique` tests."""
    given = node.config.get("unique_key") or getattr(node, "primary_key", [])
    key = [name.strip().lower() for name in (given.split(",") if isinstance(given, str) else given)]
    return key if {*key} <= {*shared} else []


def _value(adapter: Any, column: Any, other: Any) -> str:
    kinds = column.data_type, other.data_type
    if NESTED.search(kinds[0]) and adapter.type() in AS_TEXT:
        return AS_TEXT[adapter.type()].format(column.quoted)
    if all(map(NUMBER.fullmatch, kinds)) or (kinds[0] == kinds[1] and not NESTED.search(kinds[0])):
        return str(column.quoted)
    return f"cast({column.quoted} as {'string' if adapter.type() == 'bigquery' else 'varchar'})"


def _plain(value: Any) -> str | None:
    return None if value is None else str(value)
