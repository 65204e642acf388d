"""The process in which dbt runs. It parses the project, completes the selection, builds, and publishes.

It reads `request.json` in the folder that it is given, and leaves `outcome.json` there.
It imports nothing of `elt`, which dbt's own environment may lack.
"""

import gc
import json
import os
import sys
import threading
from importlib import import_module
from pathlib import Path
from typing import Any

from selection import Graph

# By dbt's name for a warehouse: the module and the class that publish there.
PUBLISHERS = {
    "duckdb": ("on_duckdb", "OnDuckDB"),
    "postgres": ("on_postgres", "OnPostgres"),
    "bigquery": ("on_clouds", "OnBigQuery"),
    "snowflake": ("on_clouds", "OnSnowflake"),
    "redshift": ("on_clouds", "OnRedshift"),
}


def main(folder: Path) -> int:
    gc.set_threshold(100_000)  # at the default, collecting is a good part of dbt's start
    threading.Thread(target=_end_with_parent, daemon=True).start()
    outcome: dict[str, Any] = {}
    status = _build(folder, json.loads((folder / "request.json").read_bytes()), outcome)
    (folder / "outcome.json").write_text(json.dumps(outcome), encoding="utf-8")
    return status


def _end_with_parent() -> None:
    """Its lock on the warehouse ends with it, and then nothing may be published."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _build(folder: Path, request: dict[str, Any], outcome: dict[str, Any]) -> int:
    import publisher
    from dbt.cli.main import dbtRunner

    select = ["--select", request["select"]] if request["select"] else []
    parsed: Any = dbtRunner().invoke(["parse", "--no-write-json"])
    if not parsed.success:
        return _failed(parsed)
    if fault := request["prefix"] and _outside_the_prefix(parsed.result, request["prefix"]):
        print(fault)
        return 1
    runner = dbtRunner(manifest=parsed.result)
    keys = ["--output", "json", "--output-keys", "unique_id"]
    listed: Any = runner.invoke(["ls", *select, *keys, "--log-level", "none", "--no-write-json"])
    if not listed.success:
        return _failed(listed)

    relations = {(schema, name) for schema, name in request["relations"]}
    graph = Graph(parsed.result, relations, f"{request['prefix']}raw", set(request["incomplete"]))
    selection = graph.complete({json.loads(line)["unique_id"] for line in listed.result})
    outcome["left_out"] = selection.left_out
    added = selection.added if select else []
    excluded = ["--exclude", *selection.excluded] if selection.excluded else []
    if not request["with_snapshots"]:
        excluded = ["--exclude", *selection.excluded, "resource_type:snapshot"]
    module, name = PUBLISHERS[parsed.result.metadata.adapter_type]
    publisher.install(getattr(import_module(module), name), request, outcome)
    anew = ["--full-refresh"] if request["full_refresh"] else []
    built = runner.invoke(["build", *select, *added, *excluded, *anew])
    outcome["snapshots"] = {
        node.name: _described(node, request["prefix"])
        for node in map(parsed.result.nodes.get, outcome.get("models", ()))
        if node.resource_type == "snapshot"
    }
    return 0 if built.success and "error" not in outcome else _failed(built)


def _described(snapshot: Any, prefix: str) -> dict[str, str]:
    own, never = snapshot.config.snapshot_meta_column_names, snapshot.config.dbt_valid_to_current
    ended = own.dbt_valid_to or "dbt_valid_to"
    return {
        "relation": f"{snapshot.schema}.{snapshot.alias}".removeprefix(prefix),
        "table": snapshot.relation_name,
        "id": (own.dbt_scd_id or "dbt_scd_id").lower(),
        "began": own.dbt_valid_from or "dbt_valid_from",
        "ended": f"nullif({ended}, {never})" if never else ended,
    }


def _outside_the_prefix(manifest: Any, prefix: str) -> str:
    """What would read or replace the tables of whoever has no prefix, such as production."""
    written = "{{ env_var('ELT_SCHEMA_PREFIX', '') }}"
    for source in manifest.sources.values():
        if source.schema == "raw":
            return (
                f"With a schema prefix, the source {source.name} would still read the shared `raw`. "
                f'Write its schema as "{written}raw".'
            )
    for node in manifest.nodes.values():
        if node.is_refable and not node.schema.lower().startswith(prefix):
            return (
                f"With a schema prefix, {node.name} would still be built in the shared `{node.schema}`. "
                f"Put {written} before the name in generate_schema_name.sql, or in its target_schema."
            )
    return ""


def _failed(result: Any) -> int:
    if result.exception:
        print(result.exception)
    return 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
