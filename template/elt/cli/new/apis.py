"""Looks at an API's lists, for `elt new`."""

import json
import re
from dataclasses import fields, replace
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from elt import readers
from elt.cli.new import probing
from elt.cli.new.openapi import Listed, OpenApi
from elt.cli.new.survey import (
    SECRET_PARAMETER,
    Request,
    Survey,
    column_of,
    sampling,
    survey_records,
)
from elt.errors import Missing, Refused
from elt.lake import private_columns
from elt.pipeline.sync.api import api_for
from elt.pipeline.sync.options import named_options
from elt.sources.api import Resource, bodies, paging
from elt.sources.api.reading import PLACEHOLDER, Api, filled
from elt.tables import names

SAMPLE_PAGES = 20
SAMPLE_RECORDS = 2000
NAMING = (
    "id",
    "name",
    "login",
    "username",
    "slug",
    "key",
)  # the fields by which a path may name a parent


def survey(name: str, request: Request, options: dict[str, Any], folder: Path) -> list[Survey]:
    if any([request.schema, request.query, request.date_column, request.order_by, request.log]):
        raise Refused(
            "--schema, --query, --date-column, --order-by and --log do not go with an API."
        )
    if bool(request.cursor) != bool(request.since_param):
        raise Refused(
            "Give both --cursor, the field that says when a record changed, and --since-param, which filters by it."
        )
    conn_id, _, path = request.source.removeprefix("api:").partition("/")
    resources: dict[str, Resource] = {}
    api, samples = api_for(conn_id, resources), dict[str, list[bytes]]()
    lists = _lists(name, api, path, request, folder)
    for table, listed in lists.items():
        resources[table] = _resource(api, table, listed, request, samples, lists)
        samples[table] = _sample(api, table)
        if not resources[table].key:
            resources[table] = replace(resources[table], key=_key(table, samples[table]))
    surveys = [
        _survey(api, table, lists[table], samples[table], request, options, folder)
        for table in lists
    ]
    if request.cursor and not any(each.cursor for each in surveys):
        raise Refused(
            f"No list has the field {request.cursor} and takes {request.since_param}. Check both names."
        )
    return surveys


def _lists(name: str, api: Api, path: str, request: Request, folder: Path) -> dict[str, Listed]:
    """By raw table. A parent comes before its children."""
    if not (request.table or path) or (request.openapi and not request.table):
        raise Refused(
            "Say what to read: a path after the connection, as in api:helpdesk/v2/tickets, or --table."
        )
    spec = OpenApi(request.openapi, folder) if request.openapi else None
    base = path.strip("/") if request.table else ""
    if spec and not base and not api.client.base.endswith(f"/{spec.base}/"):
        base = spec.base
    found = [
        spec.find(each, request.table) if spec else Listed(each) for each in request.table or [path]
    ]
    for each in found:
        parent = each.path.rpartition("/{")[0]
        is_read = any(_is_parent(other, each) for other in found)
        if "{" in each.path and not is_read:
            found.append(
                spec.find(re.sub(r"(/\{\w+\})+$", "", parent), []) if spec else Listed(parent)
            )
    lists = {}
    for each in sorted(found, key=lambda each: each.path.count("{")):
        is_only = not request.table and each is found[0]
        table = (
            name
            if is_only or len(found) == 1
            else names.synced_table(f"{name}_{{table}}", _named(each.path))
        )
        if table in lists:
            raise Refused(
                f"Two lists would become raw.{table}. Read {each.path} under another NAME."
            )
        lists[table] = replace(each, path="/".join(filter(None, [base, each.path.lstrip("/")])))
    return lists


def _named(path: str) -> str:
    return re.sub(r"(/search|\.json)?/?(\?.*)?$", "", path).rpartition("/")[2]


def _is_parent(parent: Listed, child: Listed) -> bool:
    return bool(
        re.search(rf"(^|/){re.escape(_named(parent.path))}(/\{{[^{{}}]+\}})+/[^{{}}]*$", child.path)
    )


def _resource(
    api: Api,
    table: str,
    listed: Listed,
    request: Request,
    samples: dict[str, list[bytes]],
    lists: dict[str, Listed],
) -> Resource:
    path, _, query = listed.path.partition("?")
    params = listed.params | dict(parse_qsl(query))
    if any(map(SECRET_PARAMETER.search, params)):
        raise Refused(
            'That path seems to hold a secret, which would go into git. Make it the connection\'s password, with the extra {"query": "NAME"}.'
        )
    parent = next((other for other in samples if _is_parent(lists[other], listed)), "")
    is_named = (
        not any(_is_parent(listed, other) for other in lists.values()) or len(request.table) > 1
    )
    resource = Resource(
        path, request.key if is_named else [], request.paging or "", params=params, parent=parent
    )
    resource = _with_body(resource, request)
    if not parent:
        return probing.probe(api.client, resource, path, request.records)
    failure: Refused = Refused(
        f"No record of {parent} has what {path} needs. Write that path with the names of its fields, such as {{id}}."
    )
    for spelled in _spellings(path, samples[parent]):
        whole = None  # as a parent has shown it whose children fit on one page
        for record in samples[parent][:SAMPLE_PAGES]:
            try:
                own, place = replace(resource, path=spelled), filled(spelled, record)
                found = probing.probe(api.client, own, place, request.records)
                if request.paging or found.paging != "none":
                    return found
                whole = whole or found
            except Refused as error:  # it may have no children, or too few to show the pages
                failure = (
                    failure
                    if isinstance(error, Missing) and "Cannot tell" in str(failure)
                    else error
                )
        if whole:  # it has a count, so a run would notice if its pages came another way
            return replace(whole, paging=api.resources[parent].paging)
    raise failure


