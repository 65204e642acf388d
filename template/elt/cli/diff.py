"""`elt diff`"""

import json
import re
import secrets
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from elt.cli.output import table
from elt.project import paths
from elt.transform import environments
from elt.wording import some_of

COUNTS = ("rows_before", "rows", "added", "removed", "changed")
HEADER = ("mart", "rows before", "after", "added", "removed", "changed")


def main(args: Namespace) -> None:
    with _passing_environment() if args.env is None else nullcontext(args.env) as name:
        select = " ".join(args.select) or None
        *_, marts = environments.build(
            args.project, name, select, compares=True, stays=args.env is not None
        )
    if args.json:
        print(json.dumps({"marts": marts}, indent=2))
    elif not marts:
        print("No mart differs from the published build.")
    else:
        print(*(_markdown(marts, args.values) if args.markdown else _text(marts)), sep="\n")


@contextmanager
def _passing_environment() -> Iterator[str]:
    """A checkout keeps its name for it, since dbt parses the project anew for each other name."""
    with paths.lock("diff"):
        if not (file := paths.home() / "diff-name").exists():
            file.write_text(f"diff_{secrets.token_hex(4)}")
        try:
            yield file.read_text()
        finally:
            environments.drop(file.read_text())


def _text(marts: list[dict[str, Any]]) -> Iterator[str]:
    yield table(HEADER, [(mart["name"], *map(mart.get, COUNTS)) for mart in marts])
    for mart in marts:
        if details := list(_details(mart, with_values=True)):
            yield "\n  ".join([f"\n{mart['name']}", *details])
        if mart["examples"]:
            yield "\n" + table(*_examples(mart))


def _markdown(marts: list[dict[str, Any]], with_values: bool) -> Iterator[str]:
    yield from _markdown_table(
        HEADER, [(mart["name"], *(f"{mart[c]:,}" for c in COUNTS)) for mart in marts]
    )
    for mart in marts:
        if details := list(_details(mart, with_values)):
            yield f"\n**{_inert(mart['name'])}**\n"
            yield from (f"- {_inert(line)}" for line in details)
        if mart["examples"] and with_values:
            yield ""
            yield from _markdown_table(*_examples(mart))


def _details(mart: dict[str, Any], with_values: bool) -> Iterator[str]:
    columns = mart["columns"]
    if mart["state"] != "changed":
        yield "It is new." if mart["state"] == "new" else "No model makes it any more."
        return
    for fate in ("added", "removed", "changed"):
        if columns[fate]:
            yield f"Columns {fate}: {', '.join(columns[fate])}"
    yield from (
        f"{name} goes from {old} to {new}" for name, (old, new) in columns["retyped"].items()
    )
    for name, readers in mart["downstream"].items():
        yield f"From {name} come {some_of(readers, 500)}"
    if not mart["key"] and mart["added"] and mart["removed"]:
        yield "It has no unique key, so a row that changes counts as removed and added."
    for name, (old, new) in mart["sums"].items():
        if old and new and (before := float(old)) != float(new):
            # The sum of few rows is as good as a cell.
            share = f" by {float(new) / before - 1:+.2%}" if before else ""
            yield f"The sum of {name} changes{share}" + f", from {old} to {new}" * with_values


def _examples(mart: dict[str, Any]) -> tuple[list[str], list[list[Any]]]:
    rows = [[each["side"], *each["row"].values()] for each in mart["examples"]]
    return ["", *mart["examples"][0]["row"]], rows


def _markdown_table(header: Any, rows: Any) -> Iterator[str]:
    lines = [f"| {' | '.join(map(_inert, row))} |" for row in (header, *rows)]
    yield from (lines[0], "|---" * len(header) + "|", *lines[1:])


def _inert(value: Any) -> str:
    return re.sub(
        r"[\\`*\[\]<>|&~@#!$]|\b_|_\b",
        r"\\\g<0>",
        " ".join(str("NULL" if value is None else value).split()),
    )
