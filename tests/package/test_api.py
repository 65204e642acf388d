"""An API's records reach a raw table, all of them or none."""

import json
import subprocess
import sys
import time
import zlib
from contextlib import suppress
from datetime import timedelta
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from made_up_api import api_server
from servers import Files, http_server

from elt import lake, warehouse
from elt.cli.new import probing
from elt.errors import EltError, Later, Refused
from elt.health import tables
from elt.pipeline.sync import ApiSync, checking, oauth
from elt.pipeline.sync.engine import sync
from elt.sources.api import Resource
from elt.sources.api.client import Client

LIVE = "select id from raw.t order by 1"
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

        def run(style, options=(), run_id="", **more):
            paging, records, total = FOUND[style]
            resource = Resource(
                style,
                **{"key": ["id"], "paging": paging, "records": records, "total": total, **more},
            )
            sync(ApiSync("api", {"t": resource}, dict(options)), run_id=run_id).check()
            return [number for (number,) in store.rows(LIVE)]

        connect()
        server.connect, server.run, server.store = connect, run, store
        yield server


@pytest.mark.parametrize("style", FOUND)
def test_each_way_of_paging_is_found_and_loses_no_record_that_shifts(api, style):
    found = probing.probe(Client("api", oauth.refreshed), Resource(style, [], ""), style, None)
    assert (found.paging, found.records, found.total) == FOUND[style]

    def one_goes_and_one_comes(number):
        if number == second:
            api.records[:] = [*api.records[1:], {"id": 10}]

    second, api.before = len(api.asked) + 2, one_goes_and_one_comes
    assert api.run(style) == list(range(11))
    assert api.run(style) == list(range(1, 11))


def test_the_first_page_is_never_taken_for_all(api):
    with pytest.raises(Refused, match=r"Cannot tell whether .* --paging none"):
        probing.probe(Client("api", oauth.refreshed), Resource("all", [], ""), "all", None)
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
    assert Client("api", oauth.refreshed).masked(r"hush\/a+b, hush2") == "***, ***"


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


BLANKS = [(204, None), (200, None), (200, {"data": None})]


@pytest.mark.parametrize("blank", BLANKS)
def test_a_blank_page_in_the_middle_deletes_nothing(api, blank):
    api.run("token")
    api.before = lambda _: blank if "cursor=c5" in api.asked[-1] else None
    for _ in range(2):
        with pytest.raises(EltError, match="Page 3 of api/token had no list"):
            api.run("token")
    api.has_items = True  # the address then says which are gone
    del api.records[8]
    assert api.run("token") == [0, 1, 2, 3, 4, 5, 6, 7, 9]


@pytest.mark.parametrize("blank", [*BLANKS[:2], (404, {})])
def test_a_list_that_always_ends_blank_follows_deletes(api, blank):
    def at_the_end(_):
        page = api.asked[-1].partition("page=")[2]
        return blank if page and (int(page) - 1) * api.size >= len(api.records) else None

    api.before = at_the_end
    api.records.append({"id": 10})
    api.run("page")
    for gone in (10, 9, 8, 7):
        api.records.pop()
        if gone == 9:  # three full pages, where there were four
            with pytest.raises(EltError, match="allow_mass_delete"):
                api.run("page")
        else:
            assert api.run("page") == list(range(gone))


def test_a_first_read_does_not_end_at_a_blank_page_that_others_follow(api):
    api.before = lambda _: (200, None) if "page=2" in api.asked[-1] else None
    with pytest.raises(EltError, match="though the next page has records"):
        api.run("page")


def test_a_cursor_does_not_pass_a_blank_page(api):
    how = {"options": {"verify": timedelta(days=1)}, "cursor": "updated_at", "since_param": "since"}
    api.run("token", **how)
    api.records += [{"id": n, "updated_at": f"2024-05-{30 - n}T00:00:00Z"} for n in range(10, 16)]
    api.before = {len(api.asked) + 2: (204, None)}.get
    assert api.run("token", **how) == list(range(12))
    assert api.run("token", **how) == list(range(16))


def test_a_record_that_a_default_filter_hides_is_kept_and_brought_up_to_date(api, monkeypatch):
    api.has_items = True
    api.run("token")
    api.unlisted = [each | {"updated_at": "2024-06-01T00:00:00Z"} for each in api.records[1:9]]
    api.records[:] = api.records[9:]
    assert api.run("token") == list(range(1, 10))
    assert api.store.rows("select count(*) from raw.t where month(updated_at) = 6") == [(8,)]
    assert "detail" not in repr(api.store.rows("describe raw.t"))
    plan = ApiSync("api", {"t": Resource("token", ["id"], *FOUND["token"])}, {})
    assert checking.compare(plan, "t").is_equal

    monkeypatch.setattr("elt.pipeline.sync.unlisted.ASKED_AGAIN", 4)
    api.unlisted[-1]["deleted"] = True
    api.unlisted.append(api.records.pop())
    assert api.run("token") == list(range(1, 10))
    assert api.run("token") == [1, 2, 3, 4, 5, 6, 7, 9]

    monkeypatch.setattr("elt.notices.is_full_run", lambda: True)
    with pytest.raises(Refused, match=r"8 records of raw\.t that its list leaves out"):
        api.run("token")


