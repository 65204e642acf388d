"""One answer of an API, and the address of the next. Records stay the bytes that were sent, with every digit."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec
from msgspec import Raw

from elt.errors import EltError, Refused
from elt.sources.api import Resource, bodies
from elt.sources.api.client import Client, with_params

SYNTAX = re.compile(r"none|link|url:.+|token:.+=.+|page:[^=]+(=\d+)?|(offset|after|relay):[^=]+")
SPELLINGS = "none, link, url:PLACE, token:PLACE=PARAM, page:PARAM, offset:PARAM, after:PARAM or relay:VARIABLE"
POSITION = re.compile(
    r"(?i)p|page(_?(no|number|index))?|page\[(number|offset)\]|\$?(offset|skip|start(_?(at|index))?)"
)
SAYS_MORE = ("has_more", "hasMore", "has_next", "has_next_page", "hasNextPage", "more")
STATUS = re.compile(r"(?i).*(status|code|message|msg|detail|reason|note|information)")
FAILURE = re.compile(
    r"(?i)\A[45]\d\d\Z|limit|error|denied|invalid|fail|unavailable|time.?out|exceed|unauthori|too many"
)
EMPTY = {b"null", b"false", b"0", b'""', b"[]", b"{}"}


def raw_at(document: bytes | Raw, place: str) -> Raw | None:
    """None if it has no such place."""
    found = Raw(document)
    try:
        for name in filter(None, [place]):
            fields = msgspec.json.decode(found, type=dict[str, Raw])
            head, _, rest = name.partition(".")
            return fields[name] if name in fields else raw_at(fields[head], rest)
    except (KeyError, msgspec.ValidationError):
        return None
    return found


def text_of(value: Raw | None) -> str | None:
    if value is None or (text := bytes(value)) == b"null":
        return None
    return msgspec.json.decode(text, type=str) if text.startswith(b'"') else text.decode()


class Page:
    def __init__(self, client: Client, resource: Resource, url: str) -> None:
        self.client, self.resource, self.url = client, resource, url
        self.answer = client.get(*bodies.request(resource, url))
        body = client.without_key(self.answer.body.removeprefix(b"\xef\xbb\xbf"))
        self._has_no_body = self.answer.status == 204 or body.strip() == b"null"
        self.body = b"[]" if self._has_no_body else body
        try:
            self.fields = (
                {}
                if self.body.lstrip()[:1] == b"["
                else msgspec.json.decode(self.body, type=dict[str, Raw])
            )
        except msgspec.DecodeError:
            raise self._no_records() from None
        said = {
            name: bytes(self.fields.get(name, b"null"))
            for name in ("error", "errors", "ok", "success", "status")
        }
        has_error = not {said["error"], said["errors"]} <= EMPTY
        if (
            has_error
            or b"false" in (said["ok"], said["success"])
            or said["status"] in (b'"error"', b'"fail"')
        ):
            raise self._no_records()

    def at(self, place: str) -> Raw | None:
        head, _, rest = place.partition(".")
        return self.fields.get(place) or (
            raw_at(self.fields[head], rest) if head in self.fields else None
        )

    @cached_property
    def records(self) -> list[Raw]:
        place = self.resource.records
        if not place or self._has_no_body or self.at(place):
            with suppress(msgspec.DecodeError):
                listed = self.at(place) or self.body
                found = msgspec.json.decode(listed, type=list[Raw] | None) or []
                if place.endswith(".edges") and self.resource.paging.startswith("relay:"):
                    found = [raw_at(edge, "node") or edge for edge in found]
                if found or not self._tells_of_a_failure():
                    return found
        raise self._no_records()

    @property
    def is_blank(self) -> bool:
        """It has no list, not even an empty one. Some APIs end so, and others fail so."""
        return self._has_no_body or bytes(self.at(self.resource.records) or b"") == b"null"

    def _tells_of_a_failure(self) -> bool:
        """An empty page would else be taken for the end, and all later records for deleted."""
        said = {n: text_of(v) or "" for n, v in self._near_the_top() if bytes(v) not in EMPTY}
        return any(
            re.search("(?i)error|^fault|exception", name)
            or (STATUS.fullmatch(name) and FAILURE.search(text))
            for name, text in said.items()
        )

    def _near_the_top(self) -> Iterator[tuple[str, Raw]]:
        for name, value in self.fields.items():
            if memoryview(value)[:1] == b"{":
                yield from msgspec.json.decode(value, type=dict[str, Raw]).items()
            yield name, value

    @property
    def total(self) -> int | None:
        if not (place := self.resource.total):
            return None
        header = place.removeprefix("header:")
        said = self.answer.headers.get(header) if header != place else text_of(self.at(place))
        return int(said) if said and said.isdecimal() else None

    @property
    def says_more(self) -> bool | None:
        said = {bytes(self.fields[name]) for name in SAYS_MORE if name in self.fields}
        return (
            True
            if b"true" in said or self.answer.next_link
            else False
            if b"false" in said
            else None
        )

    def next_url(self, read_so_far: int, total: int | None = None) -> str | None:
        """With no secret. `total` is what an earlier page has counted."""
        kind, _, detail = self.resource.paging.partition(":")
        found, total = None, self.total or total
        # A count may be capped or old, so after a full page the next is asked for all the same.
        size = len(self.records)
        is_full = size and read_so_far > size and not read_so_far % size
        is_counted = read_so_far == total and not (is_full or self.says_more)
        is_over = not size or self.says_more is False or is_counted
        if kind == "link":
            found = self.answer.next_link
        elif kind == "url":
            found = text_of(self.at(detail))
        elif kind == "token" and self.says_more is not False:
            place, _, param = detail.rpartition("=")
            token = text_of(self.at(place))
            found = token and with_params(self.url, {param: token})
        elif kind in ("page", "offset") and not is_over:
            param = detail.partition("=")[0]
            here = int(dict(parse_qsl(urlsplit(self.url).query)).get(param, 0))
            found = with_params(
                self.url, {param: here + (1 if kind == "page" else len(self.records))}
            )
        elif kind == "relay":
            found = self._after(detail)
        elif kind == "after" and not is_over:
            found = with_params(
                self.url,
                {detail: text_of(raw_at(self.records[-1], ["id", *self.resource.key][-1]))},
            )
        names_next = kind == "none" and any(
            re.match("(?i)(@odata.)?next|continuation", name) and bytes(value) not in EMPTY
            for name, value in self._near_the_top()
        )
        if not found and (self.says_more or names_next):
            raise Refused(
                f"{self.client.shown(self.url)} has more pages, and `paging` finds none. Correct it in the DAG."
            )
        return self.client.own(found, self.url) if found else None

    def _after(self, variable: str) -> str | None:
        """Relay's `pageInfo` stands beside the list."""
        info = f"{self.resource.records.rpartition('.')[0]}.pageInfo"
        has_more, token = (
            text_of(self.at(f"{info}.{each}")) for each in ("hasNextPage", "endCursor")
        )
        if has_more == "false":
            return None
        if has_more != "true" or not token:
            raise Refused(
                f"{self.client.shown(self.url)} does not say where it goes on. "
                "Put `pageInfo { hasNextPage endCursor }` beside the list in the query."
            )
        return with_params(self.url, {f"{bodies.PREFIX}variables.{variable}": token})

    def following_number(self) -> str | None:
        """The address of the next page, if pages are numbered."""
        kind, _, detail = self.resource.paging.partition(":")
        param, asked = detail.partition("=")[0], dict(parse_qsl(urlsplit(self.url).query))
        is_numbered = kind == "page" and param in asked
        return with_params(self.url, {param: int(asked[param]) + 1}) if is_numbered else None

    def _no_records(self) -> EltError:
        return EltError(
            f"{self.client.shown(self.url)} answered {self.answer.status}, but not with records: "
            f"{self.client.quoted(self.answer)}. If that is no error, correct `records` in the DAG."
        )


def first_url(client: Client, resource: Resource, path: str, params: dict[str, Any]) -> str:
    if not SYNTAX.fullmatch(resource.paging):
        raise Refused(f"{resource.paging!r} is no way of paging. Use {SPELLINGS}.")
    kind, _, detail = resource.paging.partition(":")
    param, _, first = detail.partition("=")
    start = {param: first or 1} if kind == "page" else {}
    return with_params(client.own(f"./{path.lstrip('/')}"), {**resource.params, **params, **start})


def is_by_position(url: str) -> bool:
    """Then a record that comes or goes moves all later ones."""
    return any(
        POSITION.fullmatch(name.rpartition(".")[2]) and value.isdecimal()
        for name, value in parse_qsl(urlsplit(url).query)
    )
