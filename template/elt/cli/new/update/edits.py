"""The project's files as an update will leave them. Nothing is written until all is decided."""

import re
import shutil
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from elt.cli.new import dag_file
from elt.cli.new.update import dag_text
from elt.project import Project, paths
from elt.transform import sources


class Edits:
    def __init__(self, project: Project, name: str, dag: str) -> None:
        self.project, self.name, self.dag = project, name, Path(dag)
        self.folder = project.dbt / "models/staging" / name
        self.steps: list[str] = []  # what it does
        self.notes: list[str] = []
        self.left: list[str] = []  # what only a person can do
        self.histories: set[str] = set()  # the raw tables that have one, or get one now
        self.keeps_all_histories = self.has_one_table = False
        self.options: dict[str, Any] = {}  # of its sync
        self._texts: dict[Path, str | None] = {}  # None for one that goes
        self._declared = list(sources.raw_tables(project))

    def __getitem__(self, file: Path) -> str:
        if file in self._texts:
            return self._texts[file] or ""
        return file.read_text("utf-8") if file.exists() else ""

    def __setitem__(self, file: Path, text: str) -> None:
        if text != self[file]:
            self._texts[file] = text

    def remove(self, file: Path) -> None:
        if self[file]:
            self._texts[file] = None

    def in_dag(self, by_hand: str, edit: Callable[..., str], *given: Any) -> None:
        """`edit` is one of `dag_text.py`. `by_hand` says the same to a person."""
        try:
            self[self.dag] = edit(self[self.dag], *given)
        except dag_text.NotPlain:
            self.left.append(f"in {self.shown(self.dag)}, {by_hand}. The DAG computes that value.")

    def shown(self, file: Path) -> Path:
        return file.relative_to(self.project.root)

    def raw_tables(self) -> dict[str, sources.RawSource]:
        """Of this DAG, as they were before the update."""
        return {
            each.table: each
            for each in self._declared
            if each.selector.startswith(f"source:{self.name}.")
        }

    def model(self, name: str, suffix: str = ".sql") -> Path:
        """Wherever it has been moved."""
        return next(self.models(f"{name}{suffix}"), self.folder / f"{name}{suffix}")

    def models(self, pattern: str) -> Iterator[Path]:
        top = self.project.dbt / "models"
        found = {
            *top.rglob(pattern),
            *(file for file in self._texts if file.match(pattern) and file.is_relative_to(top)),
        }
        return (file for file in sorted(found) if self[file])

    def readers_of(self, models: set[str]) -> list[Path]:
        """The files that lead back to these through `ref`, however far. dbt is not started for that."""
        places = ("models", "snapshots", "tests")
        others = [
            f
            for each in places
            for f in (self.project.dbt / each).rglob("*")
            if f.suffix in (".sql", ".py")
        ]
        refs = {file: {*re.findall(r"""ref\(\s*['"](\w+)['"]""", self[file])} for file in others}
        found: dict[Path, None] = {}
        while new := [
            f
            for f in refs
            if f not in found and refs[f] & {*models, *(each.stem for each in found)}
        ]:
            found |= dict.fromkeys(new)
        return sorted(found)

    def write(self) -> None:
        """A file that goes is moved aside, since it may have edits."""
        aside = paths.home() / "removed" / f"{datetime.now(UTC):%Y%m%d-%H%M%S}"
        for file, text in self._texts.items():
            if text is None:
                aside.mkdir(parents=True, exist_ok=True)
                shutil.move(file, aside / file.name)
                print(f"Moved {self.shown(file)} to {aside}")
            else:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(dag_file.formatted(text) if file == self.dag else text, "utf-8")
                print(f"Wrote {self.shown(file)}")
