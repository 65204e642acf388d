"""Requests to one API. Its secret goes to no other host, and into no message."""

import json
import logging
import time
from collections.abc import Callable, Mapping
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
OWN_EXTRAS = (
    "header",
    "query",
    "token_url",
    "scope",
    "refresh_token",
    "verify",
)  # any other is a header
PASSING = (408, 429, 500, 502, 503, 504)
MOST_RETRIES, MOST_RECONNECTS = 8, 2
FIRST_PAUSE_SECONDS = 0.25
SHORT_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 60, 2 * 3600

Refreshed = Callable[["Client", str], dict[str, Any]]


class Client:
    def __init__(self, conn_id: str, refreshed: Refreshed) -> None:
        """`refreshed` gives the grant for a connection with a refresh token, unless that is the refused token."""
        self._refreshed, self._refused = refreshed, ""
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
        self.start_afresh()
        logging.getLogger("urllib3").setLevel(logging.ERROR)  # its warnings repeat the query

    def start_afresh(self) -> None:
        """A forked process must not share its parent's connections."""
        self.may_pause = False  # whether a long wait raises `Later`
        self._http = transport.Session()
        self._http.verify = self.connection.extra.get("verify", True)
        self._http.headers["Accept"] = "application/json"

    def own(self, url: str, at: str = "") -> str:
        """The URL on the connection's host, with no secret. A server behind a proxy often names another."""
        parts, base = urlsplit(urljoin(at or self.base, url)), urlsplit(self.base)
        return self._without_key(parts._replace(scheme=base.scheme, netloc=base.netloc).geturl())

    def get(self, url: str, body: Any = None) -> Answer:
        """With a body, by POST."""
        answer = self._follow(url, body)
        if answer.status == 401 and self._token:
            self._token, self._refused = "", self._token
            answer = self._follow(url, body)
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
        for secret in filter(
            None,
            [given.password, given.extra.get("refresh_token"), self._token, basic, *in_headers],
        ):
            for spelled in _spellings(secret):
                text = text.replace(spelled, "***")
        return text

    def without_key(self, body: bytes) -> bytes:
        """A record may repeat the address that it was asked for by."""
        name, key = self.connection.extra.get("query"), self.connection.password
        for spelled in _spellings(key) if name and key else ():
            body = body.replace(f"{name}={spelled}".encode(), f"{name}=***".encode())
        return body

    def _follow(self, url: str, body: Any) -> Answer:
        for _ in range(MOST_REDIRECTS):
            is_own = _origin(url) == _origin(self.base)
            how = self._credentials() | {"json": body} if is_own else {}
            answer = self._send("GET" if how.get("json") is None else "POST", url, **how)
            if not (answer.status in (301, 302, 303, 307, 308) and "Location" in answer.headers):
                return answer
            url = self._without_key(urljoin(url, answer.headers["Location"]))
            body = None if answer.status == 303 else body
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
        if not self._token or time.time() >= self._expires:
            if self.connection.extra.get("refresh_token"):
                granted = self._refreshed(self, self._refused)
            else:
                granted = self.grant(
                    {
                        "grant_type": "client_credentials",
                        "scope": self.connection.extra.get("scope"),
                    }
                )
            self._token, self._expires = granted["access_token"], granted["expires"]
        return self._token

    def grant(self, form: dict[str, Any]) -> dict[str, Any]:
        """OAuth 2's answer, and when it `expires`. A server may take the client in a header or in the form."""
        given = self.connection
        url = urljoin(self.base, given.extra["token_url"])
        client = {"client_id": given.login or "", "client_secret": given.password}
        answer = given.password and self._send(
            "POST", url, data=form, auth=(given.login or "", given.password)
        )
        if not answer or answer.status in (400, 401, 403):
            answer = self._send("POST", url, data=form | client)
        try:
            granted = json.loads(answer.body)
            expires = time.time() + 0.9 * float(granted.get("expires_in") or 3600)
            found = {"access_token": granted["access_token"], "expires": expires}
        except (ValueError, KeyError, TypeError, AttributeError):
            kind = EltError if _is_passing(answer) else Refused
            advice = (
                " If its refresh_token has run out, or was used elsewhere, give it a new one."
                * ("refresh_token" in form)
            )
            raise kind(
                f"{self.conn_id} got no token: {answer.status}. Check its token_url, login and password.{advice}"
            ) from None
        return found | {"refresh_token": granted.get("refresh_token") or form.get("refresh_token")}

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
    return parts._replace(query=query_of([*kept, *params.items()])).geturl() if params else url


def query_of(pairs: list[tuple[str, Any]]) -> str:
    """Some OData servers take neither + for a space nor %24 for $."""
    return urlencode(pairs, safe="$", quote_via=quote)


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
