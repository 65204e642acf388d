"""The fields that a table's staging models take out of its JSON columns."""

from collections.abc import Sequence
from contextlib import suppress

from elt.project import current_project, models

EACH = "*"  # in a path, the items of a list
FieldPath = tuple[str, ...]  # a raw column, and the keys inside it


def unpacked(table: str) -> list[tuple[str, FieldPath]]:
    """Each with its column in staging. A list that has a model of its own is there too, with no column."""
    from jinja2 import TemplateError
    from sqlglot.errors import SqlglotError

    found: list[tuple[str, FieldPath]] = []
    origins: dict[str, dict[str, FieldPath]] = {}  # by model, where its columns come from
    files = (current_project().dbt / "models").rglob(f"stg_{table}*.sql")
    for file in sorted(files, key=lambda each: each.stem):  # a list comes after its parent
        text = file.read_text(encoding="utf-8", errors="replace")
        with suppress(TemplateError, SqlglotError, TypeError):  # dbt will say what is wrong
            model = _Model(text, table, origins)
            if model.items or file.stem == f"stg_{table}":
                origins[file.stem] = model.origins
                found += model.fields + ([("", model.items)] if model.items else [])
    return found


def by_column(table: str) -> dict[str, str]:
    """With paths as `drop_columns` spells them, such as `items.card`."""
    return {name: spelled(path).lower() for name, path in unpacked(table) if name}


def spelled(path: FieldPath) -> str:
    return ".".join(key for key in path if key != EACH)


class _Model:
    def __init__(self, text: str, table: str, others: dict[str, dict[str, FieldPath]]) -> None:
        import sqlglot

        self.others, self.items = others, FieldPath()
        self.calls: dict[str, FieldPath] = {}  # by the word that stands for each in the SQL
        sql = models.rendered(
            text, table, ref=str, json_field=self._json_field, json_items=self._json_items
        )
        words = [token.text for token in sqlglot.tokenize(sql, read="duckdb")]
        triples = zip(words, words[1:], words[2:], strict=False)
        named = {name: given for given, word, name in triples if word.lower() == "as"}
        self.origins = {name: self.calls.get(given, (given,)) for name, given in named.items()}
        columns = {given: name for name, given in named.items()}
        self.fields = [(columns.get(word, ""), path) for word, path in self.calls.items()]

    def _json_field(self, column: str, path: Sequence[str], *_: object, **__: object) -> str:
        start = self.items if column == "item" and self.items else (column,)
        self.calls[word := f"_elt_field_{len(self.calls)}"] = (*start, *path)
        return word

    def _json_items(
        self, relation: str, column: str, path: Sequence[str] = (), *_: object, **__: object
    ) -> str:
        if relation in self.others:
            self.items = (*self.others[relation].get(column, (column,)), *path, EACH)
        return "select 1"
