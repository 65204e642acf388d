"""Reads all records of a resource, under each of its parents, or fails."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Raw

from elt.errors import Missing, Refused
from elt.sources.api import Resource, key_of, paging, parent_column
from elt.sources.api.client import Client
from elt.sources.api.listing import Blank, Listing, Position

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
START = Position()


@dataclass
class Reading:
    """What a read has met beside its records."""

    paths: dict[bytes, str] = field(
        default_factory=dict
    )  # by their parent's key, as fields of JSON
    blanks: dict[str, Blank] = field(default_factory=dict)  # by path


class Api:
    def __init__(self, client: Client, resources: Mapping[str, Resource]) -> None:
        self.client, self.resources = client, resources
        self.last_read: dict[str, Reading] = {}  # by table

    def key(self, table: str) -> list[str]:
        return key_of(self.resources, table)

    def pages(
        self, table: str, since: Any = None, start: Position = START
    ) -> Iterator[tuple[list[bytes], Position]]:
        """Each record is one line of JSON. A later one with the same key replaces it."""
        resource = self.resources[table]
        params = {} if since is None else _filter(resource, since)

        def parents() -> Iterator[bytes]:
            for lines, _ in self.pages(resource.parent):
                yield from lines

        paths, absent = self._paths(table, parents()), list[Missing]()
        skipped = [path for path, _ in paths].index(start.path) if start.path in dict(paths) else 0
        self.last_read[table] = reading = Reading({parent: path for path, parent in paths})
        for path, parent in paths[skipped:]:
            first = paging.first_url(self.client, resource, path, params)
            listing = Listing(self.client, resource, first)
            try:
                for records, at in listing.pages(start if path == start.path else Position(path)):
                    yield lines_of(records, parent), at
                if listing.blank:
                    reading.blanks[path] = listing.blank
            except Missing as error:  # the parent has gone, or has no such list
                if not resource.parent:
                    raise
                absent.append(error)
        if absent and len(absent) == len(paths):
            raise absent[0]

    def first_records(self, table: str, pages: int, most: int) -> Iterator[bytes]:
        """A sample, from about so many pages."""
        resource, found = self.resources[table], 0
        for path, parent in self._paths(table, self.first_records(resource.parent, pages, most)):
            url, read = paging.first_url(self.client, resource, path, {}), 0
            with suppress(*[Missing] * bool(resource.parent)):
                while url and (pages > 0 or not found) and found < most:
                    page = paging.Page(self.client, resource, url)
                    yield from lines_of(page.records, parent)
                    pages, found, read = (
                        pages - 1,
                        found + len(page.records),
                        read + len(page.records),
                    )
                    url = page.next_url(read) or ""

    def _paths(self, table: str, parents: Iterable[bytes]) -> list[tuple[str, bytes]]:
        """Each with its parent's key, as fields of JSON."""
        resource = self.resources[table]
        if not resource.parent:
            return [(resource.path, b"")]
        if resource.parent not in self.resources:
            raise Refused(
                f"The parent of {table} is {resource.parent!r}, which the DAG does not read. Correct it."
            )
        found, key = {}, self.key(resource.parent)
        for line in parents:
            fields = (
                msgspec.json.encode(parent_column(c))
                + b":"
                + bytes(paging.raw_at(line, c) or b"null")
                for c in key
            )
            found[b",".join(fields) + b","] = filled(resource.path, line)
        return sorted((path, fields) for fields, path in found.items())


def _filter(resource: Resource, since: Any) -> dict[str, Any]:
    name, _, text = resource.since_param.partition("=")
    value = text.replace("{}", str(since)) if text else since
    own = resource.params.get(name) if name == "$filter" else None
    return {name: f"({own}) and {value}" if own else value}


def lines_of(records: list[Raw], parent: bytes) -> list[bytes]:
    lines = [bytes(each).translate(None, b"\r\n") for each in records]
    return [b"{" + parent + line[1:] for line in lines] if parent else lines


def filled(path: str, parent: bytes) -> str:
    def value(match: re.Match[str]) -> str:
        text = paging.text_of(paging.raw_at(parent, match[1]))
        if text in (None, "", ".", ".."):
            raise Refused(
                f"A parent of {path} has no {match[1]} that a path can hold. Correct the path in the DAG."
            )
        return quote(str(text), safe="")

    return PLACEHOLDER.sub(value, path)
