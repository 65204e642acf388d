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
