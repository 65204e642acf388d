"""Which models need a column or a table that its source no longer has. They would be wrong, so they wait.

Staging passes every column on, so it does not count. What is found is kept until the project or those columns change.
"""

from collections.abc import Mapping
from pathlib import PurePath

import msgspec

from elt.lake import storage
from elt.lake.state import TableState
from elt.project import Project, models, settings
from elt.tables import names
from elt.transform import sources
from elt.transform.graph import Graph
from elt.transform.parsed import Parsed

KEPT = "reports/gone-columns.json"


class Found(msgspec.Struct):
    version: str = ""
    failures: dict[str, str] = {}  # the message for each model
    moot_tests: list[str] = []  # of staging, on such a column


def find(project: Project, dbt: Parsed, states: Mapping[str, TableState]) -> Found:
    if not any(known.gone or known.is_gone for known in states.values()):
        return Found()
    declared = [
        each for each in sources.raw_tables(project) if each.table in states and not each.is_frozen
    ]
    columns = [
        (source.table, column, source.selector)
        for source in declared
        if (gone := states[source.table].gone.keys())
        for column in sorted(gone - source.optional - models.optional_columns(source.table))
    ]
    tables = sorted(each.table for each in declared if states[each.table].is_gone)
    version = names.digest(repr([dbt.files.version, str(dbt.target), columns, tables]), 32)
    found = msgspec.convert(storage.read_json(KEPT) or {}, Found)
    if found.version != version:
        found = Found(version)
        _find_readers_of_tables(dbt.graph, tables, found)
        if columns:
            _find_readers_of_columns(dbt, columns, found)
        storage.write_json(KEPT, msgspec.to_builtins(found))
    return found


def _is_staging(graph: Graph, key: str) -> bool:
    return graph[key].kind == "source" or PurePath(graph[key].file).parts[1:2] == ("staging",)


def _find_readers_of_tables(graph: Graph, tables: list[str], found: Found) -> None:
    for source in graph.nodes.values():
        is_raw = source.kind == "source" and source.live.schema == settings.raw_schema()
        if not (is_raw and (table := source.live.name.lower()) in tables):
            continue
        needing = {
            key
            for key in graph.models(graph.with_descendants([source.id]))
            if not _is_staging(graph, key)
        }
        for key in (each for each in needing if needing.isdisjoint(graph.read_by(each))):
            found.failures[key] = (
                f"{graph[key].name} reads raw.{table}, whose table the source no longer has. Take that table out of the "
                "model. To go on with its last rows, put `meta: {frozen: true}` under the `config` of its dbt source"
            )


def _find_readers_of_columns(dbt: Parsed, gone: list[tuple[str, str, str]], found: Found) -> None:
    from elt.transform import columns  # it imports sqlglot

    lineage, graph = columns.compiled(dbt, " ".join({selector for *_, selector in gone})), dbt.graph
    for table, column, _ in gone:
        stored = f"{settings.raw_schema()}.{table}", dbt.target.dialect.column(column).lower()
        readers = [each for each in lineage.readers([stored]) if each.id in graph.nodes]
        needing = {
            each.id: each
            for each in readers
            if each.kind != "test" and not _is_staging(graph, each.id)
        }
        for key, reader in needing.items():
            if needing.keys().isdisjoint(graph.read_by(key)):  # the others wait for these
                reads = (
                    "reads"
                    if reader.is_followed
                    else "may read, since its SQL could not be followed,"
                )
                found.failures.setdefault(
                    key,
                    f"{reader.name} {reads} the column {column} of raw.{table}, which the source no longer has. "
                    "Take that column out of the model, or if the model selects *, out of the staging model. If null will do, "
                    f"give the column `config: {{meta: {{optional: true}}}}` in its dbt source. To see how it is read: elt lineage {table}.{column}",
                )
        found.moot_tests += [
            each.id
            for each in readers
            if each.kind == "test"
            and each.columns
            and all(_is_staging(graph, p) for p in graph.parents[each.id])
        ]
