"""Rewrites the staging models of version 0.3, which sort their whole raw table for each query.

Only the lines that `elt new` wrote for that are touched, so a model keeps its other edits.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from textwrap import dedent

from elt.cli.new.dbt_files import STORED_ROWS, WHY_NO_CTE, changed_keys
from elt.project import models
from elt.tables import names

RANKING = re.compile(
    r",\n +row_number\(\) over \(\n +partition by .+\n +order by .+position_in_file\(\).+\n +\) as (?P<rank>\w+)\n"
)
TWO_CTES = re.compile(
    r"with (?P<source>\w+) as \(\n +select \* (?P<table>from \{\{ source\(.*\) \}\}(?: as \w+)?)\n\),\n\n"
    r"renamed as \(\n(?P<before>(?: .*\n)+?) +from (?P=source)\n(?P<after>(?: +where .*\n)?)\)\n\nselect \* from renamed\n"
)
ENDING = "\nselect * from renamed\n"


def faster(folder: Path, keys: Mapping[str, list[str]]) -> tuple[dict[Path, str], list[Path]]:
    """Returns the new texts, and the models that are edited too much for that. `keys` are of synced tables."""
    texts, left = {}, []
    for file in sorted(folder.glob("stg_*.sql")):
        table, text = file.stem.removeprefix("stg_"), file.read_text("utf-8")
        if re.search("materialized|stored_by_key", text):
            continue
        if "position_in_file" not in text:
            if (flat := _as_one_select(text)) != text:
                texts[file] = flat
            continue
        key = models.ranking_in(table, {file.name: text}).key
        if table in keys:
            new = (
                _with_no_ranking(text) if {*key} == {*map(names.column_name, keys[table])} else None
            )
        else:
            new = _stored(text, table, key)
        if new:
            texts[file] = new
        else:
            left.append(file)
    return texts, left


def _with_no_ranking(text: str) -> str | None:
    if not (found := RANKING.search(text)):
        return None
    is_latest = rf"{found['rank']} = 1(?: and _elt_deleted is null)?"
    text = text.replace(found[0], "\n")
    text = re.sub(rf"\n +where {is_latest}\n(?=\))", "\n", text)
    text = re.sub(rf"(\bwhere\s+){is_latest}\s+and\s+", r"\1", text)
    text = text.replace("    select\n        *\n    from {{", "    select * from {{")
    return None if re.search(rf"\b{found['rank']}\b", text) else _as_one_select(text)


def _as_one_select(text: str) -> str:
    """Only if it has no more than the two CTEs that `elt new` wrote."""
    found = TWO_CTES.fullmatch(text)
    if not found or re.search(rf"\b{found['source']}\.", text):
        return text
    return f"{WHY_NO_CTE}\n{dedent(found['before'])}{found['table']}\n{dedent(found['after'])}"


def _stored(text: str, table: str, key: list[str]) -> str | None:
    """Each of its rows must come from one key, and must not depend on the day on which it is read."""
    is_plain = not re.search(
        r"(?i)\bjoin\b|\bgroup by\b|\bdistinct\b|\bref\(|\bcurrent_|\bnow\(", text
    )
    if not (key and is_plain and text.endswith(ENDING) and len(re.findall(r"\bover\b", text)) == 1):
        return None
    named = {}
    for column in key:
        spelled = rf"(?:{re.escape(column)}|\{{\{{ quoted\('{re.escape(column)}'\) \}}\}})"
        if not (found := re.search(rf"(?m)^ +{spelled}(?: as (\w+))?,$", text)):
            return None
        named[found[1] or column] = column
    return f"{STORED_ROWS.format(list(named))}\n\n{text}where {changed_keys(table, named)}\n"
