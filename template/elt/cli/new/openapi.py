"""What an OpenAPI file, of version 2 or 3, says of an API's lists."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from elt import sources
from elt.errors import Refused
from elt.wording import some_of


@dataclass
class Listed:
    path: str
    description: str = ""
    fields: dict[str, str] = field(default_factory=dict)  # each with its description
    params: dict[str, str] = field(default_factory=dict)  # that make it list everything
    takes: list[str] | None = None  # the names of its parameters


class OpenApi:
    def __init__(self, source: str, folder: Path) -> None:
        file = sources.download(source if "://" in source else str(Path(source).resolve()), folder)
        try:
            load = json.loads if file.suffix == ".json" else yaml.safe_load
            self.document = _without_nulls(load(file.read_bytes()))
            self.paths = {p: item for p, item in self.document["paths"].items() if "get" in item}
        except (ValueError, yaml.YAMLError, KeyError, TypeError, RecursionError):
            raise Refused(f"{source} is no OpenAPI file. Name one in JSON or YAML.") from None
        server = (self.document.get("servers") or [{}])[0].get("url", "")
        self.base = str(self.document.get("basePath") or urlsplit(server).path).strip("/")

    def find(self, name: str, parents: list[str]) -> Listed:
        """By its path or the end of that. One that is below a parent's name comes first."""

        def rank(path: str) -> tuple[Any, ...]:
            parts = path.strip("/").split("/")
            is_child = "{" in path and any(f"/{parent}/{{" in path for parent in parents)
            return (
                parts != name.strip("/").split("/"),
                not is_child,
                path.count("{"),
                parts[0] != name,
                len(parts),
            )

        endings = tuple(f"/{name.strip('/')}{end}" for end in ("", "/", "/search", ".json"))
        found = sorted(
            (p for p in self.paths if p.endswith(endings) and self._item(p) is not None), key=rank
        )
        if not found:
            lists = sorted({p.strip("/").rpartition("/")[2] for p in self.paths if self._item(p)})
            raise Refused(
                f"The OpenAPI file has no list named {name}. It has: {some_of(lists, 600)}."
            )
        operation, item = self.paths[found[0]]["get"], self._item(found[0]) or {}
        params = [
            self._resolved(p)
            for p in (*self.paths[found[0]].get("parameters", ()), *operation.get("parameters", ()))
        ]
        choices = {
            p["name"]: self._resolved(p.get("schema", p)).get("enum", ())
            for p in params
            if p.get("in") == "query"
        }
        return Listed(
            found[0].strip("/"),
            item.get("description")
            or operation.get("summary")
            or operation.get("description")
            or "",
            {
                key: each.get("description") or self._resolved(each).get("description", "")
                for key, each in item.get("properties", {}).items()
            },
            {param: "all" for param, values in choices.items() if "all" in values},
            list(choices),
        )

    def _item(self, path: str) -> dict[str, Any] | None:
        """The schema of one record, if the answer has a list or is not described."""
        responses = self.paths[path]["get"].get("responses", {})
        answer = self._resolved(responses.get("200") or responses.get(200) or {})
        whole = self._resolved(
            next(iter(answer.get("content", {}).values()), answer).get("schema", {})
        )
        for each in (whole, *map(self._resolved, whole.get("properties", {}).values())):
            if each.get("type") == "array":
                return self._resolved(each.get("items", {}))
        return None if whole else {}

    def _resolved(self, node: dict[str, Any]) -> dict[str, Any]:
        for _ in range(10):
            if not str(place := node.get("$ref", "")).startswith("#/"):
                break
            node = self.document
            for part in place[2:].split("/"):
                node = node.get(part.replace("~1", "/"), {})
        for part in map(self._resolved, node.get("allOf", ())):
            node = (
                part
                | node
                | {"properties": part.get("properties", {}) | node.get("properties", {})}
            )
        return node


def _without_nulls(node: Any) -> Any:
    """YAML has one wherever a key is left empty."""
    if isinstance(node, dict):
        return {key: _without_nulls(each) for key, each in node.items() if each is not None}
    return [*map(_without_nulls, node)] if isinstance(node, list) else node
