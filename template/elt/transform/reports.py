"""Keeps what each dbt build did in the lake, where every machine finds it.

reports/dbt/<time>-<run>/   run_results.json, manifest.json.gz and compiled.zip
reports/dbt.json            each test or model whose last result was not a success, and what it holds back
reports/models.json         each model's relation, as of the last build that passed
reports/failures.json       the tables in which our tests have stored their failures
"""

import gzip
import json
import re
import shutil
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from elt import notices
from elt.lake import storage
from elt.project import settings
from elt.transform.outcome import Outcome

BUILDS = "reports/dbt"
OPEN = "reports/dbt.json"
KNOWN = "reports/models.json"
FAILURES = "reports/failures.json"
PUBLISHING = "step.elt.publishing"  # stands there for a build that passed, and was not published
MARTS_NAMED = 8


def keep(target: Path, outcome: Outcome) -> str:
    """`target` is dbt's folder, after a build. Returns since when its marts are held back, if they are."""
    if not (target / "run_results.json").exists():
        return ""
    context, now = notices.task_context(), datetime.now(UTC)
    run = f"{context['dag'].dag_id}-{context['run_id']}" if context else "command"
    folder = f"{BUILDS}/{now:%Y%m%dT%H%M%S.%f}-{re.sub(r'[^A-Za-z0-9_.-]', '_', run):.150}"
    manifest = (target / "manifest.json").read_bytes()
    (target / "manifest.json.gz").write_bytes(gzip.compress(manifest, 3))
    (target / "compiled").mkdir(exist_ok=True)
    shutil.make_archive(str(target / "compiled"), "zip", target / "compiled")
    for name in ("run_results.json", "manifest.json.gz", "compiled.zip"):
        storage.put(f"{folder}/{name}", target / name)

    made = {key: name.removeprefix(settings.schema_prefix()) for key, name in outcome.known.items()}
    if outcome.status == 0 and made != known_models():
        storage.write_json(KNOWN, made)
    if outcome.stored_failures and (new := {*outcome.stored_failures} - stored_failures()):
        storage.write_json(FAILURES, sorted(new | stored_failures()))
    nodes, before = json.loads(manifest), open_results()
    known: dict[str, Any] = defaultdict(dict, nodes["nodes"] | nodes["unit_tests"])
    found = {key: each for key, each in before.items() if key in known or key == PUBLISHING}
    results = list(outcome.results)
    if outcome.error:
        results.append({"unique_id": PUBLISHING, "status": "error", "message": outcome.error})
    for result in results:
        key, status = result["unique_id"], result["status"]
        if status in ("warn", "fail", "error"):
            earlier = found.get(key, {})
            holds = [] if status == "warn" or outcome.is_published else outcome.marts
            found[key] = {
                "status": status,
                "message": result["message"] or "",
                "files": folder,
                "defined_in": known[key].get("original_file_path", ""),
                "at": now.isoformat(),
                "since": earlier["since"] if earlier.get("holds") else now.isoformat(),
                "holds": sorted({*holds, *earlier.get("holds", ())}) if holds else [],
                "query": outcome.query(key),
            }
        elif status != "skipped":
            found.pop(key, None)
    for key, each in list(found.items()) if outcome.is_published else ():
        found[key] = each | {"holds": sorted({*each.get("holds", ())} - {*outcome.marts})}
        if key == PUBLISHING and not found[key]["holds"]:
            del found[key]
    if found != before:
        storage.write_json(OPEN, found)
    holding = (each for each in found.values() if {*each.get("holds", ())} & {*outcome.marts})
    return min((each["since"] for each in holding), default="")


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
