"""Keeps what each dbt build did in the lake, where every machine finds it.

reports/dbt/<time>-<run>/   run_results.json, manifest.json.gz and compiled.zip
reports/dbt.json            each test or model whose last result was not a success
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

BUILDS = "reports/dbt"
OPEN = "reports/dbt.json"


def keep(target: Path) -> None:
    """`target` is dbt's folder, after a build."""
    if not (target / "run_results.json").exists():
        return
    context, now = notices.task_context(), datetime.now(UTC)
    run = f"{context['dag'].dag_id}-{context['run_id']}" if context else "command"
    folder = f"{BUILDS}/{now:%Y%m%dT%H%M%S.%f}-{re.sub(r'[^A-Za-z0-9_.-]', '_', run):.150}"
    manifest = (target / "manifest.json").read_bytes()
    (target / "manifest.json.gz").write_bytes(gzip.compress(manifest, 3))
    (target / "compiled").mkdir(exist_ok=True)
    shutil.make_archive(str(target / "compiled"), "zip", target / "compiled")
    for name in ("run_results.json", "manifest.json.gz", "compiled.zip"):
        storage.put(f"{folder}/{name}", target / name)

    nodes, before = json.loads(manifest), open_results()
    known: dict[str, Any] = defaultdict(dict, nodes["nodes"] | nodes["unit_tests"])
    found = {key: each for key, each in before.items() if key in known}
    for result in json.loads((target / "run_results.json").read_bytes())["results"]:
        if result["status"] in ("warn", "fail", "error"):
            details = {
                "status": result["status"],
                "message": result["message"] or "",
                "files": folder,
                "defined_in": known[result["unique_id"]].get("original_file_path", ""),
            }
            found[result["unique_id"]] = details | {"at": now.isoformat()}
        elif result["status"] != "skipped":
            found.pop(result["unique_id"], None)
    if found != before:
        storage.write_json(OPEN, found)


def open_results() -> dict[str, dict[str, Any]]:
    return storage.read_json(OPEN) or {}
