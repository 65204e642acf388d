"""Has DuckDB write rows as Parquet, CSV or JSON Lines, with each value exact."""

import json
from pathlib import Path

import duckdb

from elt.errors import EltError

NESTED = ("list", "array", "struct", "map", "union")
OPTIONS = {
    "parquet": "format parquet",
    "csv": "format csv, header",
    "jsonl": "format csv, header false, quote '', escape ''",
}


def copy(
    db: duckdb.DuckDBPyConnection,
    query: str,
    file: Path,
    file_format: str,
    names: list[str] | None = None,
) -> int:
    """Returns the number of rows. `names` take the place of the query's own."""
    try:
        db.execute("set timezone = 'UTC'")
        rows = db.sql(query)
        values = [_value(f"#{n}", kind.id, file_format) for n, kind in enumerate(rows.types, 1)]
        pairs = list(zip(names or rows.columns, values, strict=True))
        if file_format == "jsonl":
            fields = (
                f"{_literal(json.dumps(name, ensure_ascii=False) + ':')}, coalesce({value}, 'null')"
                for name, value in pairs
            )
            listed = "concat('{', " + ", ',', ".join(fields) + ", '}')"
        else:
            listed = ", ".join(f"{value} as {_quoted(name)}" for name, value in pairs)
        statement = f"copy (select {listed} from ({query})) to {_literal(str(file))} ({OPTIONS[file_format]})"
        return int(db.execute(statement).fetchall()[0][0])
    except duckdb.Error as error:
        raise EltError(f"The rows could not be written: {error}") from None


def _value(column: str, kind: str, file_format: str) -> str:
    if file_format == "parquet":  # it would get a double
        return f"{column}::decimal(38, 0)" if kind.endswith("hugeint") else column
    if kind == "blob":
        column = f"'\\x' || lower(hex({column}))"
    if file_format == "csv":
        return f"to_json({column})" if kind in NESTED else column
    if kind == "decimal" or kind.endswith(("int", "integer")):
        return f"{column}::varchar"
    if kind in ("float", "double"):  # JSON has no NaN
        return f"if(isfinite({column}), {column}::varchar, to_json({column}::varchar)::varchar)"
    return f"json(to_json({column}))::varchar"


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
