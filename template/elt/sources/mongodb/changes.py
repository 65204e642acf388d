"""The keys that a collection's change stream names. The server keeps nothing for us."""

import logging
from dataclasses import dataclass, field
from typing import Any

import bson
from pymongo import errors

from elt.sources.mongodb import ID
from elt.sources.mongodb.server import CODEC, NOT_ALLOWED, Collection, MongoDB

log = logging.getLogger(__name__)

MOST_KEYS = 500_000  # more would take much memory, and as long as a comparison
OF_ONE_DOCUMENT = ("insert", "update", "replace", "delete")
ONLY_KEYS = [{"$project": {"operationType": 1, "documentKey": 1, "clusterTime": 1}}]


@dataclass
class Changes:
    position: list[str]  # the collection, the primary's term, and a cluster time or a resume token
    ids: dict[bytes, Any] = field(default_factory=dict)  # by `encoded`
    deletes: int = 0


def encoded(document_id: Any) -> bytes:
    return bson.encode({ID: document_id})


def now(server: MongoDB, database: str, collection: Collection) -> list[str]:
    """The position just after the server's snapshot. Empty if there can be none."""
    moment = server.moment
    return [*_identity(server, collection), f"@{moment.time}.{moment.inc + 1}"] if moment else []


def since(
    server: MongoDB, database: str, collection: Collection, position: list[str]
) -> Changes | None:
    """Up to the server's snapshot. None if the stream cannot vouch for them."""
    # A server that was restored from a backup might take the token, but has had an election.
    if not server.moment or position[:2] != _identity(server, collection):
        return None
    if (place := position[2]).startswith("@"):
        moment = bson.Timestamp(*map(int, place[1:].split(".")))
        return _read(server, database, collection, place, start_at_operation_time=moment)
    return _read(server, database, collection, place, resume_after={"_data": place})


def _identity(server: MongoDB, collection: Collection) -> list[str]:
    return [collection.id, str(server.hello.get("electionId", ""))]


def _read(
    server: MongoDB, database: str, collection: Collection, place: str, **start: Any
) -> Changes | None:
    source = server.client[database].get_collection(collection.name, CODEC)
    found = Changes([])
    with server.explained():
        try:
            with source.watch(ONLY_KEYS, max_await_time_ms=10, **start) as stream:
                while (event := stream.try_next()) and event["clusterTime"] <= server.moment:
                    if event["operationType"] not in OF_ONE_DOCUMENT or len(found.ids) > MOST_KEYS:
                        return None
                    document_id, place = event["documentKey"][ID], event[ID]["_data"]
                    found.ids[encoded(document_id)] = document_id
                    found.deletes += event["operationType"] == "delete"
                if not event and stream.resume_token:
                    place = stream.resume_token["_data"]
        except errors.OperationFailure as error:
            if error.code in NOT_ALLOWED:
                raise
            log.warning("The change stream of %s cannot go on (%s).", collection.name, error.code)
            return None
    found.position = [*_identity(server, collection), place]
    return found
