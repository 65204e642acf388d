"""Starts dbt's process, and reads what it has done."""

import json
import logging
import shutil
import subprocess
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from elt.project import Project, paths, settings
from elt.transform import environment
from elt.transform.outcome import Outcome
from elt.transform.record import Record
from elt.warehouse.contract import Warehouse

log = logging.getLogger(__name__)
PARSE_CACHE = "partial_parse.msgpack"


def request_for(target: Warehouse, select: str | None, **given: Any) -> dict[str, Any]:
    return {
        **vars(Record.read(target)),
        "select": select,
        "relations": sorted(target.relations()),
        "prefix": settings.schema_prefix(),
        "lock_seconds": settings.number("lock_wait_seconds"),
        "incomplete": [],
        "failing": [],
        "left_alone": [],
        "with_snapshots": True,
        "full_refresh": False,
        "environment": None,
        "only_describes": False,
    } | given


def run(project: Project, folder: Path, request: Any, connection: dict[str, str]) -> Outcome:
    """Two dbt runs that share a target folder race, so each has its own and they share the parse."""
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
