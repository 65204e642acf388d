"""Keeps what each dbt build did in the lake, where every machine finds it.

reports/dbt/<time>-<run>/   run_results.json, manifest.json.gz and compiled.zip
reports/dbt.json            each test or model whose last result was not a success, and what it holds back
reports/parsed/             what dbt has found in the project's files. See `parsed.py`.
reports/models.json         each model's relation, as of the last build that passed
reports/failures.json       the tables in which our tests have stored their failures
"""

import gzip
import re
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from elt import notices
from elt.lake import facts, storage
from elt.project import settings
from elt.transform.graph import Graph
from elt.transform.outcome import FAILED, Outcome

BUILDS = "reports/dbt"
OPEN = "reports/dbt.json"
KNOWN = "reports/models.json"
FAILURES = "reports/failures.json"
# These stand there for a failure that is no node's.
PUBLISHING, HOOKS = "step.elt.publishing", "step.elt.on-run-end"
MARTS_NAMED = 8


def keep(target: Path, graph: Graph, outcome: Outcome) -> str:
    """`target` is dbt's folder, after a build. Returns since when its marts are held back, if they are."""
    now, prefix = datetime.now(UTC), settings.schema_prefix()
    folder = _keep_files(target, now) if (target / "run_results.json").exists() else ""
    made = {key: graph[key].live.key.removeprefix(prefix) for key in graph.models(graph.nodes)}
    if not outcome.failures and made != known_models():
        storage.write_json(KNOWN, made)
    stored = {
        graph[key].live.key
        for key in outcome.results.keys() & graph.nodes.keys()
        if graph[key].stores_failures
    }
    if stored - (known := stored_failures() if stored else set()):
        storage.write_json(FAILURES, sorted(stored | known))

    published = {name.removeprefix(prefix) for name in outcome.published.values()}
    if published:
        facts.change(lambda known: known.published.update(dict.fromkeys(published, now)))
    found, before = {}, open_results()
    for key, each in before.items():
        waiting = {
            mart: why
            for mart, why in _waiting(each).items()
            if mart not in published and mart in made.values()
        }
        result = outcome.results.get(key)
        is_open = (
            result.status == "skipped"
            if result
            else key in graph.nodes or waiting or not outcome.results
        )
        if is_open or key in outcome.held:
            found[key] = each | {"holds": sorted(waiting), "why": waiting}
    for result in (each for each in outcome.results.values() if each.status in ("warn", *FAILED)):
        key, earlier = result.unique_id, found.get(result.unique_id, {})
        waiting = _waiting(earlier) | outcome.held.get(key, {})
        found[key] = {
            "status": result.status,
            "message": result.message or "",
            "files": folder,
            "defined_in": graph[key].file if key in graph.nodes else "",
            "at": now.isoformat(),
            "since": earlier["since"] if earlier.get("holds") else now.isoformat(),
            "holds": sorted(waiting),
            "why": waiting,
            "query": outcome.query(key),
        }
    if found != before:
        storage.write_json(OPEN, found)
    holding = (each for each in found.values() if {*each["holds"]} & {*outcome.held_marts})
    return min((each["since"] for each in holding), default="")


def _keep_files(target: Path, now: datetime) -> str:
    context = notices.task_context()
    run = f"{context['dag'].dag_id}-{context['run_id']}" if context else "command"
    folder = f"{BUILDS}/{now:%Y%m%dT%H%M%S.%f}-{re.sub(r'[^A-Za-z0-9_.-]', '_', run):.150}"
    (target / "manifest.json.gz").write_bytes(
        gzip.compress((target / "manifest.json").read_bytes(), 1)
    )
    (target / "compiled").mkdir(exist_ok=True)
    shutil.make_archive(str(target / "compiled"), "zip", target / "compiled")
    for name in ("run_results.json", "manifest.json.gz", "compiled.zip"):
        storage.put(f"{folder}/{name}", target / name)
    return folder


def _waiting(result: dict[str, Any]) -> dict[str, str]:
    return {mart: result.get("why", {}).get(mart, "") for mart in result.get("holds", ())}


def why_they_wait(result: dict[str, Any]) -> str:
    reasons = [f"{mart} {why}" for mart, why in sorted(_waiting(result).items()) if why]
    more = " `elt status --json` has the other reasons." if reasons[MARTS_NAMED:] else ""
    return f" {'; '.join(reasons[:MARTS_NAMED])}.{more}" if reasons else ""


def held_back(marts: list[str], since: str = "") -> str:
    if not marts:
        return ""
    more = f" and {len(marts) - MARTS_NAMED} more" if marts[MARTS_NAMED:] else ""
    when = f" since {since[:16].replace('T', ' ')} UTC" if since else ""
    return f" Held back{when}: {', '.join(marts[:MARTS_NAMED])}{more}."


def how_to_see(query: str) -> str:
    return f' To see the rows: elt sql "{query}"' if query else ""


def open_results() -> dict[str, dict[str, Any]]:
    return storage.read_json(OPEN) or {}


def failing() -> list[str]:
    """The tests and models whose last result was a failure, and the relations that they hold back."""
    failed = {key: each for key, each in open_results().items() if each["status"] != "warn"}
    held = (
        f"{settings.schema_prefix()}{name}"
        for each in failed.values()
        for name in each.get("holds", ())
    )
    return sorted({*failed, *held})


def stored_failures() -> set[str]:
    return set(storage.read_json(FAILURES) or ())


def known_models() -> dict[str, str] | None:
    found: dict[str, str] | None = storage.read_json(KNOWN)
    return found


def forget_messages() -> None:
    """A warehouse's error may quote a value."""
    if found := open_results():
        storage.write_json(
            OPEN,
            {
                key: each | {"message": "It has failed"} if each["status"] == "error" else each
                for key, each in found.items()
            },
        )