def test_the_children_of_an_unlisted_parent_stay_as_long_as_it_does(api):
    def run():
        parent = Resource("token", ["id"], *FOUND["token"])
        child = Resource("token/{id}/lines", ["id"], "none", parent="p")
        sync(ApiSync("api", {"p": parent, "t": child}, {})).check()
        return [number for (number,) in api.store.rows(LIVE)]

    def lines(_):
        parts = api.asked[-1].split("/")
        return (200, [{"id": int(parts[2])}]) if parts[-1] == "lines" else None

    api.has_items, api.before = True, lines
    run()
    api.unlisted, api.records[:2] = api.records[:1], []
    assert run() == [0, *range(2, 10)]
    api.unlisted = []
    assert run() == list(range(2, 10))


@pytest.mark.parametrize("style", ["token", "page"])
def test_a_read_that_needs_several_quotas_ends_and_finds_deletes(api, style):
    def run():
        for pauses in range(20):
            quota[:] = [1, 1]
            with suppress(Later):
                return api.run(style, run_id="r", item=""), pauses > 0
            ledger = list(warehouse.entries("t").values())
            assert "has asked for a wait" in repr(tables.statuses(ledger))
        raise AssertionError("It made no progress.")

    spent = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": int(time.time()) + 3600}
    quota, api.before = [], lambda _: None if quota and quota.pop() else (403, {}, spent)
    assert run() == (list(range(10)), True)
    api.records[:] = [*api.records[1:5], *api.records[6:], {"id": 10}]
    assert run() == ([1, 2, 3, 4, 6, 7, 8, 9, 10], True)


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"Retry-After": "2.0"}, 2),
        (403, {"Retry-After": "7"}, 7),
        (503, {"Retry-After": formatdate(time.time() + 5000, usegmt=True)}, 5000),
        (403, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 5000}, 5000),
    ],
)
def test_a_wait_is_as_long_as_the_api_asks(api, monkeypatch, status, headers, seconds):
    monkeypatch.setattr("elt.sources.api.client.time", SimpleNamespace(sleep=(slept := []).append))
    api.before = {2: (status, {}, headers)}.get
    assert api.run("token") == list(range(10))
    assert slept == [pytest.approx(seconds, rel=0.5)]


def test_what_real_apis_say_in_their_own_ways(api):
    rest = f"{api.url}/link?offset=3"
    for rel in ('rel="next last"', "REL=NEXT"):
        api.before = {len(api.asked) + 1: (200, api.records[:3], {"Link": f"<{rest}>; {rel}"})}.get
        assert api.run("link") == list(range(10))

    def counted_once(_):
        page = int(api.asked[-1].partition("page=")[2] or 1)
        more = {"nextPage": f"/first?page={page + 1}"} if page < 4 else {}
        total = {"total": 10} if page == 1 else {}
        return 200, {"data": api.records[page * 3 - 3 : page * 3], "pagination": total | more}

    api.before = counted_once
    found = probing.probe(
        Client("api", oauth.refreshed), Resource("first", ["id"], ""), "first", None
    )
    assert found.total == "pagination.total"
    assert api.run("url", paging=found.paging, records="data", total=found.total) == list(range(10))
    api.before = lambda _: (200, [], {"X-Seraph-LoginReason": "AUTHENTICATED_FAILED"})
    with pytest.raises(Refused, match="did not sign us in"):
        api.run("link")
    api.before = lambda _: (200, [], {"Content-Length": 500})
    with pytest.raises(EltError, match="was cut short"):
        api.run("link")


class Endless(Files):
    def do_GET(self):
        kind, _, number = self.path[1:].partition("?n=")
        status = {"wait": 429, "redirect": 302}.get(kind, 200)
        headers = {
            "Retry-After": "86400",
            "Link": f'</{kind}?n={int(number or 0) + 1}>; rel="next"',
            "Location": "/",
        } | ({"Content-Encoding": "gzip"} if kind in ("gzip", "redirect") else {})
        with suppress(OSError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.flush_headers() if kind == "headers" else self.end_headers()
            packer = zlib.compressobj(1, wbits=31)
            while kind in ("gzip", "redirect"):
                self.wfile.write(packer.compress(b" " * 2**22))
            while kind in ("drip", "headers"):
                self.wfile.write(b"x")
                time.sleep(0.1)
            self.wfile.write(b'[{"id": %d}]' % int(number or 0) if kind == "full" else b"[]")


UNDER_A_CAP = """
import resource, sys
from elt.errors import OverLimit
from elt.sources.api import Resource, transport
from elt.pipeline.sync.api import api_for

transport.GRACE_SECONDS = 2
api_for("api", {}).client.masked("")
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 2**30, size + 2**30))
for kind in sys.argv[1:]:
    try:
        list(api_for("api", {"t": Resource(kind, ["id"], "link", most_pages=1500)}).pages("t"))
    except OverLimit as error:
        print(error)
"""


@pytest.mark.slow
def test_an_answer_with_no_end_is_refused_under_a_cap_on_memory_and_time(api):
    limits = {
        "gzip": "larger than 256 MiB",
        "redirect": "larger than 256 MiB",
        "drip": "had not ended after 2 seconds",
        "headers": "had not ended after 2 seconds",
        "empty": "1,000 pages in a row with no new record",
        "full": "1,500 pages, which is the limit",
        "wait": "a wait of 24.0 hours, and the limit is 2",
    }
    with http_server(handler=Endless) as server:
        api.connect(host=server.url)
        command = [sys.executable, "-c", UNDER_A_CAP, *limits]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    said = done.stdout.splitlines()
    assert len(said) == len(limits), done.stderr
    assert all(limit in line for limit, line in zip(limits.values(), said, strict=True)), said
