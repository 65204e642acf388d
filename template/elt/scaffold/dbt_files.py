"""The dbt source, staging model and tests that `elt new` writes."""

import re
import unicodedata
from collections.abc import Sequence

import duckdb

from elt import names
from elt.scaffold.survey import Column, Survey, looks_like_an_id

# Reserved in Postgres, or read as keywords by the SQL linter, though DuckDB allows them.
ALSO_RESERVED = {
    *("current_catalog", "current_date", "current_role", "current_schema", "current_time"),
    *("current_timestamp", "current_user", "grant", "localtime", "localtimestamp"),
    *("session_user", "system_user", "user", "interval"),
}


class Staging:
    def __init__(self, name: str, found: Survey, key: Sequence[str], order_by: str | None) -> None:
        self.name, self.found, self.key, self.order_by = name, found, key, order_by
        reserved = (
            "select keyword_name from duckdb_keywords() "
            "where keyword_category in ('reserved', 'type_function')"
        )
        self.reserved = ALSO_RESERVED | {word for (word,) in duckdb.execute(reserved).fetchall()}
        self.clean: dict[str, str] = {}
        for position, column in enumerate(found.columns, 1):
            self.clean[column.name] = self._clean_name(column.spelled, position)

    def _clean_name(self, spelled: str, position: int) -> str:
        words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", spelled)
        plain = unicodedata.normalize("NFKD", words.casefold()).encode("ascii", "ignore").decode()
        stem = re.sub(r"[^a-z0-9]+", "_", plain).strip("_")[:55] or f"column_{position}"
        if stem[0].isdigit():
            stem = f"column_{stem}"
        if stem in self.reserved or stem in names.SYSTEM_COLUMNS:
            stem = f"{stem}_value"
        while stem in self.clean.values():
            stem = f"{stem}_{position}"
        return stem

    def _raw(self, column: str) -> str:
        """A raw column's name in SQL. dbt renders the file, so an odd name is a Jinja string."""
        if re.fullmatch(r"[a-z_][a-z0-9_]*", column) and column not in self.reserved:
            return column
        if re.search(r'["{}%#\\]', column):
            return f"{{{{ quoted({_jinja_text(column)}) }}}}"
        return f'"{column}"'

    def _selected(self, column: str) -> str:
        raw, clean = self._raw(column), self.clean[column]
        return raw if raw == clean else f"{raw} as {clean}"

    def model(self) -> str:
        relation = f"source('{self.name}', '{self.name}')"
        selected = ["*"]
        if sometimes := [column.name for column in self.found.columns if not column.in_every_file]:
            listed = ", ".join(map(_jinja_text, sometimes))
            selected = [f"*{{{{ nulls_for_missing({relation}, [{listed}]) }}}}"]
        if self.key:
            latest = [f"{self._raw(self.order_by)} desc nulls last"] if self.order_by else []
            latest += [f"{names.PARTITION} desc", "{{ position_in_file() }} desc"]
            selected.append(
                "row_number() over (\n"
                f"            partition by {', '.join(map(self._raw, self.key))}\n"
                f"            order by {', '.join(latest)}\n"
                "        ) as _recency"
            )
        renamed = [*map(self._selected, self.clean), names.PARTITION, names.LOADED_AT]
        only_latest = ""
        if self.key:  # rows with no key are not versions of each other
            keyless = "".join(f" or {self._raw(column)} is null" for column in self.key)
            only_latest = f"    where _recency = 1{keyless}\n"
        return (
            f"with source as (\n{_select(selected, '{{ ' + relation + ' }}')}),\n\n"
            f"renamed as (\n{_select(renamed, 'source')}{only_latest})\n\n"
            "select * from renamed\n"
        )

    def _tests(self, column: Column) -> list[str]:
        """Only what the sample bears out and is likely to stay true."""
        if column.name in self.key:
            return ["not_null"] * column.filled + ["unique"] * (len(self.key) == 1)
        identifier = next((c for c in self.found.columns if looks_like_an_id(c.name)), None)
        first_filled = next((c for c in self.found.columns if c.filled), None)
        if column is identifier and column.filled:
            once = column.unique and not self.found.partitioned and not self.key
            return ["not_null"] + ["unique"] * once
        dates_the_row = column.name == names.column_name(self.found.date_column)
        return ["not_null"] if column is first_filled or dates_the_row else []

    def properties(self) -> str:
        lines = ["models:", f"  - name: stg_{self.name}", '    description: "" # what is one row?']
        lines.append("    columns:")
        for column in self.found.columns:
            lines.append(f"      - name: {_yaml_name(self.clean[column.name])}")
            lines.append(f'        description: "" # {column.type}')
            if tests := self._tests(column):
                lines.append(f"        data_tests: [{', '.join(tests)}]")
        return "\n".join([*lines, ""])

    def source(self) -> str:
        return (
            f"sources:\n  - name: {_yaml_name(self.name)}\n    schema: raw\n    tables:\n"
            f"      - name: {_yaml_name(self.name)}\n"
            f"        description: Loaded by the DAG {self.name}.\n"
        )


def _select(columns: list[str], relation: str) -> str:
    if columns == ["*"]:
        return f"    select * from {relation}\n"
    return "    select\n        " + ",\n        ".join(columns) + f"\n    from {relation}\n"


def _yaml_name(name: str) -> str:
    return (
        f'"{name}"'
        if name in ("y", "n", "yes", "no", "on", "off", "true", "false", "null")
        else name
    )


def _jinja_text(text: str) -> str:
    """A Jinja string that no pass over the file can mistake for a tag."""
    return "'" + re.sub(r"""['"{}%#\\]""", lambda match: f"\\x{ord(match[0]):02x}", text) + "'"