def _with_body(resource: Resource, request: Request) -> Resource:
    try:
        body = None if request.body is None else json.loads(request.body)
    except ValueError:
        body = ()
    if not isinstance(body, dict | None):
        raise Refused("""--body takes an object in JSON, such as '{"status": "open"}'.""")
    if any(SECRET_PARAMETER.search(name) and value for name, value in (body or {}).items()):
        raise Refused(
            "That body seems to hold a secret, which would go into git. Put it in the connection."
        )
    if not request.graphql:
        return replace(resource, body=body)
    try:
        query = (
            request.graphql
            if "{" in request.graphql
            else Path(request.graphql).read_text("utf-8-sig")
        )
    except OSError as error:
        raise Refused(f"Cannot read the query {request.graphql}: {error.strerror}.") from None
    if not ((after := re.search(r"\bafter\s*:\s*\$(\w+)", query)) or request.paging):
        raise Refused(
            "The query must take the place to go on from, as in `query($after: String) { orders(first: 100, after: $after) { … } }`."
        )
    how = request.paging or f"relay:{after[1] if after else ''}"
    return replace(resource, body={"query": query.strip(), "variables": body or {}}, paging=how)


def _spellings(path: str, parents: list[bytes]) -> list[str]:
    """The path with its placeholders as fields of a parent, the likeliest first."""

    def places(name: str) -> list[str]:
        guesses = [
            name,
            f"_parent_{name}",
            *(f"{name}.{each}" for each in NAMING[2:] + NAMING[:2]),
            name.rpartition("_")[2],
            *NAMING,
        ]
        return [
            g
            for g in dict.fromkeys(guesses)
            if parents and (raw := paging.raw_at(parents[0], g)) and bytes(raw)[:1] not in b"{["
        ][:3]

    pieces = PLACEHOLDER.split(path)
    choices = [
        [f"{{{p}}}" for p in places(piece)] if n % 2 else [piece] for n, piece in enumerate(pieces)
    ]
    return ["".join(each) for each in product(*choices)]


def _sample(api: Api, table: str) -> list[bytes]:
    found = list(api.first_records(table, SAMPLE_PAGES, SAMPLE_RECORDS))
    if not found:
        raise Refused(
            f"{api.resources[table].path} has no records yet, so its columns are not known. Add one, and run this again."
        )
    return found


def _key(table: str, sample: list[bytes]) -> list[str]:
    named = [name for name in json.loads(sample[0]) if not name.startswith("_parent_")]
    own = table.rpartition("_")[2].removesuffix("s")
    for name in (
        "id",
        "uuid",
        "_id",
        "gid",
        "key",
        f"{own}_id",
        f"{own}id",
        *(f for f in named if f.endswith("_id") and len(sample) > 1),
    ):
        for field in (each for each in named if each.lower() == name):
            values = {
                (
                    line.partition(b",")[0] * line.startswith(b'{"_parent_'),
                    paging.text_of(paging.raw_at(line, field)),
                )
                for line in set(sample)
            }
            if len(values) == len(set(sample)):
                return [field]
    raise Refused(
        f"Cannot tell which field of {table} tells its records apart. Give --key. It has: {', '.join(named)}."
    )


def _survey(
    api: Api,
    table: str,
    listed: Listed,
    sample: list[bytes],
    request: Request,
    options: dict[str, Any],
    folder: Path,
) -> Survey:
    (own := folder / table).mkdir()
    (file := own / "records.jsonl").write_bytes(b"\n".join(sample) + b"\n")
    how = private_columns.options_for(table, named_options(table, api.resources, options))
    converted = readers.file_to_parquet(file, sampling(how))
    if how.private:
        private_columns.check_names(converted.source_columns, how)
    found = Survey(
        "sync_api",
        api.client.conn_id,
        request.period,
        options=options,
        name=table,
        comment=listed.description,
    )
    survey_records(found, converted, how, api.key(table))
    spelled = {column.name: column.spelled for column in found.columns}
    resource = replace(
        api.resources[table],
        key=[spelled[names.column_name(each)] for each in api.resources[table].key],
    )
    takes_it = listed.takes is None or (request.since_param or "").partition("=")[0] in listed.takes
    if (
        request.cursor
        and takes_it
        and (names.column_name(request.cursor) in spelled or len(api.resources) == 1)
    ):
        found.cursor = column_of(found, request.cursor, of_any_file=True)
        since = request.since_param or ""
        if request.graphql and not since.startswith(bodies.PREFIX):
            since = f"{bodies.PREFIX}variables.{since.lstrip('$')}"
        resource = replace(resource, cursor=found.cursor, since_param=since)
    found.resource = {
        each.name: value
        for each in fields(resource)
        if (value := getattr(resource, each.name)) != each.default
        and (value or each.name == "body")
    }
    found.columns = [replace(c, comment=listed.fields.get(c.spelled, "")) for c in found.columns]
    found.notes.append(
        f"raw.{table} reads {urlsplit(api.client.base).path}{resource.path}, with the paging {resource.paging}."
    )
    return found
