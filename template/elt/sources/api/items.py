"""One record, from its own address. A list may leave out a record that still exists, such as a closed order."""

import re
from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec import Raw

from elt.errors import EltError, Missing, Refused
from elt.sources.api import Resource, paging
from elt.sources.api.client import Client, with_params
from elt.sources.api.reading import filled

SAYS_DELETED = re.compile(r"(?i)(is_?)?deleted(_?at)?")
NOT_SET = (b"null", b"false", b"0", b'""')
VERSION = re.compile(r"(?i).*version")  # of the list's parameters, the only one that is no filter

Fields = dict[str, Raw]


def address(resource: Resource, listed_at: str) -> str:
    """With placeholders for a record's own fields. Empty if there can be none."""
    if resource.item is not None or resource.body is not None or len(resource.key) != 1:
        return resource.item or ""
    stem, ending = re.fullmatch(r"(.*?)(?:/search|/list)?(\.json|/|)(?:\?.*)?", listed_at).groups()  # type: ignore[union-attr]
    return f"{stem}/{{{resource.key[0]}}}{ending}"


def fetch(client: Client, resource: Resource, path: str, known: bytes) -> Fields | None:
    """The record of which `known` is an earlier state, or None if it is gone. `Refused` if the API will not say."""
    kept = {name: value for name, value in resource.params.items() if VERSION.fullmatch(name)}
    url = with_params(client.own(f"./{filled(path, known).lstrip('/')}"), kept)
    try:
        body = client.without_key(client.get(url).body)
    except Missing:
        return None
    except Refused:
        raise
    except EltError as error:
        raise EltError(
            f'{error} If the API has no address for one record, give its Resource `item=""`.'
        ) from None
    wanted = [paging.text_of(paging.raw_at(known, name)) for name in resource.key]
    top = _fields(body)
    # Many APIs wrap it, as in {"order": {...}}.
    for found in (top, *map(_fields, top.values())):
        if [paging.text_of(found.get(name)) for name in resource.key] == wanted:
            return None if _says_deleted(found) else found
    raise Refused(f"{client.shown(url)} does not answer with that record.")


def _fields(document: bytes | Raw) -> Fields:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(document, type=Fields)
    return {}


def _says_deleted(record: Mapping[str, Raw]) -> bool:
    return bytes(record.get("status", b"")).lower() == b'"deleted"' or any(
        SAYS_DELETED.fullmatch(name) and bytes(value) not in NOT_SET
        for name, value in record.items()
    )
