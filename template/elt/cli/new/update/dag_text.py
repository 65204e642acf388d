"""Edits the values that a DAG gives to its sync, and leaves all other text as it is."""

import ast
from typing import Any

CALLS = {"sync_tables", "sync_query", "sync_api", "sync_tap", "sync_records"}


class NotPlain(Exception):
    """The DAG computes that value, so only a person can change it."""


def set_table(text: str, table: str, key: list[str] | None) -> str:
    return _set_entry(text, _tables(text), table, key)


def remove_table(text: str, table: str) -> str:
    return _remove(text, _tables(text), table)


def set_in_option(text: str, option: str, key: str, value: Any) -> str:
    """For an option that is a dict."""
    found = _option(text, option, ast.Dict)
    return _set_entry(text, found, key, value) if found else _add_option(text, option, {key: value})


def set_option(text: str, option: str, value: Any) -> str:
    if not (found := _option(text, option, ast.Constant | ast.List)):
        return _add_option(text, option, value)
    return f"{text[: _offset(text, found)]}{value!r}{text[_offset(text, found, end=True) :]}"


def add_to_option(text: str, option: str, item: str) -> str:
    """For an option that is a list."""
    found = _option(text, option, ast.List)
    return _insert(text, found, repr(item)) if found else _add_option(text, option, [item])


def remove_from_option(text: str, option: str, key: str) -> str:
    found = _option(text, option, ast.Dict | ast.List)
    return _remove(text, found, key) if found else text


def _call(text: str) -> tuple[ast.Call, dict[str, Any]]:
    """With the file's variables."""
    tree, variables = ast.parse(text), dict[str, Any]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            variables |= {getattr(each, "id", ""): node.value for each in targets}
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    named = [
        each for each in calls if getattr(each.func, "id", getattr(each.func, "attr", "")) in CALLS
    ]
    if not named:
        raise NotPlain
    return min(named, key=lambda each: each.lineno), variables


def _resolved(node: Any, variables: dict[str, Any], kind: Any) -> Any:
    found = variables.get(node.id) if isinstance(node, ast.Name) else node
    if not isinstance(found, kind):
        raise NotPlain
    return found


def _tables(text: str) -> Any:
    call, variables = _call(text)
    given = [
        *call.args[1:2],
        *(each.value for each in call.keywords if each.arg in ("tables", "streams")),
    ]
    return _resolved(next(iter(given), None), variables, ast.Dict)


def _option(text: str, name: str, kind: Any) -> Any:
    call, variables = _call(text)
    for keyword in call.keywords:
        if keyword.arg == name:
            return _resolved(keyword.value, variables, kind)
        if keyword.arg is None:
            options = _resolved(keyword.value, variables, ast.Dict)
            if (place := _place_of(options, name)) is not None:
                return _resolved(options.values[place], variables, kind)
    return None


def _add_option(text: str, name: str, value: Any) -> str:
    call, _ = _call(text)
    given: list[Any] = [*call.args, *call.keywords]
    last = max(given, key=lambda each: (each.lineno, each.col_offset))
    end = _offset(text, last, end=True)
    return f"{text[:end]}, {name}={value!r}{text[end:]}"


def _place_of(node: Any, key: str) -> int | None:
    keys = node.keys if isinstance(node, ast.Dict) else node.elts
    return next((n for n, each in enumerate(keys) if getattr(each, "value", None) == key), None)


def _set_entry(text: str, node: Any, key: str, value: Any) -> str:
    if (place := _place_of(node, key)) is None:
        return _insert(text, node, f"{key!r}: {value!r}")
    old = node.values[place]
    return f"{text[: _offset(text, old)]}{value!r}{text[_offset(text, old, end=True) :]}"


def _insert(text: str, node: Any, item: str) -> str:
    """At the start, where no comma or comment is in the way."""
    start = _offset(text, node) + 1
    return f"{text[:start]}\n    {item},{text[start:]}"


def _remove(text: str, node: Any, key: str) -> str:
    if (place := _place_of(node, key)) is None:
        return text
    first, last = (
        (node.keys[place], node.values[place])
        if isinstance(node, ast.Dict)
        else [node.elts[place]] * 2
    )
    before, after = (
        text[: _offset(text, first)],
        text[_offset(text, last, end=True) :].lstrip(" ").removeprefix(","),
    )
    is_own_line = before.rstrip(" ").endswith("\n") and after.startswith("\n")
    return before.rstrip(" ") + after[1:] if is_own_line else before + after


def _offset(text: str, node: Any, *, end: bool = False) -> int:
    """In characters. Python counts a line's bytes."""
    row, column = (node.end_lineno, node.end_col_offset) if end else (node.lineno, node.col_offset)
    lines = text.split("\n")
    return sum(len(line) + 1 for line in lines[: row - 1]) + len(
        lines[row - 1].encode()[:column].decode()
    )
