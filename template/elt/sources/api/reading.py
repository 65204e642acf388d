"""Reads all records of a resource, or fails.

Where pages are numbered, a record that is deleted meanwhile moves another onto a page that has been read,
and no count shows that for sure. So those pages are read twice.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Raw

from elt.errors import EltError, Missing, Refused
from elt.sources.api import Resource, paging
from elt.sources.api.client import Client

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
MOST_PASSES = 3


@dataclass(frozen=True)
class Position:
    """Where a read can go on."""

    path: str = ""  # with its parent filled in
    url: str = ""  # of the next page, or of the last
    read: int = 0  # records before that page


START = Position()


class Api:
    def __init__(self, conn_id: str, resources: Mapping[str, Resource]) -> None:
        self.client, self.resources = Client(conn_id), resources

    def key(self, table: str) -> list[str]:
        """A child's own key may repeat under another parent."""
        resource = self.resources[table]
        return [
            *map(parent_column, self.key(resource.parent) if resource.parent else ()),
            *resource.key,
        ]

    def pages(
        self, table: str, since: Any = None, start: Position = START
    ) -> Iterator[tuple[list[bytes], Position]]:
        """Each record is one line of JSON. A later one with the same key replaces it."""
        resource = self.resources[table]
        params = {} if since is None else {resource.since_param: since}

        def parents() -> Iterator[bytes]:
            for lines, _ in self.pages(resource.parent):
                yield from lines

        paths, absent = self._paths(table, parents()), list[Missing]()
        skipped = [path for path, _ in paths].index(start.path) if start.path in dict(paths) else 0
        for path, parent in paths[skipped:]:
            first = paging.first_url(self.client, resource, path, params)
            try:
                for records, url, read in _Listing(self.client, resource, first).pages(
                    start if path == start.path else Position()
                ):
                    yield _lines(records, parent), Position(path, url, read)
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
                    yield from _lines(page.records, parent)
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


def _lines(records: list[Raw], parent: bytes) -> list[bytes]:
    lines = [bytes(each).translate(None, b"\r\n") for each in records]
    return [b"{" + parent + line[1:] for line in lines] if parent else lines


def parent_column(column: str) -> str:
    return f"_parent_{column.lstrip('_')}"


def filled(path: str, parent: bytes) -> str:
    def value(match: re.Match[str]) -> str:
        text = paging.text_of(paging.raw_at(parent, match[1]))
        if text in (None, "", ".", ".."):
            raise Refused(
                f"A parent of {path} has no {match[1]} that a path can hold. Correct the path in the DAG."
            )
        return quote(str(text), safe="")

    return PLACEHOLDER.sub(value, path)


class _Listing:
    """The pages of one path."""

    def __init__(self, client: Client, resource: Resource, first: str) -> None:
        self.client, self.resource, self.first, self.shown = (
            client,
            resource,
            first,
            client.shown(first),
        )
        fields = {f"field_{n}": name for n, name in enumerate(resource.key)}
        record: Any = msgspec.defstruct(
            "Keyed", [(f, Raw, Raw()) for f in fields], rename=fields, gc=False
        )
        self.keyed: Any = list[record]
        self.versions: dict[int, int] = {}  # by the hash of each key, that of its record
        self.doubled: set[int] = set()  # the keys that one pass has met with two records

    def pages(self, start: Position) -> Iterator[tuple[list[Raw], str, int]]:
        for number in range(1, MOST_PASSES + 1):
            url, read, start = start.url or self.first, start.read, Position()
            self.is_by_position, self.totals, self.met, self.earlier = (
                False,
                set[int](),
                set[int](),
                read,
            )
            doubled_before, self.doubled = self.doubled, set()
            yield from self._one_pass(url, read)
            if self.doubled & doubled_before:
                raise self._shared_key()
            fewest, most = (
                self.earlier + len(self.met),
                self.earlier * (number == 1) + len(self.versions),
            )
            agrees = not self.totals or (
                min(self.totals) <= most and (fewest <= max(self.totals) or len(self.totals) > 1)
            )
            if agrees and (
                number > 1
                or not (self.doubled or (self.is_by_position and not self.resource.stable))
            ):
                return
        raise EltError(
            f"{self.shown} says that it has {max(self.totals):,} records, and its pages have {len(self.met):,}. "
            "Check `paging`, `total` and `key` in the DAG."
        )

    def _one_pass(self, url: str | None, read: int) -> Iterator[tuple[list[Raw], str, int]]:
        seen: set[int] = set()
        while url:
            is_counted = bool(seen) and read in self.totals  # so this page only makes sure
            try:
                page = paging.Page(self.client, self.resource, url)
            except Refused as error:
                is_missing = isinstance(error, Missing) and url != self.first
                if is_counted or (is_missing and self.resource.paging.startswith("page:")):
                    return  # as some APIs end
                raise EltError(str(error)) if is_missing else error from None
            marks = {hash(url), *([hash(b"".join(page.records))] if page.records else [])}
            if is_counted and marks & seen:
                return
            self.totals |= {page.total} - {None}  # type: ignore[arg-type]
            read += len(page.records)
            # New records in front can push a whole page onto the next.
            if marks & seen and (hash(url) in seen or len(self.totals) < 2):
                raise EltError(f"{self.shown} has sent one page twice. Check `paging` in the DAG.")
            seen |= marks
            url = page.next_url(read)
            self.is_by_position |= bool(url) and (
                paging.is_by_position(url or "")
                or self.resource.paging.startswith(("page:", "offset:"))
            )
            # A read that is killed before its second look must not count as done.
            yield self._new(page.records), url or page.url, read - (0 if url else len(page.records))

    def _new(self, records: list[Raw]) -> list[Raw]:
        try:
            keyed = msgspec.json.decode(b"[" + b",".join(records) + b"]", type=self.keyed)
        except msgspec.ValidationError:
            raise Refused(
                f"{self.shown} lists something other than objects. Correct `records` in the DAG."
            ) from None
        keys = [b"\0".join(msgspec.structs.astuple(each)) for each in keyed]
        if not all(key.strip(b"\0") for key in keys):
            raise Refused(
                f"A record of {self.shown} has no {', '.join(self.resource.key)}. Correct `key` in the DAG."
            )
        new = []
        for key, record in zip(map(hash, keys), records, strict=True):
            if self.versions.get(key) != (version := hash(bytes(record))):
                self.doubled.update([key] if key in self.met else ())
                self.versions[key] = version
                new.append(record)
            self.met.add(key)
        return new

    def _shared_key(self) -> Refused:
        return Refused(
            f"Records of {self.shown} share their {', '.join(self.resource.key)}, and all but one of each "
            "would be lost. Give `key` the fields that tell them apart."
        )
