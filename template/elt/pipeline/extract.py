"""Reads the periods of a table from its source into the lake."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypedDict

from elt import sources
from elt.errors import Ambiguous, Forbidden, Missing, Refused
from elt.ref import Ref
from elt.tables.coverage import Coverage

log = logging.getLogger(__name__)

MOST_ERRORS_IN_A_ROW = 3
FAILURES = {Forbidden: "forbidden", Missing: "missing", Ambiguous: "ambiguous", Refused: "refused"}


@dataclass(frozen=True)
class Source:
    """What fills a table of days or months."""

    table: str
    coverage: Coverage
    read: Callable[..., Ref]  # is given a period, or with a `pattern` a file and its partition
    history: Callable[[], Iterable[str]] | None = None  # lists the periods that it has
    pattern: str | None = None  # of its files, if they can be listed

    # By period, each file with its partition. One listing serves a whole run.
    listed: dict[str, list[list[str]]] = field(default_factory=dict, compare=False)

    def files(self) -> list[sources.File]:
        found = sources.listing(self.pattern or "")
        self.listed.clear()
        for file in found:
            self.listed.setdefault(file.date, []).append([file.path, file.partition])
        return found

    def reads_of(self, period: str) -> list[Callable[[], Any]]:
        if not self.pattern:
            return [partial(self.read, period)]
        if (files := self.listed.get(period)) is None:
            files = [[file.path, file.partition] for file in sources.listing(self.pattern, period)]
        if not files:
            raise sources.no_match(self.pattern, period)
        return [partial(self.read, *file) for file in files]


class Extracted(TypedDict):
    refs: list[Ref]
    failures: list[list[str]]  # the period, the kind of failure, and its message


def extract(source: Source, periods: list[str], *, is_last_try: bool) -> Extracted:
    """A period that fails holds no other back. An error that a retry may mend is raised."""
    found, errors_in_a_row = Extracted(refs=[], failures=[]), 0
    for name in periods:
        if errors_in_a_row >= MOST_ERRORS_IN_A_ROW:
            found["failures"].append([name, "error", "Not tried, after the errors before it."])
            continue
        errors_in_a_row += 1
        try:
            reads = source.reads_of(name)
        except Missing as error:
            found["failures"].append([name, "missing", str(error)[:1000]])
            reads, errors_in_a_row = [], 0
        for read in reads:
            try:
                found["refs"] += refs_in(read())
            except Refused as error:
                kind = next(kind for each, kind in FAILURES.items() if isinstance(error, each))
                found["failures"].append([name, kind, str(error)[:1000]])
            except Exception as error:
                if not is_last_try:
                    raise
                log.exception("%s could not be extracted.", name)
                found["failures"].append([name, "error", f"{type(error).__name__}: {error}"[:1000]])
                continue
            errors_in_a_row = 0
    return found


def refs_in(value: Any) -> list[Ref]:
    """A task that was skipped gives None, and a mapped one a sequence."""
    if value is None or isinstance(value, Ref):
        return [value] if value else []
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise Refused(f"{value!r:.80} is no Ref. Return what lake.fetch or lake.write gives.")
    return [ref for item in value for ref in refs_in(item)]
