"""The process in which dbt runs. It parses the project, completes the selection, and builds.

It reads `request.json` in the folder that it is given, and leaves `held_back.json` there.
It imports nothing of `elt`, which dbt's own environment may lack.
"""

import gc
import json
import sys
from pathlib import Path
from typing import Any

from selection import Graph


def main(folder: Path) -> int:
    gc.set_threshold(100_000)  # at the default, collecting is a good part of dbt's start
    from dbt.cli.main import dbtRunner

    request = json.loads((folder / "request.json").read_bytes())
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
    (folder / "held_back.json").write_text(json.dumps(selection.held_back), encoding="utf-8")
    added = selection.added if select else []
    excluded = ["--exclude", *selection.excluded] if selection.excluded else []
    if not request["with_snapshots"]:
        excluded = ["--exclude", *selection.excluded, "resource_type:snapshot"]
    built = runner.invoke(["build", *select, *added, *excluded])
    parsed.result.write(str(folder / "manifest.json"))
    return 0 if built.success else _failed(built)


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
