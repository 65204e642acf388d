"""What dbt's process has done, from the files that it left."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from elt.project import settings


@dataclass(frozen=True)
class Outcome:
    status: int
    output: str  # its last lines
    results: list[dict[str, Any]]  # dbt's own
    is_published: bool = False
    error: str = ""  # why a build that passed was not published
    is_final: bool = True  # whether another try would end the same way
    models: dict[str, str] = field(default_factory=dict)  # with their relations
    failed_rows: dict[str, str] = field(default_factory=dict)  # by test, the table that has them
    left_out: dict[str, list[str]] = field(
        default_factory=dict
    )  # by the raw table that they wait for
    snapshots: dict[str, dict[str, Any]] = field(default_factory=dict)  # each as in `lineage`
    lineage: list[dict[str, Any]] = field(default_factory=list)
    stored_failures: list[str] = field(default_factory=list)  # the relations of such tests
    has_match: bool = False
    selected: list[str] = field(
        default_factory=list
    )  # the relations, also those that needed no build
    known: dict[str, str] = field(default_factory=dict)  # as `models`, of the whole project
    reads: dict[str, list[str]] | None = None  # the `tables` and `relations`, if it reads no more
    differences: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Path, status: int, output: str) -> "Outcome":
        report, ours = folder / "run_results.json", folder / "outcome.json"
        results = json.loads(report.read_bytes())["results"] if report.exists() else []
        return cls(
            status, output, results, **json.loads(ours.read_bytes()) if ours.exists() else {}
        )

    @property
    def names(self) -> list[str]:
        """Of the models, as `schema.name`, the same under every prefix."""
        return sorted(name.removeprefix(settings.schema_prefix()) for name in self.models.values())

    @property
    def marts(self) -> list[str]:
        return [name for name in self.names if not name.startswith("staging.")]

    def query(self, test: str) -> str:
        return f"select * from {self.failed_rows[test]}" if test in self.failed_rows else ""
