"""An API's records reach a raw table, all of them or none."""

import json
import time
from datetime import timedelta

import pytest
from made_up_api import api_server

from elt import lake
from elt.cli.new import probing
from elt.errors import EltError, Refused
from elt.pipeline.sync import ApiSync
from elt.pipeline.sync.api import sync
from elt.sources.api import Resource
from elt.sources.api.client import Client

LIVE = "select id from (select *, row_number() over (partition by id order by _partition desc, rowid desc) as n from raw.t) where n = 1 and _elt_deleted is null order by 1"
FOUND = {
    "link": ("link", "", ""),
    "url": ("url:next", "results", "count"),
    "token": ("token:meta.next_cursor=cursor", "data", ""),
    "page": ("page:page", "", ""),
    "page0": ("page:page=0", "", ""),
    "offset": ("offset:offset", "items", "total"),
    "after": ("after:starting_after", "data", ""),
}


@pytest.fixture
def api(monkeypatch, store_of):
    store = store_of("duckdb")
    with api_server(
        [{"id": n, "updated_at": f"2024-03-{n + 1:02}T00:00:00Z"} for n in range(10)]
    ) as server:

        def connect(**fields):
            given = {"conn_type": "http", "host": server.url, "password": "hush-hush", **fields}
            monkeypatch.setenv("AIRFLOW_CONN_API", json.dumps(given))

        def run(style, options=(), **more):
            paging, records, total = FOUND[style]
            resource = Resource(
                style,
                **{"key": ["id"], "paging": paging, "records": records, "total": total, **more},
            )
            sync(ApiSync("api", {"t": resource}, dict(options))).check()
            return [number for (number,) in store.rows(LIVE)]

        connect()
        server.connect, server.run, server.store = connect, run, store
        yield server


@pytest.mark.parametrize("style", FOUND)
def test_each_way_of_paging_is_found_and_loses_no_record_that_shifts(api, style):
    found = probing.probe(Client("api"), Resource(style, [], ""), style, None)
    assert (found.paging, found.records, found.total) == FOUND[style]

    def one_goes_and_one_comes(number):
        if number == second:
            api.records[:] = [*api.records[1:], {"id": 10}]

    second, api.before = len(api.asked) + 2, one_goes_and_one_comes
    assert api.run(style) == list(range(11))
    assert api.run(style) == list(range(1, 11))


def test_the_first_page_is_never_taken_for_all(api):
    with pytest.raises(Refused, match=r"Cannot tell whether .* --paging none"):
        probing.probe(Client("api"), Resource("all", [], ""), "all", None)
    with pytest.raises(Refused, match="has more pages"):
        api.run("link", paging="none")
    with pytest.raises(EltError, match="one page twice"):
        api.run("page", paging="page:p")
    api.miscount = 1
    with pytest.raises(EltError, match="says that it has 11 records, and its pages have 10"):
        api.run("url")
    api.before = lambda n: (200, {"results": [], "error": "bad key hush-hush"})
    with pytest.raises(EltError, match=r"not with records.*bad key \*\*\*"):
        api.run("url")
    assert lake.contents() == []


@pytest.mark.parametrize(
    "body",
    [
        {"data": None, "code": 429},
        {"data": [], "status": "OVER_QUERY_LIMIT"},
        {"data": [], "meta": {"error_message": "No"}},
    ],
)
def test_a_failure_that_looks_like_the_end_deletes_nothing(api, body):
    api.run("token")
    api.before = {len(api.asked) + 4: (200, body)}.get
    with pytest.raises(EltError, match="not with records"):
        api.run("token")
    api.before = {len(api.asked) + 4: (200, {"data": [], "status": "OK", "code": 200})}.get
    assert api.run("token") == list(range(9))


def test_no_count_or_declaration_cuts_a_list_short(api):
    with pytest.raises(Refused, match="has more pages"):
        api.run("token", paging="none")
    api.miscount = -4
    with pytest.raises(EltError, match="says that it has 6 records, and its pages have 10"):
        api.run("url", paging="offset:offset")
    api.miscount, api.records[9:] = 0, []
    api.before = lambda _: (416, {}) if "offset=9" in api.asked[-1] else None
    assert api.run("url", paging="offset:offset") == list(range(9))


