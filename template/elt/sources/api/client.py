"""Requests to one API. Its secret goes to no other host, and into no message."""

import json
import logging
import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any
from urllib.parse import parse_qsl, quote, quote_plus, urlencode, urljoin, urlsplit

import requests

from elt import notices
from elt.errors import EltError, Later, Missing, OverLimit, Refused
from elt.project import connections, setup
from elt.sources.api import transport
from elt.sources.api.transport import Answer

MOST_REDIRECTS = 10
OWN_EXTRAS = ("header", "query", "token_url", "scope", "verify")  # any other is a header
PASSING = (408, 429, 500, 502, 503, 504)
MOST_RETRIES, MOST_RECONNECTS = 8, 2
FIRST_PAUSE_SECONDS = 0.25
SHORT_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 60, 2 * 3600


class Client:
    def __init__(self, conn_id: str) -> None:
        self.conn_id, self.connection = conn_id, (given := connections.get(conn_id))
        if not (host := given.host):
            raise Refused(
                f"The connection {conn_id} has no host. Give it one like https://api.example.com."
            )
        # Airflow's `schema` is either the scheme or, from a URI, the path.
        is_scheme = given.schema in ("http", "https")
        scheme = (
            given.schema
            if is_scheme
            else "http"
            if given.conn_type == "http" and given.port
            else "https"
        )
        parts = urlsplit(host if "://" in host else f"{scheme}://{host}")
        place = parts.netloc + (f":{given.port}" if given.port and not parts.port else "")
        path = "/".join(filter(None, [parts.path.strip("/"), "" if is_scheme else given.schema]))
        self.base = f"{parts.scheme}://{place}/{path}".rstrip("/") + "/"
        self._token, self._expires = "", 0.0
        self.may_pause = False  # whether a long wait raises `Later`
        self._http = transport.Session()
        self._http.verify = given.extra.get("verify", True)
        self._http.headers["Accept"] = "application/json"
        logging.getLogger("urllib3").setLevel(logging.ERROR)  # its warnings repeat the query

    def own(self, url: str, at: str = "") -> str:
        """The URL on the connection's host, with no secret. A server behind a proxy often names another."""
        parts, base = urlsplit(urljoin(at or self.base, url)), urlsplit(self.base)
        return self._without_key(parts._replace(scheme=base.scheme, netloc=base.netloc).geturl())

    def get(self, url: str) -> Answer:
        answer = self._follow(url)
        if answer.status == 401 and self._token:
            self._token = ""
            answer = self._follow(url)
        secret = f"the secret in the connection {self.conn_id}"
        # Jira answers a token that has expired with 200, and with what anybody may see.
        if (why := answer.headers.get("X-Seraph-LoginReason", "")).endswith(("_FAILED", "_DENIED")):
            raise Refused(f"{self.shown(url)} did not sign us in ({why}). Check {secret}.")
        if answer.status < 400:
            return answer
        said = f"{self.shown(url)} answered {answer.status}: {self.quoted(answer)}."
        if _is_passing(answer):
            raise EltError(f"{said} Try again later.")
        advice = secret if answer.status in (401, 403) else "the path and the parameters"
        raise (Missing if answer.status in (404, 410) else Refused)(f"{said} Check {advice}.")

    def shown(self, url: str) -> str:
        return f"{self.conn_id}{self.masked(urlsplit(url).path)}"

    def quoted(self, answer: Answer) -> str:
        return (
            " ".join(self.masked(answer.body[:4000].decode(errors="replace")).split())[:200]
            or "nothing"
        )

    def masked(self, text: str) -> str:
        given = self.connection
        basic = requests.auth._basic_auth_str(given.login or "", given.password or "").split()[1]
        in_headers = (word for each in self._headers().values() for word in each.split()[-1:])
        for secret in filter(None, [given.password, self._token, basic, *in_headers]):
            for spelled in _spellings(secret):
                text = text.replace(spelled, "***")
        return text

    def without_key(self, body: bytes) -> bytes:
        """A record may repeat the address that it was asked for by."""
        name, key = self.connection.extra.get("query"), self.connection.password
        for spelled in _spellings(key) if name and key else ():
            body = body.replace(f"{name}={spelled}".encode(), f"{name}=***".encode())
        return body

    def _follow(self, url: str) -> Answer:
        for _ in range(MOST_REDIRECTS):
            is_own = _origin(url) == _origin(self.base)
            answer = self._send("GET", url, **self._credentials() if is_own else {})
            if not (answer.status in (301, 302, 303, 307, 308) and "Location" in answer.headers):
                return answer
            url = self._without_key(urljoin(url, answer.headers["Location"]))
        raise Refused(f"{self.shown(url)} redirects without end. Check the connection's address.")

    def _send(self, method: str, url: str, **how: Any) -> Answer:
        how.setdefault("auth", lambda request: request)  # or requests would look into ~/.netrc
        retries, reconnects = count(), count()
        while True:
            pause = FIRST_PAUSE_SECONDS * 2 ** (retry := next(retries))
            try:
                answer = transport.exchange(self._http, method, url, self.shown(url), **how)
            except requests.RequestException as error:  # its own message repeats the whole URL
                if next(reconnects) >= MOST_RECONNECTS:
                    raise self._broken(url, error) from None
            else:
                if retry >= MOST_RETRIES or not _is_passing(answer):
                    return answer
                if (asked := answer.asked_wait) and asked > SHORT_WAIT_SECONDS:
                    self._announce_wait(url, asked)
                pause = asked or pause
            time.sleep(pause)

    def _announce_wait(self, url: str, seconds: float) -> None:
        if seconds > LONGEST_WAIT_SECONDS:
            raise OverLimit(
                f"{self.shown(url)} asks for a wait of {seconds / 3600:,.1f} hours, and the limit is "
                f"{LONGEST_WAIT_SECONDS // 3600}. Its quota may be used up. Run the DAG after that time, or less often."
            )
        until = datetime.now(UTC) + timedelta(seconds=seconds)
        notices.tell(text := f"{self.shown(url)} asks for a wait until {until:%H:%M:%S} UTC.")
        if self.may_pause:
            raise Later(text, until)

    def _broken(self, url: str, error: requests.RequestException) -> EltError:
        faults = {
            requests.exceptions.ChunkedEncodingError: "was cut short",
            requests.exceptions.ContentDecodingError: "is not compressed as its header says",
            requests.exceptions.ReadTimeout: f"did not begin within {transport.SILENT_SECONDS} seconds",
        }
        if fault := faults.get(type(error)):
            return EltError(f"The answer of {self.shown(url)} {fault}. Try again later.")
        host = urlsplit(url).hostname
        advice = setup.localhost_advice(host) or "Check the connection and the network."
        return EltError(f"Cannot reach {self.conn_id} at {host} ({type(error).__name__}). {advice}")

    def _credentials(self) -> dict[str, Any]:
        given, headers = self.connection, self._headers()
        if given.extra.get("query"):
            return {"headers": headers, "params": {given.extra["query"]: given.password}}
        if given.extra.get("header"):
            return {"headers": headers | {given.extra["header"]: given.password}}
        if given.login and not given.extra.get("token_url"):
            return {
                "headers": headers,
                "auth": (given.login.encode(), (given.password or "").encode()),
            }
        token = self._access_token() if given.extra.get("token_url") else given.password
        return {"headers": headers | ({"Authorization": f"Bearer {token}"} if token else {})}

    def _headers(self) -> dict[str, str]:
        return {name: str(v) for name, v in self.connection.extra.items() if name not in OWN_EXTRAS}

    def _access_token(self) -> str:
        """OAuth 2's client credentials. A server may take them in a header or in the form."""
        if self._token and time.monotonic() < self._expires:
            return self._token
        given = self.connection
        url, client = (
            urljoin(self.base, given.extra["token_url"]),
            (given.login or "", given.password or ""),
        )
        form = {"grant_type": "client_credentials", "scope": given.extra.get("scope")}
        answer = self._send("POST", url, data=form, auth=client)
        if answer.status in (400, 401, 403):
            answer = self._send(
                "POST", url, data=form | {"client_id": client[0], "client_secret": client[1]}
            )
        try:
            granted = json.loads(answer.body)
            self._token = granted["access_token"]
        except (ValueError, KeyError, TypeError):
            kind = EltError if _is_passing(answer) else Refused
            raise kind(
                f"{self.conn_id} got no token: {answer.status}. Check its token_url, login and password."
            ) from None
        self._expires = time.monotonic() + 0.9 * float(granted.get("expires_in") or 3600)
        return self._token

    def _without_key(self, url: str) -> str:
        parts, secrets = urlsplit(url), {self.connection.password, self._token} - {"", None}
        kept = (
            pair
            for pair in parts.query.split("&")
            if not any(
                n == self.connection.extra.get("query") or v in secrets for n, v in parse_qsl(pair)
            )
        )
        return parts._replace(query="&".join(kept)).geturl()


def with_params(url: str, params: Mapping[str, Any]) -> str:
    parts = urlsplit(url)
    kept = [
        pair for pair in parse_qsl(parts.query, keep_blank_values=True) if pair[0] not in params
    ]
    return parts._replace(query=urlencode([*kept, *params.items()])).geturl() if params else url


def _is_passing(answer: Answer) -> bool:
    """Some rate limits answer with 403."""
    return answer.status in PASSING or (answer.status == 403 and answer.asked_wait is not None)


def _spellings(secret: str) -> set[str]:
    plain = {secret, quote(secret, safe=""), quote(secret), quote_plus(secret)}
    in_json = {json.dumps(each)[1:-1] for each in plain}
    return plain | in_json | {each.replace("/", "\\/") for each in in_json}


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
