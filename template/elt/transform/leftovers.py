"""What we have published, and no model makes any more."""

import re

from elt.project import Project, settings
from elt.transform import kept_rows, reports
from elt.transform.lineage import Node
from elt.warehouse.contract import Warehouse
from elt.warehouse.published import TABLE as MODELS

FOLDERS_NOT_READ = ("target", "logs")


def for_certain(target: Warehouse, nodes: list[Node]) -> list[str]:
    """By dbt's own reading of the project, for a command that drops them or says that it cannot."""
    made = {node.relation for node in nodes}
    return sorted({name for _, name in _published(target, target.relations())} - made)


def among(project: Project, target: Warehouse, relations: set[tuple[str, str]]) -> list[str]:
    """With no dbt. A model counts as there while it has a file, or a snapshot's block, and had this name at the last build."""
    published = _published(target, relations)
    tops = [
        project.dbt,
        *(link for link in project.dbt.glob("*/*") if link.is_symlink()),
    ]  # local packages
    files = [
        file
        for top in tops
        for file in top.rglob("*.*")
        if file.relative_to(project.dbt).parts[0] not in FOLDERS_NOT_READ
    ]
    stems, known = (
        {file.stem for file in files if file.suffix in (".sql", ".py", ".csv")},
        reports.known_models(),
    )

    def is_made(node: str, relation: str) -> bool:
        kind, _, name, *version = node.split(".")
        if known is not None and known.get(node) != relation.removeprefix(settings.schema_prefix()):
            return False
        if kind == "snapshot":
            texts = (f.read_text("latin-1") for f in files if f.suffix in (".sql", ".yml", ".yaml"))
            return any(re.search(rf"(snapshot|name:)\s+['\"]?{name}\b", text) for text in texts)
        return bool(version) or name in stems

    return [relation for node, relation in published if not is_made(node, relation)]


def _published(target: Warehouse, relations: set[tuple[str, str]]) -> list[tuple[str, str]]:
    if (settings.raw_schema(), MODELS) not in relations:
        return []
    with target.read() as session:
        query = f"select distinct node, relation from {session.dialect.raw(MODELS)} where logic is not null"
        return [row for row in session.execute(query) if tuple(row[1].split(".", 1)) in relations]


def drop(target: Warehouse, relations: list[str]) -> None:
    """One that someone else's view reads is refused by the warehouse."""
    with target.locked_for_dbt():
        target.drop_relations(relations, cascade=False)
    from elt.transform import snapshots  # it imports Arrow

    snapshots.remove(relations)
    kept_rows.remove(relations)
    listed = ", ".join(map(target.dialect.literal, relations))
    target.administer(f"delete from {target.dialect.raw(MODELS)} where relation in ({listed})")
