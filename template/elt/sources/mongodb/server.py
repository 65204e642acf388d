"""A MongoDB server: its collections, and their documents as of one moment."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import bson
import pymongo
from bson.codec_options import CodecOptions, DatetimeConversion
from pymongo import errors
from pymongo.read_concern import ReadConcern

from elt import notices
from elt.errors import EltError, Interrupted, Missing, Refused
from elt.project import connections, setup
from elt.sources.mongodb import ID
from elt.wording import some_of

log = logging.getLogger(__name__)

CODEC: CodecOptions[dict[str, Any]] = CodecOptions(
    tz_aware=True, datetime_conversion=DatetimeConversion.DATETIME_AUTO
)
PART_BYTES = 2**21  # that are decoded at once
NOT_ALLOWED = (13, 18)  # the server's codes for a lacking right and a wrong password
NO_SNAPSHOT = (72, 239, 246)  # not for this collection, too old, or from before a migration
CUT_SHORT = (43, 175, 237)  # a drop or a failover has ended the cursor


@dataclass(frozen=True)
class Collection:
    name: str
    id: str = ""  # a view and a time series have none, and neither have they a change stream


class MongoDB:
    def __init__(self, conn_id: str) -> None:
        self.conn_id, self.connection = conn_id, (given := connections.get(conn_id))
        self.session: Any = None
        self.last_count = 0  # of the documents that were saved last
        self.moment: bson.Timestamp | None = None
        self.collections = cache(self._collections)
        options: dict[str, Any] = {
            "appname": "elt",
            "serverSelectionTimeoutMS": 10_000,
        } | given.extra
        is_srv = _is_true(options.pop("srv", "")) or given.conn_type.endswith("+srv")
        if _is_true(options.pop("allow_insecure", "")):
            options["tlsAllowInvalidCertificates"] = True
        place = f"{given.host or 'localhost'}{f':{given.port}' if given.port else ''}"
        uri = f"mongodb{'+srv' * is_srv}://{place}/{given.schema or ''}"
        try:
            self.client: Any = pymongo.MongoClient(
                uri, username=given.login, password=given.password, connect=False, **options
            )
        except (errors.ConfigurationError, ValueError, TypeError, OSError) as error:
            raise Refused(
                f"The connection {conn_id} cannot be used: {error}. Correct it."
            ) from None

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except errors.OperationFailure as error:
            said = (
                f"{self.conn_id} answered: {(error.details or {}).get('errmsg', error.code):.200}"
            )
            if error.code in NOT_ALLOWED:
                raise Refused(
                    f"{said} Check the connection's login, password and authSource. Its user needs the role `read`."
                ) from None
            raise (Interrupted if error.code in CUT_SHORT else EltError)(said) from None
        except errors.PyMongoError as error:
            advice = setup.localhost_advice(self.connection.host)
            raise EltError(
                f"Cannot reach {self.conn_id}: {str(error).partition(' (configured')[0]:.200}. "
                + (advice or "Check the connection and the network.")
            ) from None

    @cached_property
    def hello(self) -> dict[str, Any]:
        with self.explained():
            return dict(self.client.admin.command("hello"))

    @property
    def is_sharded(self) -> bool:
        return self.hello.get("msg") == "isdbgrid"

    @property
    def has_log(self) -> bool:
        return "setName" in self.hello or self.is_sharded

    def database_name(self, given: str | None) -> str:
        if not (name := given or self.connection.schema):
            raise Refused(
                f"Name the database of {self.conn_id}, with --schema or in the connection."
            )
        return name

    def _collections(self, database: str) -> dict[str, Collection]:
        with self.explained():
            listed = sorted(self.client[database].list_collections(), key=lambda each: each["name"])
        return {
            name: Collection(name, _id_of(each))
            for each in listed
            if not (name := each["name"]).startswith(("system.", "enxcol_."))
        }

    def collection(self, database: str, name: str) -> Collection:
        if name not in (found := self.collections(database)):
            raise Missing(
                f"{self.conn_id} has no collection {database}.{name}. It has: {some_of(found, 300) or 'none'}."
            )
        return found[name]

    @contextmanager
    def snapshot(self, database: str, collections: Iterable[Collection]) -> Iterator[None]:
        """A replica set keeps one for five minutes, and a lone server not at all. Later reads see later rows."""
        if not self.has_log:
            yield
            return
        with self.explained(), self.client.start_session(snapshot=True) as session:
            for name in (each.name for each in collections if each.id):
                with self._unless_no_snapshot():  # the first read sets its time
                    found = self.client[database].command(
                        "find", name, limit=1, projection={ID: 1}, session=session
                    )
                    if moment := found["cursor"].get("atClusterTime"):
                        self.session, self.moment = session, moment
                        break
            try:
                yield
            finally:
                self.session = self.moment = None

    def sample(self, database: str, collection: Collection, file: Path, size: int) -> Path:
        """Of a large collection both ends, since an application's documents change over the years."""
        self.save(database, collection.name, file, {}, limit=size)
        if collection.id and self.last_count == size:
            self.save(database, collection.name, file, {}, limit=size, sort=[("$natural", -1)])
        return file

    def save(
        self, database: str, name: str, file: Path, where: Mapping[str, Any], **how: Any
    ) -> Path:
        """Adds the documents to a file as the server sends them, so that it never waits for us."""
        source = self.client[database][name]
        if self.has_log:  # what a failover could take back would never be in the change stream
            source = source.with_options(read_concern=ReadConcern("majority"))

        def copy(session: Any) -> None:
            stream.truncate(start)
            self.last_count = 0
            batches = source.find_raw_batches(where, session=session, **how)
            with batches, notices.progress(f"{database}.{name}") as advance:
                for batch in batches:
                    for part, count in _in_parts(batch):
                        stream.write(framed(part))
                        advance(count)
                        self.last_count += count

        with file.open("ab") as stream, self.explained():
            start = stream.tell()
            if self.session:
                with self._unless_no_snapshot():
                    copy(self.session)
                    return file
            copy(None)
        return file

    def check_still_there(self, database: str, known: Collection) -> None:
        """A collection that was dropped meanwhile reads as an empty one."""
        with self.explained():
            found = list(self.client[database].list_collections(filter={"name": known.name}))
        if list(map(_id_of, found)) != [known.id]:
            raise Interrupted(f"{database}.{known.name} was dropped or replaced during the read.")

    @contextmanager
    def _unless_no_snapshot(self) -> Iterator[None]:
        try:
            yield
        except errors.OperationFailure as error:
            if error.code not in NO_SNAPSHOT:
                raise
            log.info("%s has no snapshot for this read, so it gives its latest rows.", self.conn_id)


def with_ids(ids: list[Any]) -> dict[str, Any]:
    return {ID: {"$in": ids}}


def framed(documents: bytes) -> bytes:
    """As `columns.py` reads them."""
    return len(documents).to_bytes(4, "little") + documents


def _in_parts(batch: bytes) -> Iterator[tuple[bytes, int]]:
    """Each with its number of documents, which begin with their length."""
    start = at = count = 0
    while at < len(batch):
        count, at = count + 1, at + int.from_bytes(batch[at : at + 4], "little")
        if at - start >= PART_BYTES or at == len(batch):
            yield batch[start:at], count
            start, count = at, 0


def _id_of(listed: Mapping[str, Any]) -> str:
    is_plain = listed.get("type") == "collection"
    return bytes(listed["info"].get("uuid", b"")).hex() if is_plain else ""


def _is_true(value: Any) -> bool:
    return str(value).lower() == "true"
