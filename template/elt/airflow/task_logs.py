"""Keeps task logs in the lake, under `logs/`, where a task's own disk does not outlive it.

`[logging] logging_config_class` names this module, and Airflow reads the three names at its end.
Its own handlers need the provider of each store, and a second place to be configured.
"""

import os
from pathlib import Path
from typing import Any

from elt.airflow import internals
from elt.project import paths, settings

FOLDER = "logs"


class LakeLogs:
    processors = ()

    def upload(self, path: os.PathLike[str] | str, ti: Any = None) -> None:
        from elt.lake import storage

        base = Path(settings.setting("base_log_folder", "logging"))
        local = base / path
        stored = f"{FOLDER}/{local.relative_to(base).as_posix()}"
        with paths.scratch() as scratch:
            # A sensor or a deferred task goes on with the same try, in another pod.
            earlier, new = storage.read_many([stored]).get(stored, b""), local.read_bytes()
            (scratch / "whole").write_bytes(new if new.startswith(earlier) else earlier + new)
            storage.put(stored, scratch / "whole")

    def read(self, relative_path: str, ti: Any) -> tuple[list[str], list[str]]:
        from elt.lake import storage

        stored = f"{FOLDER}/{relative_path}"
        # A trigger's log stands beside the task's, with a longer name.
        beside = storage.files_under(stored.rpartition("/")[0])
        found = storage.read_many([path for path in beside if path.startswith(stored)])
        texts = [text.decode(errors="replace") for text in found.values()]
        return [f"{storage.location()}/{path}" for path in found], texts


LOGGING_CONFIG = internals.default_logging_config()
REMOTE_TASK_LOG = LakeLogs()
DEFAULT_REMOTE_CONN_ID = "lake"
