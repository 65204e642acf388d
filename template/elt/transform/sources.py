"""The raw tables that the dbt project declares. It reads the YAML itself, as dbt takes seconds to start."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from elt.errors import Refused
from elt.project import Project


@dataclass(frozen=True)
class RawSource:
    table: str
    selector: str  # for all that reads it
    file: str
    freshness: dict[str, Any]
    columns: dict[str, str]  # those with a `data_type`
    is_frozen: bool  # nothing is meant to load it any more
    optional: set[str]  # the columns that its source may lack


def declared_sources(project: Project) -> Iterator[tuple[Path, dict[str, Any]]]:
    for path in sorted((project.dbt / "models").rglob("*.y*ml")):
        try:
            declared = (yaml.safe_load(path.read_bytes()) or {}).get("sources") or []
        except yaml.YAMLError as error:
            file = path.relative_to(project.root)
            raise Refused(f"{file} is not valid YAML. Correct it.\n{error}") from None
        yield from ((path, source) for source in declared)


def raw_tables(project: Project) -> Iterator[RawSource]:
    for path, source in declared_sources(project):
        schema = str(source.get("schema", source["name"]))
        for table in (source.get("tables") or ()) if schema.rpartition("}")[2] == "raw" else ():
            columns = table.get("columns") or ()
            is_frozen = bool(_meta(table).get("frozen"))
            yield RawSource(
                str(table.get("identifier", table["name"])).lower(),
                f"source:{source['name']}.{table['name']}+",
                str(path.relative_to(project.root)),
                {} if is_frozen else _freshness(source, table),
                {str(c["name"]): c["data_type"] for c in columns if c.get("data_type")},
                is_frozen,
                {str(each["name"]).lower() for each in columns if _meta(each).get("optional")},
            )


def _meta(entry: dict[str, Any]) -> dict[str, Any]:
    return (entry | (entry.get("config") or {})).get("meta") or {}


def _freshness(*levels: dict[str, Any]) -> dict[str, Any]:
    """A table's rule is laid over its source's, and null switches it off."""
    merged: dict[str, Any] = {}
    for level in levels:
        given = (level | (level.get("config") or {})).get("freshness", {})
        merged = {} if given is None else merged | given
    return merged
