"""Runs `dbt build` against the `warehouse` connection, and publishes what has passed."""

import json
import logging
import re
import shutil
import subprocess
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from elt import notices, warehouse
from elt.errors import EltError, Refused
from elt.lake import layout, state, storage
from elt.project import Project, paths, settings
from elt.ref import Built
from elt.transform import environment, packages, reports
from elt.transform.outcome import Outcome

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
    full_refresh: bool = False,
) -> tuple[Built, set[str]]:
    """Returns the counts, and each model that was published as `schema.name`.

    A snapshot of a table that lacks rows for now would record them as deleted, for good. So what reads
    such a table waits, unless snapshots are left out, as they are during a repair.
    """
    packages.install(project)
    warehouse.check_lake()
    target, states = warehouse.connect(), state.read_all() if with_snapshots else {}
    incomplete = {table: known.incomplete for table, known in states.items() if known.incomplete}
    if has_history := bool(storage.files_under(layout.SNAPSHOTS)):
        from elt.transform import snapshots  # it imports Arrow

        snapshots.bring_back(target, target.relations())
    # Two dbt runs that share a target folder race, so each has its own and they share the parse.
    with paths.scratch() as folder:
        with target.locked_for_dbt():
            relations = target.relations()
            request = {
                "select": select,
                "relations": sorted(relations),
                "prefix": settings.schema_prefix(),
                "incomplete": sorted(incomplete),
                "with_snapshots": with_snapshots,
                "full_refresh": full_refresh,
                "lock_seconds": settings.number("lock_wait_seconds"),
            }
            outcome = _run(project, folder, request, warehouse.dbt_environment(target))
            if saved := outcome.is_published and outcome.snapshots:
                from elt.transform import snapshots

                for name, snapshot in saved.items():
                    snapshots.save(target, name, snapshot)
        if saved and has_history:
            snapshots.forget_histories(target, [s["relation"] for s in saved.values()], relations)
        held_since = reports.keep(folder, outcome)

    left_out = [
        f"dbt left out {', '.join(models)}, because {table} "
        f"{incomplete.get(table.removeprefix('raw.'), 'has never been loaded')}. "
        "Run the DAG that loads it, which then builds them."
        for table, models in outcome.left_out.items()
    ]
    must_match, results = select and not may_match_nothing, outcome.results
    if must_match and left_out and not results and outcome.status == 0:
        raise Refused("\n".join(left_out))
    for text in left_out:
        notices.warn(text)
    for result in results:
        if result["status"] == "warn":
            notices.warn(f"{result['unique_id']}: {result['message']}")
    if outcome.status != 0:
        raise _failure(outcome, held_since)
    if must_match and not results:
        raise Refused(f"dbt has nothing that matches {select!r}. Check the name, with `dbt ls`.")
    statuses = [result["status"] for result in results]
    built = Built(len(outcome.models), statuses.count("pass"), statuses.count("warn"))
    return built, set(outcome.names)


def _run(project: Project, folder: Path, request: Any, connection: dict[str, str]) -> Outcome:
    cache = paths.home() / PARSE_CACHE
    with suppress(FileNotFoundError):
        shutil.copyfile(cache, folder / PARSE_CACHE)
    (folder / "request.json").write_text(json.dumps(request), encoding="utf-8")
    own = {"DBT_TARGET_PATH": str(folder), "DBT_LOG_PATH": str(folder), "ELT_BUILDS": "1"}
    own |= {"DBT_LOG_LEVEL_FILE": "none", "DBT_USE_COLORS": "false"}
    last_lines: deque[str] = deque(maxlen=20)
    python = environment.python(project)
    with subprocess.Popen(
        [python, str(Path(__file__).with_name("process")), str(folder)],
        cwd=project.dbt,
        env=environment.variables(python) | connection | own,
        stdin=subprocess.PIPE,  # by which it notices that this process has ended
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            for line in process.stdout or ():
                log.info("%s", line.rstrip())
                last_lines.append(line)
            process.wait()
        except BaseException:  # such as the task's timeout
            process.kill()
            raise
    with suppress(FileNotFoundError):
        (folder / PARSE_CACHE).replace(cache)
    return Outcome.read(folder, process.returncode, "".join(last_lines))


def _failure(outcome: Outcome, held_since: str) -> EltError:
    failed = [result for result in outcome.results if result["status"] in ("fail", "error")]
    causes = "\n".join(
        f"{each['unique_id']}: {each['message']}{reports.how_to_see(outcome.query(each['unique_id']))}"
        for each in failed
    )
    causes = causes or outcome.error or outcome.output
    held = "" if outcome.is_published else reports.held_back(outcome.marts, held_since)
    may_pass = outcome.status < 0 or not outcome.is_final or TRANSIENT_ERRORS.search(causes)
    return (EltError if may_pass else Refused)(f"dbt build failed.{held}\n{causes}")
