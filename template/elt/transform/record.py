"""What is loaded and what is published, and receipts by which a build that would change nothing is spared.

A receipt is in the lake. It lists what a selection reads, with a digest of that, of the project's files
and of its settings, as they were when it was last built.
"""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from elt.lake import storage
from elt.project import Project, settings
from elt.tables import names
from elt.warehouse.contract import Warehouse
from elt.warehouse.ledger import Ledger

MODELS = "_elt_models"
RECEIPTS = "reports/receipts"
NOT_READ = ("target", "logs", ".user.yml")


@dataclass(frozen=True)
class Record:
    loads: dict[str, str]  # by raw table, a digest of its rows in the ledger
    published: dict[str, tuple[str, str]]  # by relation: see `process/changes.py`

    @classmethod
    def read(cls, target: Warehouse) -> "Record":
        loads: dict[str, list[str]] = {}
        with target.read() as session:
            for entry in Ledger(session).select():
                loads.setdefault(entry.table, []).append(f"{entry.partition} {entry.loaded_at}")
            query = (
                "select relation, max(logic), max(inputs), count(*) - count(logic) "
                f"from {session.dialect.raw(MODELS)} group by relation"
            )
            rows = session.execute(query) if session.describe(MODELS) else []
        return cls(
            {table: names.digest(repr(sorted(each)), 24) for table, each in loads.items()},
            # Plain dbt has built it since, so often.
            {name: ("", f"!{n}") if n else (logic, inputs) for name, logic, inputs, n in rows},
        )


@dataclass
class Receipt:
    project: Project
    request: dict[str, Any]  # as dbt's process gets it
    target: str

    def holds(self) -> list[str] | None:
        """The selected relations, if building them would change nothing."""
        saved = storage.read_json(self._path)
        is_valid = (
            self._files and saved and saved["digest"] == self._digest(saved["reads"], self.request)
        )
        return saved["selected"] if is_valid else None

    def save(self, selected: list[str], reads: dict[str, list[str]], **since: Any) -> None:
        digest = self._digest(reads, self.request | since)
        storage.write_json(self._path, {"selected": selected, "reads": reads, "digest": digest})

    @property
    def _path(self) -> str:
        whose = [self.target, *map(self.request.get, ("select", "prefix", "with_snapshots"))]
        return f"{RECEIPTS}/{names.digest(repr(whose), 16)}.json"

    @cached_property
    def _files(self) -> str:
        """Read before dbt reads them, so that an edit meanwhile counts as new."""
        top, texts = self.project.dbt, {}
        for folder, folders, files in os.walk(top, followlinks=True):
            if folder == str(top):
                folders[:], files = (sorted({*each} - {*NOT_READ}) for each in (folders, files))
            for file in (Path(folder, name) for name in files):
                texts[str(file.relative_to(top))] = (
                    file.read_text("latin-1") if file.exists() else ""
                )
        named = {*re.findall(r"""env_var\(\s*\\?['"]([^'"\\]+)""", " ".join(texts.values()))}
        named = (named | {name for name in os.environ if name.startswith("DBT_")}) - {"DBT_TARGET"}
        named = {name for name in named if not name.startswith("DBT_ENV_SECRET")}
        values = {name: os.environ.get(name) for name in sorted(named)}
        return names.digest(
            repr([sorted(texts.items()), values, settings.setting("dbt_python")]), 32
        )

    def _digest(self, reads: dict[str, list[str]], request: dict[str, Any]) -> str:
        existing = {".".join(each) for each in request["relations"]}
        raw = f"{request['prefix']}raw"
        tables = [
            (request["loads"].get(t), f"{raw}.{t}" in existing, t in request["incomplete"])
            for t in reads["tables"]
        ]
        models = [(request["published"].get(r), r in existing) for r in reads["relations"]]
        return names.digest(repr([self._files, tables, models, request["failing"]]), 32)
