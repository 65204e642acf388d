"""Fills the files in `templates/`. Their tags are << >> and <% %>, since dbt has the braces."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

_ENVIRONMENT = Environment(
    *("<%", "%>", "<<", ">>", "<#", "#>"),
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_ENVIRONMENT.filters["repr"] = repr


def fill(template: str, **values: Any) -> str:
    return _ENVIRONMENT.get_template(f"{template}.j2").render(values)
