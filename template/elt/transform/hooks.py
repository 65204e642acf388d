"""What a model's hooks do, as far as their text shows it. In them, `this` is the draft."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from elt.transform.graph import Node

THIS, SCHEMA = r"\{\{\s*this\s*\}\}", r"\{\{\s*this\.schema\s*\}\}"
OURS = re.compile(r"\s*\{\{-?\s*delete_replaced_loads\(\)\s*-?\}\}\s*\Z")
# These change no row, and what they do to a table lasts.
HARMLESS = re.compile(r"(?i)\s*(grant|revoke|analyze|comment|create (unique )?index)\b")
WRITES_TO = re.compile(
    r"\b(?:update|into|delete\s+from|truncate|table)\s+(?:if exists\s+)?(?:[\w-]+\.)?(\w+\.\w+)\b"
)
WRITES_TO_ITSELF = re.compile(
    rf"(?is)(\s*(update|delete\s+from|(insert|merge)\s+into|alter\s+table|analyze|create\s[^;]*?\son)\s*{THIS}[^;]*;?)+\s*\Z"
)
WRITES_A_LOG = re.compile(rf"(?is)\s*insert\s+into\s(?!\s*{THIS})")


def of(config: Mapping[str, Any], kinds: Collection[str] = ("pre", "post")) -> list[str]:
    return [
        hook["sql"]
        for kind in kinds
        for hook in config.get(f"{kind}-hook") or config.get(f"{kind}_hook") or ()
    ]


def own(node: Node) -> list[str]:
    """Those that do more than grant, comment, analyse or index."""
    return [hook for hook in of(node.config) if not (OURS.match(hook) or HARMLESS.match(hook))]


def written_by_name(node: Node) -> set[str]:
    return set(WRITES_TO.findall(re.sub('["`]', "", " ".join(own(node)).lower())))


def for_a_draft(node: Node) -> dict[str, str]:
    """Each hook that must be run with other words. A grant on the schema, or a log, is about the published model."""
    found: dict[str, str] = {}
    for hook in of(node.config) if node.is_drafted else ():
        text = re.sub(
            rf'(?i)(\son\s+schema\s+["`]?){SCHEMA}', lambda on: on[1] + node.live.schema, hook
        )
        if WRITES_A_LOG.match(hook):
            text = re.sub(f"'{THIS}'", lambda _: f"'{node.live}'", text)
            text = re.sub(f"'{SCHEMA}", lambda _: f"'{node.live.schema}", text)
        found |= {hook: text} if text != hook else {}
    return found


def for_an_environment(node: Node) -> dict[str, str]:
    """A hook that writes to anything but its model is left out, since that may be production's."""
    return {
        hook: ""
        for hook in of(node.config)
        if not ("delete_replaced_loads" in hook or WRITES_TO_ITSELF.match(hook))
    }
