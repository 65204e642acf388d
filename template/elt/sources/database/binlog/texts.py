"""A logged value, as `MySQL.stream` would be sent it. `ValueError` where that cannot be told."""

import json
import re
from datetime import timedelta
from decimal import Decimal
from typing import Any

from pymysql.charset import charset_by_name

from elt.sources.database.binlog.events import UNKNOWN
from elt.sources.database.binlog.tables import INTEGERS, Column

TEXTS = ("char", "varchar", "tinytext", "text", "mediumtext", "longtext")
BYTES = ("binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob")
KNOWN = (
    *INTEGERS,
    *TEXTS,
    *BYTES,
    "decimal",
    "float",
    "double",
    "bit",
    "year",
    "date",
    "time",
    "datetime",
    "timestamp",
    "enum",
    "set",
    "json",
)


def of_key(value: Any, column: Column) -> str:
    """For `tables.rows_of`."""
    if value is None or value is UNKNOWN:
        raise ValueError
    if column.kind in (*TEXTS, *BYTES):
        return _padded(value, column).hex()
    return f"{value:f}" if column.kind == "decimal" else str(value)


def of(value: Any, column: Column) -> bytes | None:
    if value is UNKNOWN:
        raise ValueError
    if value is None:
        return None
    return _padded(value, column) if column.kind in BYTES else _text(value, column).encode()


def _text(value: Any, column: Column) -> str:
    match column.kind:
        case kind if kind in TEXTS:
            return _decoded(value or b"", column.charset or "")
        case "enum":
            return ["", *_choices(column)][value]
        case "set":
            return ",".join(_choices(column)[each] for each in sorted(value))
        case "json":
            return _json(value)
        case "bit":
            return str(int(value, 2))
        case "year":
            return str(0 if value == 1900 else value)
        case "decimal":
            return f"{value:f}"
        case "timestamp":
            return f"{value}Z"
        case "time" if timedelta() <= value < timedelta(days=1):
            return str(value).zfill(15 if value.microseconds else 8)
        case "time":
            raise ValueError
    return str(value)


def _padded(value: bytes | str, column: Column) -> bytes:
    """The log leaves out the zeros that fill a `binary`."""
    size = int(re.findall(r"\d+", column.type)[0]) if column.kind == "binary" else 0
    return (value if isinstance(value, bytes) else b"").ljust(size, b"\0")


def _decoded(value: bytes, charset: str) -> str:
    if charset == "latin1":  # Windows-1252, whose five gaps stand for themselves
        return "".join(bytes([each]).decode("cp1252", "ignore") or chr(each) for each in value)
    if not (known := charset_by_name("utf8" if charset == "utf8mb3" else charset)):
        raise ValueError
    return value.decode(known.encoding)


def _choices(column: Column) -> list[str]:
    return [each.replace("''", "'") for each in re.findall(r"'((?:[^']|'')*)'", column.type)]


def _json(value: Any) -> str:
    """With MySQL's own spaces, and its order of keys."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_json(key)}: {_json(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_json, value)) + "]"
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, float):
        return re.sub(r"e\+?(-?)0*", r"e\1", repr(value))
    if not isinstance(value, bytes | str | int | None):
        raise ValueError
    return json.dumps(value.decode() if isinstance(value, bytes) else value, ensure_ascii=False)
