"""Lineage by column, from the SQL that dbt compiles. What cannot be followed counts as reading every column."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from graphlib import TopologicalSorter
from typing import Any

from elt.errors import EltError
from elt.transform.columns.query import Column, NotFollowed, Reads, reads
from elt.transform.parsed import Parsed
from elt.warehouse.contract import Warehouse


@dataclass
class Reader:
    """A model, a test or an exposure that depends on a column."""

    id: str
    name: str
    columns: list[str] = field(default_factory=list)  # whose values are made from that column
    by_rows: bool = False  # that column decides which rows it has
    is_followed: bool = True  # if not, it only may depend on that column

    @property
    def kind(self) -> str:
        return self.id.partition(".")[0]


def compiled(dbt: Parsed, select: str) -> "Lineage":
    """Of the nodes that dbt's `--select` gives."""
    with dbt.target.locked_for_dbt():
        manifest = dbt.compile(select)
    return Lineage(manifest, dbt.target)


class Lineage:
    def __init__(self, manifest: Mapping[str, Any], target: Warehouse) -> None:
        self.target, self.dialect = target, manifest["metadata"]["adapter_type"]
        self.nodes = {
            key: node
            for section in ("nodes", "sources", "exposures")
            for key, node in manifest[section].items()
            if not key.startswith(("operation.", "analysis."))
        }
        self.relations = {
            key: f"{node['schema']}.{node.get('identifier') or node.get('alias') or node['name']}".lower()
            for key, node in self.nodes.items()
            if node.get("relation_name") and not key.startswith("test.")
        }
        self.keys = {relation: key for key, relation in self.relations.items()}
        self.reads, self.columns = cache(self._reads), cache(self._columns)

    def parents(self, key: str) -> list[str]:
        """An ephemeral model's SQL is part of its readers', so its parents are theirs."""
        given = (self.nodes[key].get("depends_on") or {}).get("nodes") or ()
        found = ([p] if p in self.relations else self.parents(p) for p in given if p in self.nodes)
        return list(dict.fromkeys(parent for some in found for parent in some))

    def readers(self, columns: Collection[Column]) -> list[Reader]:
        """Each comes after those that it reads."""
        reached, found = set(columns), dict[str, Reader]()
        graph = {key: self.parents(key) for key in self.nodes}
        starts = {self.keys[relation] for relation, _ in columns if relation in self.keys}
        for key in TopologicalSorter(graph).static_order():
            above = [found[parent] for parent in graph[key] if parent in found]
            is_ephemeral = key.startswith("model.") and key not in self.relations
            if (above or starts.intersection(graph[key])) and not is_ephemeral:
                reader = self._reader(key, reached, above)
                if reader.columns or reader.by_rows or not reader.is_followed:
                    found[key] = reader
                    reached |= {(self.relations.get(key, key), name) for name in reader.columns}
        return list(found.values())

    def downstream(self, columns: Collection[Column]) -> list[str]:
        """A line for each model's column that is made from these, and for what may be."""
        found = []
        for each in self.readers(columns):
            if each.kind == "exposure":
                found.append(f"the exposure {each.name}")
            elif each.kind != "test":
                found += [f"{each.name}.{column}" for column in each.columns]
                found += (
                    []
                    if each.is_followed
                    else [f"any column of {each.name}, which could not be followed"]
                )
        return found

    def origins(self, column: Column) -> list[tuple[str, str | None]]:
        """Each node and column from which its value is made. With no column, any of that node's may be."""
        found: dict[tuple[str, str | None], None] = {}
        waiting: list[tuple[str, str | None]] = [(self.keys[column[0]], column[1])]
        while waiting:
            key, name = waiting.pop(0)
            new: list[tuple[str, str | None]] = [(parent, None) for parent in self.parents(key)]
            if name and (read := self.reads(key)):
                made_from = {each for own, some in read.values if own == name for each in some}
                new = [(self.keys[r], c) for r, c in sorted(made_from) if self.keys[r] != key]
            waiting += [each for each in new if each not in found]
            found |= dict.fromkeys(new)
        return list(found)

    def _reader(self, key: str, reached: set[Column], above: list[Reader]) -> Reader:
        reader = Reader(key, self.nodes[key]["name"])
        if not (read := self.reads(key)):
            reader.is_followed = False
        elif reader.kind == "test":
            reader.columns = sorted({name for _, name in read.everything & reached})
        else:
            reader.columns = [name for name, made_from in read.values if made_from & reached]
            reader.by_rows = bool(read.rows & reached) or any(each.by_rows for each in above)
        reader.is_followed &= all(each.is_followed for each in above)
        return reader

    def _reads(self, key: str) -> Reads | None:
        node = self.nodes[key]
        if not node.get("compiled_code") or node.get("language") == "python":
            return None
        tables = {self.relations[parent]: self.columns(parent) for parent in self.parents(key)}
        if (own := self.relations.get(key)) and node["relation_name"] in node["compiled_code"]:
            tables[own] = self._in_warehouse(key)  # an incremental model reads itself
        try:
            return reads(node["compiled_code"], self.dialect, tables)
        except NotFollowed:
            return None

    def _columns(self, key: str) -> list[str]:
        """None are known of a table that is neither compiled nor in the warehouse."""
        read = self.reads(key) if key.startswith("model.") else None
        return [name for name, _ in read.values] if read else self._in_warehouse(key)

    def _in_warehouse(self, key: str) -> list[str]:
        nothing = f"select * from {self.nodes[key]['relation_name']} as _elt_rows where false"
        with suppress(EltError), self.target.query(nothing) as (names, _):
            return [name.lower() for name in names]
        return [name.lower() for name in self.nodes[key].get("columns") or ()]
