"""Counts and lists, as messages spell them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate

MOST_NAMED = 10
SUBJECT = re.compile(r"(raw\.\S+(?: \S+)?|\S+): (.*)", re.DOTALL)


def counted(number: float, noun: str) -> str:
    shown = f"{number:,.10g}" if isinstance(number, float) else f"{number:,}"
    return f"{shown} {noun}{'' if number == 1 else 's'}"


def each_cause_once(messages: Iterable[object]) -> str:
    """Messages such as `raw.a: cause` and `raw.b: cause` become `raw.a, raw.b: cause`."""
    subjects: dict[str, list[str]] = defaultdict(list)
    for text in dict.fromkeys(map(str, messages)):
        if parts := SUBJECT.fullmatch(text):
            subjects[parts[2]].append(parts[1])
        else:
            subjects[text] += []
    return "\n".join(
        f"{_listed(names)}: {cause}" if names else cause for cause, names in subjects.items()
    )


def some_of(names: Iterable[str], characters: int) -> str:
    """As many as fit, each of them whole."""
    every = list(names)
    ends = accumulate(len(name) + 2 for name in every)
    return _listed(every, max(sum(end <= characters for end in ends), 1))


def _listed(names: list[str], most: int = MOST_NAMED) -> str:
    rest = f" and {len(names) - most:,} more" if names[most:] else ""
    return ", ".join(names[:most]) + rest


def in_shard(table: str, shard: str) -> str:
    """One shard's part of a table."""
    return f"{table}[{shard}]" if shard else table
