"""What a table's staging models do, as far as a load or an erase must know it with no dbt."""

from contextlib import suppress
from itertools import accumulate
from typing import Any

from elt.errors import Refused
from elt.project import current_project
from elt.tables.ranking import POSITION, Ranking

OUR_SOURCE = "_elt_this_table"


def that_may_rank(table: str) -> dict[str, str]:
    """By file, the text of each model that names the table and numbers its rows. Staging comes first."""
    found = {}
    files = (current_project().dbt / "models").rglob("*.sql")
    for file in sorted(files, key=lambda each: (each.stem != f"stg_{table}", each)):
        text = file.read_text(encoding="utf-8", errors="replace")
        is_ranking = "position_in_file" in text or (
            file.stem == f"stg_{table}" and "row_number" in text.lower()
        )
        if is_ranking and table in text.lower():
            found[file.name] = text
    return found


def has_staging(table: str) -> bool:
    return any((current_project().dbt / "models").rglob(f"stg_{table}.sql"))


def optional_columns(table: str) -> set[str]:
    """Those that its staging model gives to `nulls_for_missing`."""
    from jinja2 import TemplateError

    found: set[str] = set()
    for file in (current_project().dbt / "models").rglob(f"stg_{table}.sql"):
        with suppress(TemplateError, TypeError):  # dbt will say what is wrong
            text = file.read_text(encoding="utf-8", errors="replace")
            rendered(text, table, nulls_for_missing=lambda _, columns: found.update(columns))
    return found


def ranking_in(table: str, models: dict[str, str]) -> Ranking:
    """Of the first that reads the table, and keeps one row for each key."""
    from jinja2 import TemplateError
    from sqlglot.errors import SqlglotError

    for name, text in models.items():
        try:
            if ranking := _ranking(rendered(text, table)):
                return ranking
        except (TemplateError, SqlglotError, TypeError) as error:
            raise Refused(
                f"Cannot tell from {name} which row of raw.{table} is a key's latest: "
                f"{str(error).splitlines()[0]}. Correct that model."
            ) from None
    return Ranking()


def rendered(text: str, table: str, **macros: Any) -> str:
    """With our macros as plain SQL. Any other gives nothing."""
    from jinja2 import ChainableUndefined
    from jinja2.sandbox import SandboxedEnvironment

    class Nothing(ChainableUndefined):
        def __call__(self, *_: Any, **__: Any) -> Any:
            return self

    class Filters(dict[str, Any]):
        def get(self, name: str, _: Any = None) -> Any:
            return self[name]

        def __missing__(self, name: str) -> Any:
            return lambda value, *_, **__: value

    def quoted(name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def source(source_name: str, table_name: str) -> str:
        return (
            OUR_SOURCE
            if table in (table_name.lower(), f"{source_name}_{table_name}".lower())
            else "other"
        )

    jinja = SandboxedEnvironment(
        undefined=Nothing, extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"]
    )
    jinja.filters = Filters(jinja.filters)
    return jinja.from_string(text).render(
        source=source,
        quoted=quoted,
        text_key=quoted,
        partition_column=lambda: "_partition",
        position_in_file=lambda: POSITION,
        select_or_null=lambda relation, *_, **__: f"select * from {relation}",
        var=lambda _, default="": default,
        **macros,
    )


def _ranking(sql: str) -> Ranking | None:
    """Only its `row_number() over (…)` is parsed, so the rest may be in any warehouse's SQL."""
    import sqlglot
    from sqlglot import exp

    tokens = sqlglot.tokenize(sql, read="duckdb")
    words = [token.text.lower() for token in tokens]
    windows = []
    for start in (
        n for n in range(len(words)) if words[n : n + 4] == ["row_number", "(", ")", "over"]
    ):
        first = start + 4
        if words[first] != "(":  # a named one, which the query defines later
            named = (
                n + 2 for n in range(len(words)) if words[n : n + 3] == [words[first], "as", "("]
            )
            first = next(named, first)
        depths = accumulate(
            {"L_PAREN": 1, "R_PAREN": -1}.get(t.token_type.name, 0) for t in tokens[first:]
        )
        last = next(
            (t for t, depth in zip(tokens[first:], depths, strict=True) if not depth), tokens[-1]
        )
        windows.append(
            sqlglot.parse_one(
                f"row_number() over {sql[tokens[first].start : last.end + 1]}", read="duckdb"
            )
        )
    window = next((w for w in windows if POSITION in w.sql()), windows[0] if windows else None)
    if not (window and OUR_SOURCE in words):
        return None
    for column in window.find_all(exp.Column):
        column.set("table", None)
    key = (
        c.name.lower()
        for part in window.args.get("partition_by") or ()
        for c in part.find_all(exp.Column)
    )
    order = window.args["order"].expressions if window.args.get("order") else []
    return Ranking(
        key=list(dict.fromkeys(key)),
        order=[term.sql("duckdb") for term in order],
        ordered_by=[column.name.lower() for term in order for column in term.find_all(exp.Column)],
    )
