"""How all that dbt has made for us forgets erased rows and newly private values."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from elt import notices, warehouse
from elt.errors import EltError
from elt.lake import storage
from elt.project import settings
from elt.readers.erasure import Rule
from elt.transform import environments, keepers, kept_rows, reports
from elt.transform.lineage import Node

OWN_COPIES = ("_elt_history_", "_elt_retyped_", "_elt_staged_")


def forget(nodes: Sequence[Node], rules: Sequence[tuple[str, Rule]]) -> None:
    """In snapshots, and in other models that keep their rows. All else can be built anew."""
    with _also_in_the_lake(nodes):
        for keeper in keepers.among(nodes):
            keeper.erase(keeper.own_rules(rules))


@contextmanager
def _also_in_the_lake(nodes: Sequence[Node]) -> Iterator[None]:
    kept_rows.forget_others(nodes)
    kept_rows.bring_back(target := warehouse.connect())
    yield
    kept_rows.save(target, nodes, is_due=True)


def hide_private(
    nodes: Sequence[Node],
    columns: Mapping[str, Collection[str]],
    hashed: Mapping[str, Collection[str]],
) -> None:
    """Both are by raw table. What can be hidden is, also if a model then needs a person's decision."""
    with _also_in_the_lake(nodes):
        concerned = [
            (each, table)
            for each in keepers.among(nodes)
            for table in columns.keys() & {*each.node.tables}
        ]
        for keeper, table in concerned:
            for name in columns[table]:
                keeper.hide(table, name, is_hashed=name in hashed[table])
    for keeper, table in concerned:
        if isinstance(keeper, keepers.History):
            keeper.check_can_hide(table, columns[table])


@dataclass
class Copies:
    """Of rows that a model has had. Each is one that this project has made."""

    relations: list[str]  # drafts, and failing rows
    environments: list[str]
    reports: list[str]  # the SQL and the messages of earlier builds
    unknown: list[str]  # tables beside our stored failures. They stay.

    @classmethod
    def find(cls, nodes: Sequence[Node]) -> "Copies":
        kinds = warehouse.connect().relation_kinds()
        stored = reports.stored_failures() | {n.failures_in for n in nodes if n.stores_failures}
        own = {f"{settings.schema_prefix()}elt_drafts", *(node.draft_schema for node in nodes)}
        copies = tuple(f"{settings.raw_schema()}.{start}" for start in OWN_COPIES)
        tables = {name for name, (kind, _) in kinds.items() if kind == "table"}
        return cls(
            sorted(
                stored & tables
                | {n for n in kinds if n.partition(".")[0] in own or n.startswith(copies)}
            ),
            sorted(
                environments.among(
                    {(name.partition(".")[0], name.partition(".")[2]) for name in kinds}
                )
            ),
            storage.own_files_under(reports.BUILDS),
            sorted(tables & {node.failures_in for node in nodes} - stored),
        )

    def remove(self) -> None:
        target = warehouse.connect()
        with target.locked_for_dbt():  # so that no build is using them
            # One that someone's view reads loses only its rows.
            kinds, others = target.relation_kinds(), target.views_over(self.relations)
            read = [
                name for name in self.relations if others and others & target.views_over([name])
            ]
            target.administer(
                *(f"delete from {kinds[n][1]} where true" for n in read if kinds[n][0] == "table")
            )
            target.drop_relations([name for name in self.relations if name not in read])
        for name in self.environments:
            try:
                environments.drop(name)
            except EltError:
                notices.warn(
                    f"The environment {name} may have those values. Its owner must run: elt build --env {name} --drop"
                )
        storage.remove(*self.reports)
        reports.forget_messages()
