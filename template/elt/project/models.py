"""What a table's staging model does with two rows of one key."""

import re
from typing import Literal

from elt.project import current_project


def key_of(table: str) -> list[str]:
    """The raw columns by which its staging model keeps the latest row."""
    ranked_by = re.search(r"partition by (.+)", _ranking_model(table))
    parts = re.findall(r"\{\{ \w+\('(.*?)'\) \}\}|(\w+)", ranked_by[1]) if ranked_by else []
    return [quoted or plain for quoted, plain in parts]


def latest_row_by(table: str) -> Literal["load", "name"] | None:
    """Whether the file that was loaded last wins, or the last by name. None if it has no key."""
    text = _ranking_model(table)
    return None if not text else "load" if "_loaded_at desc" in text else "name"


def fields_of(table: str) -> dict[str, str]:
    """The columns that staging unpacks from its JSON, each with its path, such as `items.card`."""

    def path(text: str) -> str:
        return ".".join(re.findall("'(.*?)'", text)).lower()

    found, starts = {}, {f"stg_{table}": ""}  # for a list's model, the path of its items
    for file in sorted((current_project().dbt / "models").rglob(f"stg_{table}*.sql")):
        text = file.read_text(encoding="utf-8", errors="replace")
        if (items := re.search(r"json_items\(ref\('(\w+)'\), (.*?\])", text)) and items[
            1
        ] in starts:
            starts[file.stem] = f"{starts[items[1]]}{path(items[2])}."
        for place, name in re.findall(r"json_field\((.*?\]).*\}\} as \W*(?:quoted\(')?(\w+)", text):
            if start := starts.get(file.stem):
                found[name] = start + path(place).removeprefix("item.")
            elif start is not None:
                found[name] = path(place)
    return found


def hides_deleted_rows(table: str) -> bool:
    """False if its staging model would show a tombstone as a row."""
    text = _ranking_model(table)
    return not text or "_elt_deleted is" in text.lower()


def _ranking_model(table: str) -> str:
    for file in (current_project().dbt / "models").rglob("*.sql"):
        text = file.read_text(encoding="utf-8", errors="replace")
        if "position_in_file(" in text and any(f"{q}{table}{q})" in text for q in "'\""):
            return text
    return ""
