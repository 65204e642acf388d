"""Runs `dbt build` against the `warehouse` connection."""

import json
import logging
import re
import shutil
import subprocess
from collections import deque
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from elt import notices, warehouse
from elt.errors import EltError, Refused
from elt.lake import state
from elt.project import Project, paths, settings
from elt.ref import Built
from elt.transform import environment, packages, reports

log = logging.getLogger(__name__)

PARSE_CACHE = "partial_parse.msgpack"
TRANSIENT_ERRORS = re.compile(
    r"connection (to server|refused|already closed|timed out)|closed the connection|terminating "
    r"connection|translate host name|could not set lock|deadlock|system is (starting|shutting)"
    r"|SSL SYSCALL error|SSL connection has been closed|SSL error|consuming input failed"
    r"|concurrent update|rate limit|backendError|serializable isolation",
    re.IGNORECASE,
)


def build(
    project: Project,
    select: str | None = None,
    *,
    may_match_nothing: bool = False,
    with_snapshots: bool = True,
) -> tuple[Built, set[str]]:
    """Returns the counts, and each model built as `schema.name`.

    A snapshot of a table that lacks rows for now would record them as deleted, for good. So what reads
    such a table waits, unless snapshots are left out, as they are during a repair.
    """
    packages.install(project)
    warehouse.check_lake()
    target, states = warehouse.connect(), state.read_all() if with_snapshots else {}
    incomplete = {table: known.incomplete for table, known in states.items() if known.incomplete}
    cache = paths.home() / PARSE_CACHE
    # Two dbt runs that share a target folder race, so each has its own and they share the parse.
    with paths.scratch() as folder, ExitStack() as lock:
        lock.enter_context(target.locked_for_dbt())
        with suppress(FileNotFoundError):
            shutil.copyfile(cache, folder / PARSE_CACHE)
        request = {
            "select": select,
            "relations": sorted(target.relations()),
            "prefix": settings.schema_prefix(),
            "incomplete": sorted(incomplete),
            "with_snapshots": with_snapshots,
        }
        (folder / "request.json").write_text(json.dumps(request), encoding="utf-8")
        status, output = _run(project, folder, warehouse.dbt_environment(target))
        lock.close()  # before the lake is written to
        with suppress(FileNotFoundError):
            (folder / PARSE_CACHE).replace(cache)
        reports.keep(folder)
        report = folder / "run_results.json"
        results = json.loads(report.read_bytes())["results"] if report.exists() else []
        notes = folder / "held_back.json"
        held_back = json.loads(notes.read_bytes()) if notes.exists() else {}

    held = [
        f"dbt left out {', '.join(models)}, because {table} "
        f"{incomplete.get(table.removeprefix('raw.'), 'has never been loaded')}. "
        "Run the DAG that loads it, which then builds them."
        for table, models in held_back.items()
    ]
    must_match = select and not may_match_nothing
    if must_match and held and not results and status == 0:
        raise Refused("\n".join(held))
    for text in held:
        notices.warn(text)
    for result in results:
        if result["status"] == "warn":
            notices.warn(f"{result['unique_id']}: {result['message']}")
    if status != 0:
        raise _failure(status, results, output)
    if must_match and not results:
        raise Refused(f"dbt has nothing that matches {select!r}. Check the name, with `dbt ls`.")
    models = [result for result in results if result["status"] == "success"]
    relations = {
        _asset_name(model["relation_name"]) for model in models if model.get("relation_name")
    }
    statuses = [result["status"] for result in results]
    return Built(len(models), statuses.count("pass"), statuses.count("warn")), relations


def _asset_name(relation: str) -> str:
    """`schema.name`, the same on every warehouse and under every prefix."""
    parts = re.findall(r'"([^"]+)"|`([^`]+)`|([^."`]+)', relation)[-2:]
    return ".".join(map("".join, parts)).removeprefix(settings.schema_prefix())


def _run(project: Project, folder: Path, connection: dict[str, str]) -> tuple[int, str]:
    own = {"DBT_TARGET_PATH": str(folder), "DBT_LOG_PATH": str(folder)}
    own |= {"DBT_LOG_LEVEL_FILE": "none", "DBT_USE_COLORS": "false"}
    last_lines: deque[str] = deque(maxlen=20)
    python = environment.python(project)
    with subprocess.Popen(
        [python, str(Path(__file__).with_name("process")), str(folder)],
        cwd=project.dbt,
        env=environment.variables(python) | connection | own,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            for line in process.stdout or ():
                log.info("%s", line.rstrip())
                last_lines.append(line)
        except BaseException:  # such as the task's timeout
            process.kill()
            raise
    return process.returncode, "".join(last_lines)


def _failure(status: int, results: list[dict[str, Any]], output: str) -> EltError:
    failed = [result for result in results if result["status"] in ("fail", "error")]
    causes = "\n".join(f"{result['unique_id']}: {result['message']}" for result in failed) or output
    killed = status < 0
    kind = EltError if killed or TRANSIENT_ERRORS.search(causes) else Refused
    return kind(f"dbt build failed.\n{causes}")
