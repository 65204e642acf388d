"""Records from a REST API.

transport.py  one request, within limits on size and time
client.py     requests, with the connection's secret and with retries
bodies.py     what a list that needs POST is sent
paging.py     a page, and the address of the next
listing.py    all pages of one path, or an error
reading.py    all records of a resource, under each of its parents
items.py      one record, from its own address
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Resource:
    """One list of an API. Places in an answer are written like `meta.next`."""

    path: str  # below the connection's address. `{id}` is filled in from each parent.
    key: Sequence[str]
    paging: str  # see `paging.SPELLINGS`
    records: str = ""  # the place of the list, unless the answer is the list
    total: str = ""  # the place of the API's own count, or header:NAME
    params: Mapping[str, str | int] = field(default_factory=dict)
    parent: str = ""  # the raw table of another resource
    cursor: str = ""
    since_param: str = ""  # which takes the cursor, maybe within a text: "$filter=Modified ge {}"
    stable: bool = False  # no record ever leaves its place, so numbered pages need no second look
    item: str | None = (
        None  # the path of one record. By default the key below `path`, and "" for none
    )
    most_pages: int = 100_000  # of one path
    most_records: int = 10_000_000
    # It is sent with POST, as JSON. A parameter such as `body.page.size` is a place in it.
    body: Mapping[str, Any] | None = None


def key_of(resources: Mapping[str, Resource], table: str) -> list[str]:
    """A child's own key may repeat under another parent."""
    resource = resources[table]
    above = key_of(resources, resource.parent) if resource.parent in resources else ()
    return [*map(parent_column, above), *resource.key]


def parent_column(column: str) -> str:
    return f"_parent_{column.lstrip('_')}"