def test_a_secret_that_comes_back_is_neither_shown_nor_stored(api):
    api.connect(password="hush/a+b", extra={"query": "key", "X-Other": "Token hush2"})
    api.records[0]["url"] = "/1?key=hush%2Fa%2Bb"
    api.run("token")
    assert api.store.rows("select max(url) from raw.t") == [("/1?key=***",)]
    assert Client("api").masked(r"hush\/a+b, hush2") == "***, ***"


def test_a_private_field_gets_past_neither_by_another_name_nor_as_text(read):
    how = {"hash_columns": ["customer.email"]}
    found = read(r'{"customer":"{\"email\":\"hush\"}"}', "f.jsonl", **how)
    assert "email" in found["customer"][0] and "hush" not in found["customer"][0]
    with pytest.raises(Refused, match=r"'customer\.emailaddress' is named like"):
        read('{"customer":{"emailAddress":"hush"}}', "f.jsonl", **how)


def test_a_key_that_repeats_is_refused(api):
    api.records[5]["id"] = 0
    with pytest.raises(Refused, match="share their id"):
        api.run("link")


def test_a_filter_reads_little_and_a_full_read_finds_what_it_misses(api):
    how = {"cursor": "updated_at", "since_param": "since"}
    api.run("token", {"verify": timedelta(days=1)}, **how)
    api.records[:1], before = [], len(api.asked)
    api.records.append(
        {"id": 10, "updated_at": "2024-04-01T00:00:00Z", "exact": "<0.12345678901234567890123>"}
    )
    assert api.run("token", {"verify": timedelta(days=1)}, **how) == list(range(11))
    assert api.asked[before:] == ["/token?since=2024-03-09T23%3A50%3A00Z"]
    assert api.run("token", **how) == list(range(1, 11))
    assert api.store.rows("select max(exact)::text from raw.t") == [("0.12345678901234567890123",)]


def test_a_first_read_goes_on_where_it_failed(api, monkeypatch):
    monkeypatch.setattr("elt.pipeline.sync.api.PART_SECONDS", 0)
    api.before = lambda n: (400, {}) if n == 3 else None
    with pytest.raises(Refused):
        api.run("token")
    assert api.run("token") == list(range(10))
    assert api.asked[3:] == ["/token?cursor=c5", "/token?cursor=c8"]


def test_retry_after_is_obeyed_and_a_token_renewed(api):
    api.connect(login="client", extra={"token_url": "/oauth"})
    api.before, began = {2: (429, {}, {"Retry-After": "1"}), 4: (401, {})}.get, time.monotonic()
    assert api.run("token") == list(range(10)) and time.monotonic() - began >= 1
    assert [each["Authorization"][-1] for each in api.headers] == list("111122")


@pytest.mark.parametrize(
    "fields", [{}, {"login": "me"}, {"extra": {"header": "X-Key"}}, {"extra": {"query": "api_key"}}]
)
def test_a_secret_goes_only_to_its_own_host(api, fields, home):
    api.connect(**fields)
    with api_server(api.records) as other:
        api.links_to = other.url
        api.before = {1: (302, {}, {"Location": f"{other.url}/url?api_key=hush-hush"})}.get
        assert api.run("url") == list(range(10))
    sent, elsewhere = (repr([s.asked, [dict(h) for h in s.headers]]) for s in (api, other))
    assert "hush-hush" in sent or "Basic bWU6aHVzaC1odXNo" in sent
    assert other.asked == ["/url"] and "hush" not in elsewhere and "Basic" not in elsewhere
    assert not [f for f in home.rglob("*") if f.is_file() and b"hush" in f.read_bytes()]


def test_a_field_inside_json_is_dropped_or_hashed(read):
    line = '{"mail":"a@x.example","customer":{"Email":"a@x.example","n":1.10},"items":[{"card":"hush","sku":1}]}'
    found = read(
        line, "f.jsonl", hash_columns=["mail", "customer.email"], drop_columns=["items.card"]
    )
    assert found["customer"] == [f'{{"Email":"{found["mail"][0]}","n":1.10}}'] and found[
        "items"
    ] == ['[{"sku":1}]']
    with pytest.raises(Refused, match=r"no column 'customer\.emial'"):
        lake.write([{"customer": {"email": "a"}}], table="other", drop_columns=["customer.emial"])
