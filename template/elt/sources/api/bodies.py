"""What a list that needs POST is sent.

A page is known by its URL, so parameters such as `body.page.size` stay in that until they are sent.
"""

from copy import deepcopy
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from elt.errors import Refused
from elt.sources.api import Resource
from elt.sources.api.client import query_of

PREFIX = "body."


def request(resource: Resource, url: str) -> tuple[str, Any]:
    """The address to send to, and the body, or None for a GET."""
    if resource.body is None:
        return url, None
    parts, body = urlsplit(url), deepcopy(dict(resource.body))
    pairs = parse_qsl(parts.query, keep_blank_values=True)
    kind, _, detail = resource.paging.partition(":")
    counter = detail.partition("=")[0] if kind in ("page", "offset") else ""
    for name, text in pairs:
        if name.startswith(PREFIX):
            *above, last = name.removeprefix(PREFIX).split(".")
            place: Any = body
            try:
                for step in above:
                    place = (
                        place[int(step)] if isinstance(place, list) else place.setdefault(step, {})
                    )
                models = (place.get(last), resource.params.get(name))
            except (AttributeError, IndexError, ValueError):
                raise Refused(f"The body has no place for {name}. Correct one of them.") from None
            is_number = name == counter or any(type(each) is int for each in models)
            place[last] = int(text) if is_number and text.isdecimal() else text
    kept = [pair for pair in pairs if not pair[0].startswith(PREFIX)]
    return parts._replace(query=query_of(kept)).geturl(), body
