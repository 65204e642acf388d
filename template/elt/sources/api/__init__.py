"""Records from a REST API.

client.py    requests, with the connection's secret and with retries
paging.py    a page, and the address of the next
reading.py   all records of a resource, or an error
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Resource:
    """One list of an API. Places in an answer are written like `meta.next`."""

    path: str  # below the connection's address. `{id}` is filled in from each parent.
    key: Sequence[str]
    paging: str  # none, link, url:PLACE, token:PLACE=PARAM, page:PARAM, offset:PARAM or after:PARAM
    records: str = ""  # the place of the list, unless the answer is the list
    total: str = ""  # the place of the API's own count, or header:NAME
    params: Mapping[str, str | int] = field(default_factory=dict)
    parent: str = ""  # the raw table of another resource
    cursor: str = ""
    since_param: str = ""  # which takes the cursor
    stable: bool = False  # no record ever leaves its place, so numbered pages need no second look
