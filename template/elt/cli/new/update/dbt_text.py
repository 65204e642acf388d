"""Edits the lines that `elt new` wrote in a staging model or its YAML, and leaves all others as they are."""

import re
from collections.abc import Iterator
from textwrap import dedent, indent
from typing import Any

import yaml

from elt.cli.new.dbt_files import jinja_text

LAST_COLUMNS = re.compile(r"(?m)^( +)(?:_valid_from|\{\{ partition_column\(\) \}\}),\n")
END_OF_A_LIST = re.compile(r"(?m)^( +)\S.*(?<!,)\n(?=from items)")
KNOWN = re.compile(r"(known=\[\n(?:.*\n)*?)( *\])")


def add_selected(text: str, selected: str) -> str | None:
    """None if the model no longer has the lines that show where."""
    if found := LAST_COLUMNS.search(text):
        return f"{text[: found.start()]}{found[1]}{selected},\n{text[found.start() :]}"
    if found := END_OF_A_LIST.search(text):
        return f"{text[: found.end() - 1]},\n{found[1]}{selected}\n{text[found.end() :]}"
    return None


def is_known(text: str, column: str) -> bool:
    """To `other_columns`, which then leaves it to the model."""
    return bool((found := KNOWN.search(text)) and jinja_text(column) in found[1])


def add_known(text: str, column: str) -> str:
    return KNOWN.sub(
        lambda found: f"{found[1]}        {jinja_text(column)},\n{found[2]}", text, count=1
    )


def remove_known(text: str, column: str) -> str:
    def without(found: re.Match[str]) -> str:
        rest = re.sub(rf"{re.escape(jinja_text(column))}, ?", "", found[1])
        return re.sub(r"(?m) +$", "", rest).replace("\n\n", "\n") + found[2]

    return KNOWN.sub(without, text, count=1)


def remove_selected(text: str, column: str) -> tuple[str, list[str]]:
    """Also the fields that are taken out of it. Returns the names that they all had in the model."""
    given, quoted = re.escape(jinja_text(column)), r"\{\{ quoted\('(.*)'\) \}\}"
    value = rf"{re.escape(column)}|\{{\{{ quoted\({given}\) \}}\}}|\{{\{{ json_field\({given}, .*\) \}}\}}"
    line = re.compile(rf"(?m)^ +(?:{value})(?: as (?:(\w+)|{quoted}))?,\n")
    return line.sub("", text), [found[1] or found[2] or column for found in line.finditer(text)]


def mentions(text: str, column: str) -> bool:
    plain = re.sub(r"(?s)\{#.*?#\}|--[^\n]*|\b(?:source|ref)\([^)]*\)", "", KNOWN.sub("", text))
    return bool(re.search(rf"(?i)(?<!\w){re.escape(column)}(?!\w)", plain))


def entry(text: str, *path: str) -> str:
    """The text of an item of a list in YAML. The path has each list's key, and then the item's name."""
    found = _find(text, path)
    return dedent(text[slice(*_span(text, found))]) if found else ""


def replace_entry(text: str, new: str, *path: str) -> str:
    """With no text, it removes the item, and its list if that is then empty."""
    if not (found := _find(text, path)):
        return text
    start, end = _span(text, found)
    if not new and len(_items(_find(text, path[:-2]), path[-2])) == 1:
        start = text.rfind("\n", 0, text.rfind(f"{path[-2]}:", 0, start)) + 1
    return text[:start] + indent(new, _margin(text, found)) + text[end:]


def add_entry(text: str, new: str, *path: str) -> str:
    """At the end of the list that the path ends in, if that is there and has a line for each item."""
    parent = _find(text, path[:-1])
    if not (
        new and parent and (items := _items(parent, path[-1])) and _has_own_line(text, items[-1])
    ):
        return text
    end = _span(text, items[-1])[1]
    return (
        text[:end]
        + "\n" * (not text[:end].endswith("\n"))
        + indent(new, _margin(text, items[-1]))
        + text[end:]
    )


def without_tests_against(text: str, model: str, columns: list[str] | None = None) -> str:
    """The relationship tests that point at a model, or at these of its columns."""
    for tests_key, tests, test in reversed(list(_tests(yaml.compose(text)))):
        given = yaml.safe_load(yaml.serialize(test))
        settings = next(iter(given.values())) if isinstance(given, dict) else None
        arguments = settings.get("arguments", settings) if isinstance(settings, dict) else {}
        is_against = re.fullmatch(rf"""ref\(['"]{model}['"]\)""", str(arguments.get("to")))
        if (
            is_against
            and (columns is None or arguments.get("field") in columns)
            and _has_own_line(text, test)
        ):
            start, end = _span(text, test)
            start = (
                text.rfind("\n", 0, tests_key.start_mark.index) + 1 if len(tests) == 1 else start
            )
            return without_tests_against(text[:start] + text[end:], model, columns)
    return text


def with_fitted(text: str, added: list[str], removed: list[str]) -> str:
    """The columns of the test `fields_fit`."""
    test = re.compile(
        r"(?m)^    data_tests:\n      - fields_fit:\n +arguments:\n +columns: \[(.*)\]\n"
    )
    found = test.search(text)
    columns = [
        each for each in (*(found[1].split(", ") if found else ()), *added) if each not in removed
    ]
    new = f"    data_tests:\n      - fields_fit:\n          arguments:\n            columns: [{', '.join(columns)}]\n"
    if found:
        has_others = text[found.end() :].startswith("      - ")
        return (
            text[: found.start()]
            + (new if columns else "    data_tests:\n" * has_others)
            + text[found.end() :]
        )
    if columns and not re.search(r"(?m)^    (data_)?tests:", text):
        return re.sub(r"(?m)^  - name: .*\n", lambda line: line[0] + new, text, count=1)
    return text


def _tests(node: Any) -> Iterator[tuple[Any, list[Any], Any]]:
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            if key.value in ("data_tests", "tests") and isinstance(value, yaml.SequenceNode):
                yield from ((key, value.value, test) for test in value.value)
            else:
                yield from _tests(value)
    elif isinstance(node, yaml.SequenceNode):
        for each in node.value:
            yield from _tests(each)


def _find(text: str, path: tuple[str, ...]) -> Any:
    node = yaml.compose(text)
    for key, name in zip(path[::2], path[1::2], strict=True):
        node = next((each for each in _items(node, key) if _name(each) == name), None)
    return node if not path or (node and _has_own_line(text, node)) else None


def _items(node: Any, key: str) -> list[Any]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return next(
        (
            value.value
            for each, value in pairs
            if each.value == key and isinstance(value, yaml.SequenceNode)
        ),
        [],
    )


def _name(node: Any) -> str | None:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return next((value.value for key, value in pairs if key.value == "name"), None)


def _start_of_line(text: str, node: Any) -> int:
    return int(text.rfind("\n", 0, node.start_mark.index)) + 1


def _has_own_line(text: str, node: Any) -> bool:
    return text[_start_of_line(text, node) : node.start_mark.index].strip() == "-"


def _margin(text: str, node: Any) -> str:
    return text[_start_of_line(text, node) : node.start_mark.index].partition("-")[0]


def _span(text: str, node: Any) -> tuple[int, int]:
    """Its line, and those after it that are indented further."""
    start = _start_of_line(text, node)
    found = re.compile(rf".*\n?(?:\n*{_margin(text, node)} .*\n?)*").match(text, start)
    return start, found.end() if found else start
