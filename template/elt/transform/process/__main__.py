"""The process in which dbt runs. It parses the project, completes the selection, builds, and publishes.

It reads `request.json` in the folder that it is given, and leaves `outcome.json` there.
It imports nothing of `elt`, which dbt's own environment may lack.
"""

import gc
import json
import os
import sys
import threading
from pathlib import Path
from typing import Any


def main(folder: Path) -> int:
    gc.set_threshold(100_000)  # at the default, collecting is a good part of dbt's start
    threading.Thread(target=_end_with_parent, daemon=True).start()
    outcome: dict[str, Any] = {}
    status = _build(json.loads((folder / "request.json").read_bytes()), outcome)
    (folder / "outcome.json").write_text(json.dumps(outcome), encoding="utf-8")
    return status


def _end_with_parent() -> None:
    """Its lock on the warehouse ends with it, and then nothing may be published."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _build(request: dict[str, Any], outcome: dict[str, Any]) -> int:
    import build_task
    from dbt.cli.main import dbtRunner

    build_task.install(request, outcome)
    select = ["--select", request["select"]] if request["select"] else []
    built = dbtRunner().invoke(["build", *select, *["--full-refresh"] * request["full_refresh"]])
    if built.exception:
        print(built.exception)
    return 0 if built.success and "error" not in outcome else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
