"""An API with the ways of paging and the faults that no real server at hand can show."""

import json
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlencode, urlsplit

from servers import Files, http_server


class Api(Files):
    def do_GET(self):
        server, parts = self.server, urlsplit(self.path)
        asked = dict(parse_qsl(parts.query))
        server.asked.append(self.path)
        server.headers.append(self.headers)
        if answer := server.before(len(server.asked)):
            return self.answer(*answer)
        style, _, key = parts.path.strip("/").partition("/")
        if key:  # one record's own address
            found = [r for r in (*server.records, *server.unlisted) if str(r["id"]) == key]
            if found and server.has_items:
                return self.answer(200, {"record": found[0] | {"detail": "only here"}})
            return self.answer(404, {})
        rows = (
            [r for r in server.records if r.get("updated_at", "") >= asked.get("since", "")]
            if "since" in asked
            else server.records
        )
        start = {
            "page": lambda: (int(asked.get("page", 1)) - 1) * server.size,
            "page0": lambda: int(asked.get("page", 0)) * server.size,
            "token": lambda: next(
                (n for n, r in enumerate(rows) if r["id"] > int(asked.get("cursor", "c-1")[1:])),
                len(rows),
            ),
            "after": lambda: next(
                (n for n, r in enumerate(rows) if r["id"] > int(asked.get("starting_after", -1))),
                len(rows),
            ),
            "all": lambda: 0,
        }.get(style, lambda: int(asked.get("offset", 0)))()
        some, has_more = rows[start : start + server.size], start + server.size < len(rows)
        following = (
            f"{server.links_to or server.url}/{style}?{urlencode(asked | {'offset': start + server.size})}"
            if has_more
            else None
        )
        body = {
            "url": lambda: {
                "results": some,
                "next": following,
                "count": len(rows) + server.miscount,
            },
            "token": lambda: {
                "data": some,
                "meta": {"next_cursor": f"c{some[-1]['id']}" if has_more else None},
            },
            "offset": lambda: {"items": some, "total": len(rows)},
            "after": lambda: {"data": some, "has_more": has_more},
        }.get(style, lambda: some)()
        self.answer(
            200,
            body,
            {"Link": f'<{following}>; rel="next"'} if style == "link" and following else {},
        )

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.tokens += 1
        self.answer(200, {"access_token": f"token-{self.server.tokens}", "expires_in": 3600})

    def answer(self, status, body, headers=()):
        text = json.dumps(body).replace('"<', "").replace('>"', "").encode()  # "<0.1>" is a number
        text = b"" if status == 204 else text
        self.send_response(status)
        for name, value in {"Content-Length": len(text), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text)


@contextmanager
def api_server(records, size=3):
    """`before(n)` is called before request n, and may return the answer."""
    with http_server(handler=Api) as server:
        server.records, server.size, server.headers, server.before = (
            records,
            size,
            [],
            lambda n: None,
        )
        server.unlisted, server.has_items = [], False
        server.links_to, server.miscount, server.tokens = "", 0, 0
        yield server
