"""The dbt project's files and those of its packages, read once, so that an edit during a build counts as new."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from elt.errors import Refused
from elt.project import Project

FOLDERS = {
    "model-paths": "models",
    "macro-paths": "macros",
    "seed-paths": "seeds",
    "snapshot-paths": "snapshots",
    "test-paths": "tests",
    "analysis-paths": "analyses",
    "function-paths": "functions",
    "docs-paths": "models",
}
SETTINGS = "dbt_project.yml"
ENVIRONMENT = re.compile(rb"""env_var\(\s*\\?['"]([^'"\\]+)""")


@dataclass(frozen=True)
class Package:
    folder: str  # from the project's
    settings: dict[str, Any]

    def path(self, name: str) -> str:
        return os.path.normpath(f"{self.folder}/{name}")

    def folders(self, kind: str) -> list[str]:
        return [self.path(name) for name in self.settings.get(kind) or [FOLDERS[kind]]]


class ProjectFiles:
    def __init__(self, project: Project) -> None:
        self.top, self.contents = (
            project.dbt,
            dict[str, bytes](),
        )  # by path from the project's folder
        self.root = self._read_package(".")
        self.settings = self.root.settings
        installed = self.top / self.settings.get("packages-install-path", "dbt_packages")
        others = (
            os.path.relpath(file.parent, self.top)
            for file in sorted(installed.glob(f"*/{SETTINGS}"))
        )
        self.packages = {
            each.settings["name"]: each for each in (*map(self._read_package, others), self.root)
        }

    @cached_property
    def version(self) -> str:
        """Of the files, and of the environment variables that they or dbt read."""
        named = {
            name.decode() for text in self.contents.values() for name in ENVIRONMENT.findall(text)
        }
        named |= {name for name in os.environ if name.startswith("DBT_")}
        values = {
            name: os.environ.get(name)
            for name in sorted(named)
            if not name.startswith("DBT_ENV_SECRET")
        }
        files = sorted(
            (path, hashlib.sha256(text).digest()) for path, text in self.contents.items()
        )
        return hashlib.sha256(repr([files, values]).encode()).hexdigest()

    def digest_of(self, package: str, file: str) -> str:
        return hashlib.sha256(self.contents.get(self.packages[package].path(file), b"")).hexdigest()

    def variables(self, package: str) -> dict[str, Any]:
        """As a model of that package sees them."""
        own = self.packages[package].settings.get("vars") or {} if package in self.packages else {}
        layers = [own, own.get(package), self._root_variables, self._root_variables.get(package)]
        return {name: v for each in layers if isinstance(each, dict) for name, v in each.items()}

    def macro_files(self, package: Package) -> Iterator[tuple[str, str]]:
        folders = tuple(f"{folder}/" for folder in package.folders("macro-paths"))
        for path, text in self.contents.items():
            if path.startswith(folders) and path.endswith(".sql"):
                yield path, text.decode(errors="replace")

    @cached_property
    def _root_variables(self) -> Mapping[str, Any]:
        apart = self._yaml("vars.yml") if "vars.yml" in self.contents else {}
        return self.settings.get("vars") or apart.get("vars") or {}

    def _read_package(self, folder: str) -> Package:
        for file in (self.top / folder).iterdir():
            if (
                file.is_file()
                and file.name != ".user.yml"
                and file.name.endswith((".yml", ".yaml", ".dbtignore"))
            ):
                self._read(file)
        package = Package(folder, self._yaml(os.path.normpath(f"{folder}/{SETTINGS}")))
        if "name" not in package.settings:
            raise Refused(f"{package.path(SETTINGS)} in {self.top} has no `name`. Give it one.")
        for name in {name for kind in FOLDERS for name in package.folders(kind)}:
            if "{" in name:
                raise Refused(
                    f"{package.path(SETTINGS)} names the folder {name} with Jinja. Write it plainly."
                )
            for parent, _, files in os.walk(self.top / name, followlinks=True):
                for file in filter(Path.exists, (Path(parent, each) for each in files)):
                    self._read(file)
        return package

    def _read(self, file: Path) -> None:
        self.contents[os.path.relpath(file, self.top)] = file.read_bytes()

    def _yaml(self, path: str) -> dict[str, Any]:
        try:
            return dict(yaml.safe_load(self.contents.get(path, b"")) or {})
        except yaml.YAMLError as error:
            raise Refused(f"dbt/{path} is not valid YAML. Correct it.\n{error}") from None
