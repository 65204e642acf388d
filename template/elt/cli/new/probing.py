"""Finds an API's records, its count and its way of paging, by asking for its first pages."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl

from elt.errors import EltError, Refused
from elt.sources.api import Resource, bodies, paging
from elt.sources.api.client import Client, with_params
from elt.sources.api.paging import Page

USUAL_LISTS = ("results", "data", "items", "records", "value", "values", "entries")
TOTAL = re.compile(
    r"(?i)total(_?(count|entries|items|results|records|elements|size))?|@odata\.count|count"
)
NEXT = re.compile(
    r"(?i).*(next|continuation|end_?cursor).*|(.*\.)?(cursor|after|page_?token|offset|scroll_?id)"
)
TOKEN_PARAMS = (
    "cursor",
    "page_token",
    "pageToken",
    "after",
    "start_cursor",
    "continuation",
    "token",
    "page",
)
GUESSES = (
    "offset:offset",
    "page:page",
    "page:page=0",
    "offset:skip",
    "offset:start",
    "offset:startAt",
    "after:starting_after",
    "offset:$skip",
)
SIZE_PARAMS = ("limit", "per_page", "page_size", "pageSize", "$top")


def probe(client: Client, resource: Resource, path: str, given_records: str | None) -> Resource:
    """`resource` has its paging if the user has named that."""
    url = paging.first_url(client, replace(resource, paging="none"), path, {})
    first = Page(client, resource, url)
    if resource.paging.startswith("relay:"):
        return _relay(first, resource, given_records)
    places = dict(_places(json.loads(first.body)))
    records = _records(client.shown(url), places, path) if given_records is None else given_records
    first.resource = resource = replace(resource, records=records)
    resource = replace(resource, total=_total(first, places))
    if resource.paging:
        return resource
    # An answer that has all records says little of how more would come.
    for params in ({}, *({name: 1} for name in _spelled(SIZE_PARAMS, resource))):
        asked = replace(resource, params={**resource.params, **params})
        page = _page(client, asked, with_params(url, params)) if params else first
        is_cut = page and (not params or len(page.records) < len(first.records))
        if page and is_cut and (found := _paging_of(page, asked)):
            return replace(resource, paging=found)
    first.resource = resource
    if first.total == len(first.records) and not first.says_more:
        return replace(resource, paging="none")  # a run fails once the count outgrows the page
    raise Refused(
        f"Cannot tell whether {client.shown(url)} has more pages. If one answer has all records, give "
        f"--paging none. If not, give --paging one of {paging.SPELLINGS.removeprefix('none, ')}."
    )


def _relay(first: Page, resource: Resource, given_records: str | None) -> Resource:
    def lists(value: Any, place: str) -> Iterator[str]:
        if isinstance(value, dict):
            if "pageInfo" in value:
                yield from [f"{place}.{name}" for name in ("nodes", "edges") if name in value][:1]
            for name, each in value.items():
                yield from lists(each, f"{place}.{name}")

    found = (
        [given_records]
        if given_records
        else list(lists(json.loads(first.body).get("data"), "data"))
    )
    if len(found) != 1:
        raise Refused(
            "The query must ask for one list: `nodes` or `edges`, with `pageInfo { hasNextPage endCursor }` beside it."
        )
    first.resource = replace(resource, records=found[0])
    for record in first.records:
        if b'"pageInfo"' in bytes(record):
            raise Refused(
                "The query has a list with pages inside its list, of which only the first page would come. Read that by a query of its own."
            )
    total = f"{found[0].rpartition('.')[0]}.totalCount"
    first.next_url(0)  # refuses a query that does not ask where to go on
    return replace(resource, records=found[0], total=total if first.at(total) else "")


def _spelled(params: Iterable[str], resource: Resource) -> list[str]:
    """A list that needs POST most often takes them in its body."""
    in_body = [bodies.PREFIX + each for each in params] if resource.body is not None else []
    return [*in_body, *params]


def _places(value: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and place.count(".") < 3:
        for key, each in value.items():
            yield from _places(each, f"{place}.{key}" if place else key)
    else:
        yield place, value


def _records(shown: str, places: dict[str, Any], path: str) -> str:
    lists = [
        p for p, v in places.items() if isinstance(v, list) and all(isinstance(r, dict) for r in v)
    ]
    usual = [p for p in lists if p.rpartition(".")[2] in (*USUAL_LISTS, *re.split(r"[/.?]", path))]
    for found in (lists, usual, [p for p in lists if places[p]]):
        if len(found) == 1:
            return found[0]
    has = f"It has several lists: {', '.join(lists)}" if lists else "It has no list of objects"
    raise Refused(
        f"Cannot tell where the records of {shown} are. {has}. Name the place with --records, or another path."
    )


def _total(first: Page, places: dict[str, Any]) -> str:
    if header := next((h for h in ("X-Total-Count", "X-Total") if h in first.answer.headers), None):
        return f"header:{header}"
    for place, value in places.items():
        name = place if place.startswith("@") else place.rpartition(".")[2]
        # A `count` may be that of the page.
        if (
            type(value) is int
            and TOTAL.fullmatch(name)
            and value >= len(first.records) + (name == "count")
        ):
            return place
    return ""


def _paging_of(page: Page, resource: Resource) -> str | None:
    # To OData, $top limits the whole list, so its nextLink would end there.
    if "$top" in resource.params and _leads_on(page, replace(resource, paging="offset:$skip")):
        return "offset:$skip"
    if page.answer.next_link:
        return "link"
    named = {
        p: v
        for p, v in _places(json.loads(page.body))
        if NEXT.fullmatch(p) and type(v) in (str, int) and v != ""
    }
    candidates = []
    for place, value in named.items():
        if re.match(r"https?://|/|\?|[\w/-]+(\?|\.json)", str(value)):
            return f"url:{place}"
        own = place.rpartition(".")[2]
        bare = re.sub(r"^next_?(.)", lambda match: match[1].lower(), own)
        candidates += [
            f"token:{place}={param}"
            for param in _spelled(dict.fromkeys([bare, own, *TOKEN_PARAMS]), resource)
        ]
    tokens = [
        each for each in candidates if not isinstance(named[each[6:].rpartition("=")[0]], int)
    ]
    numbered = [
        f"page:{name}" + "=0" * (value == 0)
        for place, value in _places(json.loads(page.body))
        if re.fullmatch(r"(?i)page_?(no|number|index)", name := place.rpartition(".")[2])
    ]
    guesses = [
        f"{kind}:{param}"
        for kind, _, detail in (each.partition(":") for each in (*numbered, *GUESSES))
        for param in _spelled([detail], resource)
    ]
    return next(
        (each for each in (*tokens, *guesses) if _leads_on(page, replace(resource, paging=each))),
        None,
    )


def _leads_on(first: Page, resource: Resource) -> bool:
    """Whether its first page is the plain answer, and its second has other records."""
    start = (
        paging.first_url(first.client, resource, "", {}).partition("?")[2]
        if resource.paging.startswith("page:")
        else ""
    )
    page = _page(first.client, resource, with_params(first.url, dict(parse_qsl(start))))
    if not (page and page.records and _keys(page) == _keys(first, resource)):
        return False
    try:
        url = page.next_url(0)
    except Refused:
        return False
    second = url and _page(first.client, resource, url)
    is_whole = not page.says_more and page.total in (None, len(page.records))
    return bool(second and (second.records or is_whole) and _keys(second).isdisjoint(_keys(page)))


def _keys(page: Page, resource: Resource | None = None) -> set[tuple[str | None, ...]]:
    key = (resource or page.resource).key
    return {
        tuple(paging.text_of(paging.raw_at(r, name) or r) for name in key or [""])
        for r in page.records
    }


def _page(client: Client, resource: Resource, url: str) -> Page | None:
    """None if the API does not take that guess."""
    try:
        (page := Page(client, resource, url)).records  # noqa: B018
    except EltError:
        return None
    return page
