"""Python values as exact text."""

import json
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import Any
from uuid import UUID

from elt.errors import Refused
from elt.readers.options import MAX_NESTING
from elt.tables.schema import JsonText

_READ_AS_PRINTED = (UUID, IPv4Address, IPv6Address, IPv4Network, IPv6Network)


class JsonNumber(str):
    """A number as a JSON file spelled it."""

    __slots__ = ()


# For JSON that a source or the lake holds. Of a key that is there twice the last counts, as in `jsonb`.
from_json = json.JSONDecoder(parse_float=JsonNumber, parse_int=JsonNumber).decode


def too_deep() -> Refused:
    return Refused(f"A value is nested over {MAX_NESTING} levels deep, the limit. Flatten it.")


def is_null(value: Any) -> bool:
    """None, or what pandas and numpy put in its place."""
    kind = type(value).__name__
    return value is None or (
        kind in ("NaTType", "NAType", "datetime64") and str(value) in ("NaT", "<NA>")
    )


def describe(value: Any) -> tuple[str, str]:
    """The kind of a value that is not None, and its text."""
    if isinstance(value, JsonNumber):
        return "number", str(value)
    if isinstance(value, Enum):
        return describe(value.value)
    if isinstance(value, str):
        return "json" if isinstance(value, JsonText) else "text", str(value)
    if isinstance(value, bool):
        return "boolean", "true" if value else "false"
    if isinstance(value, int):
        return "number", str(value)
    if isinstance(value, float):
        return "number" if value == value else "nan", repr(float(value))
    if isinstance(value, Decimal):
        return "decimal", f"{value:f}"
    if isinstance(value, datetime) and value.tzinfo:
        return "time", value.astimezone(UTC).isoformat()
    if isinstance(value, date | time):
        return "time", value.isoformat()
    if isinstance(value, timedelta):
        return "text", f"PT{Decimal(value // timedelta(microseconds=1)).scaleb(-6).normalize():f}S"
    if isinstance(value, bytes | bytearray | memoryview):
        return "binary", value.hex()
    if isinstance(value, Mapping | list | tuple):
        return "json", to_json(value)
    if isinstance(value, _READ_AS_PRINTED):
        return "text", str(value)
    if type(value).__name__ == "datetime64":
        return "time", str(value)
    if type(value).__module__ == "numpy" and type(value).__name__ != "timedelta64":
        return describe(value.tolist())
    raise Refused(f"Cannot store a {type(value).__name__}. Turn it into text, a number or a dict.")


def to_json(value: Any, depth: int = 1) -> str:
    """Unlike `json.dumps`, this keeps every digit of a decimal."""
    if is_null(value):
        return "null"
    if not isinstance(value, Mapping | list | tuple):
        return scalar_to_json(*describe(value))
    if depth > MAX_NESTING:
        raise too_deep()
    if isinstance(value, Mapping):
        pairs = (
            f"{scalar_to_json('text', describe(key)[1])}:{to_json(item, depth + 1)}"
            for key, item in value.items()
        )
        return "{" + ",".join(pairs) + "}"
    return "[" + ",".join(to_json(item, depth + 1) for item in value) + "]"


def scalar_to_json(kind: str, text: str) -> str:
    is_number = kind in ("number", "decimal") and text[-1].isdigit()  # JSON has no NaN
    return (
        text if is_number or kind in ("boolean", "json") else json.dumps(text, ensure_ascii=False)
    )
