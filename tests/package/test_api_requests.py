"""Lists that need POST, GraphQL, OData, and refresh tokens. The servers are made up."""

import json
import os
import signal
import subprocess
import sys
import time
from urllib.parse import parse_qsl, urlsplit

import pytest
from made_up_api import Api
from servers import http_server
from source_under_test import latest

from elt import Refused
from elt.cli.new import apis
from elt.cli.new.survey import Request
from elt.pipeline.sync import ApiSync, engine
from elt.sources.api import Resource

QUERY = "query($from: String, $since: String) { shop { orders(first: 3, after: $from) { … } } }"


class Others(Api):
    def do_GET(self):
        server, asked = self.server, dict(parse_qsl(urlsplit(self.path).query))
        if server.refresh and self.headers["Authorization"] != f"Bearer access-{server.refresh}":
            return self.answer(401, {})
        rows = self.since(asked.get("$filter", "").rpartition(" ")[2])
        skip, top = int(asked.get("$skip", 0)), int(asked.get("$top", 99))
        more = {
            "@odata.nextLink": f"{server.url}/odata?$skip={skip + 3}&$top={top - 3}&$filter={asked.get('$filter', '')}"
        }
        return self.answer(
            200,
            {"value": rows[skip:][: min(top, 3)]} | (more if len(rows[skip:][:top]) > 3 else {}),
        )

    def do_POST(self):
        server, sent = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/token":
            if dict(parse_qsl(sent.decode()))["refresh_token"] != f"refresh-{server.refresh}":
                return self.answer(400, {"error": "invalid_grant"})
            server.refresh += 1
            server.on_rotation()
            return self.answer(
                200, {f"{n}_token": f"{n}-{server.refresh}" for n in ("access", "refresh")}
            )
        body = json.loads(sent)
        if "query" not in body:
            start = body.get("offset", 0)
            return self.answer(
                200, {"results": self.since(body["filter"].get("since", ""))[start : start + 3]}
            )
        rows, start = (
            self.since(body["variables"].get("since", "")),
            int(body["variables"].get("from", 0)),
        )
        info = {"hasNextPage": start + 3 < len(rows), "endCursor": str(start + 3)}
        edges = [{"cursor": "c", "node": each} for each in rows[start : start + 3]]
        return self.answer(200, {"data": {"shop": {"orders": {"edges": edges, "pageInfo": info}}}})

    def since(self, moment):
        self.server.moments.add(moment)
        return [each for each in self.server.records if each["at"] >= moment]


@pytest.fixture
def api(monkeypatch, store_of):
    with http_server(handler=Others) as server:
        server.records = [
            {"id": n, "v": "a", "at": f"2024-03-{n + 1:02}T00:00:00Z"} for n in range(10)
        ]
        server.refresh, server.moments, server.store = 0, set(), store_of("duckdb")
        monkeypatch.setenv(
            "AIRFLOW_CONN_API", json.dumps({"conn_type": "http", "host": server.url})
        )
        yield server


@pytest.mark.parametrize(
    ("path", "flags", "paging"),
    [
        (
            "search",
            {"body": '{"filter": {}}', "since_param": "body.filter.since"},
            "offset:body.offset",
        ),
        ("graphql", {"graphql": QUERY, "since_param": "since"}, "relay:from"),
        ("odata", {"since_param": "$filter=at ge {}"}, "url:@odata.nextLink"),
        ("odata?$top=4", {"since_param": "$filter=at ge {}"}, "offset:$skip"),
    ],
)
def test_each_kind_of_list_is_found_and_followed(api, tmp_path, path, flags, paging):
    (found,) = apis.survey("t", Request(f"api:api/{path}", cursor="at", **flags), {}, tmp_path)
    assert found.resource["paging"] == paging
    plan = ApiSync("api", {"t": Resource(**found.resource)}, {"verify": None})
    engine.sync(plan).check()
    api.records[0] |= {"v": "b", "at": "2024-04-01T00:00:00Z"}
    api.moments.clear()
    engine.sync(plan).check()
    assert latest(api.store) == [(each["id"], each["v"]) for each in api.records]
    assert api.moments == {"2024-03-09T23:50:00Z"}


def test_a_kill_while_the_server_rotates_a_refresh_token_does_not_lose_it(api, monkeypatch, home):
    extra = {"token_url": "/token", "refresh_token": "refresh-1"}
    given = {
        "conn_type": "http",
        "host": api.url,
        "login": "us",
        "password": "hush-hush",
        "extra": extra,
    }
    monkeypatch.setenv("AIRFLOW_CONN_API", json.dumps(given))
    plan = ApiSync("api", {"t": Resource("odata", ["id"], "url:@odata.nextLink", "value")}, {})
    api.refresh, api.on_rotation = 1, lambda: (os.killpg(task.pid, signal.SIGKILL), time.sleep(0.2))
    program = "from elt.pipeline.sync.api import api_for; c = api_for('api', {}).client; c.get(c.own('odata'))"
    task = subprocess.Popen([sys.executable, "-c", program], start_new_session=True)
    assert task.wait() == -signal.SIGKILL

    api.on_rotation = lambda: None
    engine.sync(plan).check()
    assert api.refresh == 2 and len(latest(api.store)) == 10
    assert not [f for f in home.rglob("*") if f.is_file() and b"refresh-2" in f.read_bytes()]

    for file in home.glob("tokens/*"):  # as on another machine
        file.unlink()
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 4000)
    engine.sync(plan).check()
    assert api.refresh == 3
    api.refresh = 9
    with pytest.raises(Refused, match="give it a new one"):
        engine.sync(plan).check()
