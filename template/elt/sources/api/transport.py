"""One request and its whole answer, within limits on size and time."""

import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import requests
from requests.structures import CaseInsensitiveDict

from elt.errors import OverLimit

SILENT_SECONDS = 60
GRACE_SECONDS = 65  # after these, an answer must come at `FEWEST_BYTES` a second
FEWEST_BYTES = 1024
LONGEST_SECONDS = 3600
MOST_BYTES = 256 * 2**20  # once it is inflated
CHUNK_BYTES = 16 * 1024
RESET_HEADERS = ("X-RateLimit", "X-Rate-Limit", "RateLimit")


@dataclass(frozen=True)
class Answer:
    status: int
    headers: CaseInsensitiveDict[str]
    body: bytes

    @property
    def next_link(self) -> str | None:
        for link in requests.utils.parse_header_links(self.headers.get("Link", "")):
            given = {name.lower(): value for name, value in link.items()}
            if "next" in given.get("rel", "").lower().split():
                return given["url"]
        return None

    @property
    def asked_wait(self) -> float | None:
        """The seconds after which the server will take another request, if it says so."""
        now = _moment(self.headers.get("Date", "")) or time.time()  # by the server's own clock
        if said := self.headers.get("Retry-After"):
            if (seconds := _number(said)) is not None:
                return seconds
            if moment := _moment(said):
                return max(moment - now, 0)
        for name in RESET_HEADERS:
            reset = _number(self.headers.get(f"{name}-Reset", ""))
            if reset is not None and self.headers.get(f"{name}-Remaining") == "0":
                # Seconds from now, or a time in seconds or milliseconds since 1970.
                moment = reset / 1000 if reset > 1e12 else reset
                return reset if reset < 1e9 else max(moment - now, 0) + 1
        return None


class Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Even if it follows no redirect, requests would read its body, with no limit."""


def exchange(http: Session, method: str, url: str, shown: str, **how: Any) -> Answer:
    """A thread does the reading, since no timeout of a socket ends a server that drips bytes."""
    result, body, began = Future[Answer](), bytearray(), time.monotonic()
    opened: list[requests.Response] = []

    def read() -> None:
        try:
            with http.request(
                method, url, allow_redirects=False, stream=True, timeout=SILENT_SECONDS, **how
            ) as response:
                opened.append(response)
                for chunk in response.iter_content(CHUNK_BYTES):
                    body.extend(chunk)
                    if len(body) > MOST_BYTES:
                        raise OverLimit(
                            f"An answer of {shown} is larger than {MOST_BYTES // 2**20} MiB, which is the limit. "
                            "Ask for smaller pages, with a parameter such as `limit`."
                        )
            result.set_result(Answer(response.status_code, response.headers, bytes(body)))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=read, daemon=True).start()
    while not result.done():
        allowed = min(GRACE_SECONDS + len(body) / FEWEST_BYTES, LONGEST_SECONDS)
        if (left := began + allowed - time.monotonic()) <= 0:
            with suppress(IndexError, OSError, RuntimeError, ValueError):  # it has just ended
                opened[0].raw.shutdown()
            raise OverLimit(
                f"An answer of {shown} had not ended after {allowed:,.0f} seconds. The limit is {GRACE_SECONDS} "
                "seconds, one more for each KiB, and an hour in all. Check the API, or ask for smaller pages."
            )
        wait([result], left)
    return result.result()


def _number(text: str) -> float | None:
    with suppress(ValueError):
        return number if (number := float(text)) >= 0 else None
    return None


def _moment(text: str) -> float | None:
    with suppress(ValueError):
        given: datetime = parsedate_to_datetime(text)
        return given.replace(tzinfo=given.tzinfo or UTC).timestamp()
    return None
