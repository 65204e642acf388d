"""What a tap discovers of one stream."""

from copy import deepcopy
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from elt.tables.schema import MAX_DIGITS

FORMATS = {"date-time": "timestamptz", "date": "date", "time": "time"}
TYPES = {"boolean": "boolean", "integer": "integer", "object": "json", "array": "json"}


@dataclass(frozen=True)
class Stream:
    entry: dict[str, Any]  # of the tap's catalog

    @property
    def id(self) -> str:
        return str(self.entry.get("tap_stream_id") or self.entry["stream"])

    @property
    def spellings(self) -> set[str]:
        """Taps differ in which of these their records carry."""
        return {self.id, self.entry.get("stream") or self.id}

    @cached_property
    def metadata(self) -> dict[tuple[str, ...], dict[str, Any]]:
        listed = self.entry.get("metadata") or ()
        return {(): {}} | {tuple(each["breadcrumb"]): each["metadata"] for each in listed}

    @property
    def key(self) -> list[str]:
        given = self.metadata[()].get("table-key-properties") or self.entry.get("key_properties")
        return [given] if isinstance(given, str) else list(given or ())

    @property
    def parent(self) -> str:
        return str(self.metadata[()].get("parent-tap-stream-id", ""))

    @property
    def description(self) -> str:
        return str(self.entry["schema"].get("description") or "")

    @cached_property
    def fields(self) -> dict[str, dict[str, Any]]:
        """Each with its JSON Schema."""
        return {
            name: described
            for name, described in (self.entry["schema"].get("properties") or {}).items()
            if self.metadata.get(("properties", name), {}).get("inclusion") != "unsupported"
        }

    @property
    def types(self) -> dict[str, str]:
        """Of the fields whose schema decides it."""
        return {name: kind for name, each in self.fields.items() if (kind := _type_of(each))}

    def cursor(self, wanted: str = "") -> str:
        """The field by which it reads only changes, if there is one."""
        own = self.metadata[()]
        if own.get("forced-replication-method") == "FULL_TABLE":
            return ""
        chosen = next((name for name in self.fields if name.lower() == wanted.lower()), "")
        valid = own.get("valid-replication-keys") or [""]
        given = self.entry.get("replication_key") or own.get("replication-key")
        return str(chosen or given or (valid if isinstance(valid, str) else valid[0]))

    def selected(self, cursor: str, *, is_selected: bool = True) -> dict[str, Any]:
        """Its entry for a run, in each of the ways in which taps look for that."""
        entry, metadata = deepcopy(self.entry), deepcopy(self.metadata)
        method = {"replication-method": "INCREMENTAL" if cursor else "FULL_TABLE"}
        method |= {"replication-key": cursor} if cursor else {}
        metadata[()] |= {"selected": is_selected} | method
        entry |= {name.replace("-", "_"): value for name, value in method.items()}
        entry["schema"]["selected"] = is_selected
        for name in self.fields if is_selected else ():
            metadata.setdefault(("properties", name), {})["selected"] = True
        listed = [{"breadcrumb": list(place), "metadata": each} for place, each in metadata.items()]
        return entry | {"metadata": listed}


def _type_of(described: dict[str, Any]) -> str:
    choices = described.get("anyOf") or [described]
    found = set()
    for choice in choices:
        kinds = choice.get("type") or ()
        for kind in {kinds} if isinstance(kinds, str) else kinds:
            if kind == "string":
                is_number = choice.get("format") == "singer.decimal"
                found.add(
                    _decimal(choice, 9) if is_number else FORMATS.get(choice.get("format"), "text")
                )
            elif kind != "null":
                found.add(_decimal(choice, None) if kind == "number" else TYPES.get(kind, ""))
    if "json" in found:
        return "json"
    return found.pop() if len(found) == 1 else "text" if "text" in found else ""


def _decimal(described: dict[str, Any], usual_scale: int | None) -> str:
    step = described.get("multipleOf")
    scale = (
        max(-int(Decimal(str(step)).normalize().as_tuple().exponent), 0) if step else usual_scale
    )
    return f"decimal({MAX_DIGITS},{scale})" if scale is not None and scale <= 18 else ""
