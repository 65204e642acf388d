"""What a table's staging model does with two rows of one key."""

from typing import Literal

from elt.project import current_project


def latest_row_by(table: str) -> Literal["load", "name"] | None:
    """Whether the file that was loaded last wins, or the last by name. None if it has no key."""
    for file in (current_project().dbt / "models").rglob("*.sql"):
        text = file.read_text(encoding="utf-8", errors="replace")
        if "position_in_file(" in text and any(f"{q}{table}{q})" in text for q in "'\""):
            return "load" if "_loaded_at desc" in text else "name"
    return None
