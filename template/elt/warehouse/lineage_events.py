"""Reports runs to an OpenLineage server, if OPENLINEAGE_URL names one. An event that cannot be sent fails nothing."""

import os
import re
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from elt import notices
from elt.errors import EltError
from elt.lake import state
from elt.project import connections, current_project, settings
from elt.warehouse import current

PRODUCER = "urn:copier-elt"
SPECIFICATION = "https://openlineage.io/spec"
FACETS = {
    "schema": "1-2-0/SchemaDatasetFacet",
    "dataQualityAssertions": "1-1-0/DataQualityAssertionsDatasetFacet",
}
PORTS = {"postgres": 5432, "mysql": 3306, "redshift": 5439, "mongodb": 27017}
SECONDS = 10  # for each event
Dataset = dict[str, Any]


class Job(NamedTuple):
    name: str
    inputs: list[Dataset]
    outputs: list[Dataset]
    has_failed: bool = False


def is_on() -> bool:
    return bool(os.environ.get("OPENLINEAGE_URL"))


def facet(name: str, **fields: Any) -> dict[str, Any]:
    kind = FACETS[name].partition("/")[2]
    return {
        name: {
            "_producer": PRODUCER,
            "_schemaURL": f"{SPECIFICATION}/facets/{FACETS[name]}.json#/$defs/{kind}",
            **fields,
        }
    }


def dataset(relation: str, columns: Mapping[str, str] = {}) -> Dataset:
    """Of the warehouse, named as OpenLineage's other producers name it. A column's type may be empty."""
    given, kind = (target := current.connect()).connection, type(target).__name__.lower()
    namespace, database = {
        "bigquery": ("bigquery", given.extra.get("project")),
        "snowflake": (f"snowflake://{given.extra.get('account')}", given.extra.get("database")),
        "duckdb": (f"duckdb://{given.host}", re.sub(r".*/|\.\w+$", "", given.host or "")),
    }.get(kind) or (f"{kind}://{given.host}:{given.port or PORTS.get(kind)}", given.schema)
    fields = [{"name": name} | ({"type": each} if each else {}) for name, each in columns.items()]
    return {
        "namespace": namespace,
        "name": f"{database}.{relation}",
        "facets": facet("schema", fields=fields) if fields else {},
    }


def of_loads(tables: Collection[str], failed: Collection[str]) -> None:
    send(_load(table, table in failed) for table in sorted({*tables, *failed}))


def _load(table: str, has_failed: bool) -> Job:
    with current.opened(table) as held:
        columns = {name: str(kind) for name, kind in held.types.items()} if held else {}
    entries = sorted(current.entries(table).values(), key=lambda each: each.loaded_at)
    known = state.read(table)
    origins = {each.source for each in (entries if known.shards else entries[-1:]) if each.source}
    outputs = [dataset(f"{settings.raw_schema()}.{table}", columns)]
    return Job(table, [_source(each) for each in sorted(origins)], outputs, has_failed)


def _source(origin: str) -> Dataset:
    """The ledger has a URL, a path, or words such as `public.orders on ops`."""
    if "://" in origin:
        parts = urlsplit(origin)
        return {
            "namespace": f"{parts.scheme}://{parts.netloc.strip('@').rpartition('@')[2]}",
            "name": parts.path,
        }
    if named := re.fullmatch(r"(.+) on ([\w.-]+)", origin):
        given = connections.get(named[2])
        kind = given.conn_type
        database = [given.schema] if kind == "postgres" else []
        place = f"{given.host}:{given.port or PORTS[kind]}" if kind in PORTS else given.host
        return {
            "namespace": f"{kind}://{place}",
            "name": ".".join(filter(None, [*database, named[1]])),
        }
    is_file = (current_project().root / origin).exists()
    return {"namespace": "file" if is_file else "elt", "name": origin}


def send(jobs: Iterable[Job]) -> None:
    """Two events for each. `jobs` is not read unless they are wanted."""
    if not is_on():
        return
    import requests

    url = f"{os.environ['OPENLINEAGE_URL'].rstrip('/')}/{os.environ.get('OPENLINEAGE_ENDPOINT', 'api/v1/lineage').lstrip('/')}"
    with requests.Session() as http:
        if key := os.environ.get("OPENLINEAGE_API_KEY"):
            http.headers["Authorization"] = f"Bearer {key}"
        try:
            for event in (event for job in jobs for event in _events(job)):
                http.post(url, json=event, timeout=SECONDS).raise_for_status()
        except (requests.RequestException, EltError) as error:  # its message may repeat a secret
            notices.warn(
                f"Lineage could not be reported ({type(error).__name__}). Check OPENLINEAGE_URL."
            )


def _events(job: Job) -> Iterator[dict[str, Any]]:
    context, now, run = notices.task_context(), datetime.now(UTC), str(uuid.uuid4())
    owner = f"{context['dag'].dag_id}.{context['task'].task_id}" if context else "build"
    namespace = os.environ.get("OPENLINEAGE_NAMESPACE") or "elt"
    began = (context and context["ti"].start_date) or now
    for kind, at in (("START", began), ("FAIL" if job.has_failed else "COMPLETE", now)):
        yield {
            "eventType": kind,
            "eventTime": at.isoformat(),
            "producer": PRODUCER,
            "schemaURL": f"{SPECIFICATION}/2-0-2/OpenLineage.json#/$defs/RunEvent",
            "run": {"runId": run},
            "job": {"namespace": namespace, "name": f"{owner}.{job.name}"},
            "inputs": job.inputs,
            "outputs": job.outputs,
        }
