"""Builds models under their own names in the schema `elt_drafts`, where tests and later models read them."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from dbt_common.exceptions import DbtRuntimeError
from publisher import FAILED_ROWS, NotPublished, Publisher, forget_compilation

MADE_ANEW = ("view", "table", "seed", "materialized_view", "dynamic_table")
NAMES_ITSELF = re.compile(r"\{[{%][^}]*\bthis\b")


@dataclass
class Draft:
    node: Any
    live: Any  # dbt's relations
    hidden: Any
    is_copy: bool = False  # it began with the published rows


class Drafts(Publisher):
    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.drafts: dict[str, Draft] = {}
        self._possible, taken = {}, Counter[str]()
        for node in sorted(self.models, key=lambda node: node.unique_id):
            taken[node.alias.lower()] += 1  # two schemas may each have a model of this name
            number = taken[node.alias.lower()]
            schema = self.draft_schema + (f"_{number}" if number > 1 else "")
            live = self.adapter.Relation.create_from(self.task.config, node)
            hidden = live.replace_path(schema=schema)
            self._possible[node.unique_id] = Draft(node, live, hidden)

    def prepare(self) -> None:
        places = [self.relation(self.draft_schema, ""), self.record]
        places += [each for d in self._possible.values() for each in (d.live, d.hidden)]
        try:
            self.create_schemas(places)
        except DbtRuntimeError as error:
            raise DbtRuntimeError(
                f"{error}\nA build needs the schema {self.draft_schema}. Create it, with the same "
                "grants as `staging`, or let this role create schemas."
            ) from None
        self.remove_drafts()  # of a build that was killed

    def discard(self) -> None:
        self.put_back()
        self.remove_drafts()

    def goes_on_from_its_rows(self, node: Any) -> bool:
        config = node.config
        if (node.schema.lower(), node.alias.lower()) not in self.existing:
            return False
        is_refreshed = (
            self.request["full_refresh"] if config.full_refresh is None else config.full_refresh
        )
        if config.materialized == "incremental" and is_refreshed:
            return False
        code = " ".join([node.raw_code, *(hook.sql for hook in config.pre_hook)])
        reads_itself = config.materialized == "table" and NAMES_ITSELF.search(code)
        if config.materialized in MADE_ANEW and not reads_itself:
            return False
        found = self.adapter.get_relation(node.database, node.schema, node.alias)
        return bool(found and found.is_table)

    def hide(self, node: Any) -> Draft:
        draft = self.drafts[node.unique_id] = self._possible[node.unique_id]
        move(self.manifest, node, draft.hidden, published_in=draft.live.schema)
        return draft

    def put_back(self) -> None:
        for draft in self.drafts.values():
            move(self.manifest, draft.node, draft.live, published_in=None)

    def remember(self) -> None:
        """Also the logic of incremental models, which `logic.sql` has left with their drafts."""
        self.put_back()
        for key, draft in self.drafts.items():
            if logic := self.manifest.flat_graph["nodes"][key].get("logic"):
                self.macros(draft.node)["_remember_logic"](logic)
        super().remember()

    def leftovers(self) -> list[Any]:
        schemas = {draft.hidden.without_identifier() for draft in self._possible.values()}
        found = (r for each in schemas for r in self.adapter.list_relations_without_caching(each))
        own = {draft.hidden.identifier.lower() for draft in self._possible.values()}
        return [
            relation
            for relation in found
            if relation.identifier.lower() in own
            or not relation.identifier.lower().startswith(FAILED_ROWS)
        ]

    def remove_drafts(self) -> None:
        for relation in self.leftovers():
            self.adapter.drop_relation(relation)

    def with_live_names(self, sql: str) -> str:
        for draft in self.drafts.values():
            if draft.hidden.identifier in sql:
                named = rf"{re.escape(str(draft.hidden))}(?!\w)"
                sql = re.sub(named, str(draft.live).replace("\\", r"\\"), sql)
        return sql


def move(manifest: Any, node: Any, relation: Any, **noted: Any) -> None:
    """From now on `this` and `ref` give this relation."""
    place = {"schema": relation.schema, "relation_name": str(relation)}
    node.schema, node.relation_name = place.values()
    manifest.flat_graph["nodes"][node.unique_id].update(place, **noted)
    if node.resource_type != "seed":
        forget_compilation(node)


def cannot_keep(what: str, why: str) -> NotPublished:
    return NotPublished(
        f"The build has passed, but publishing it would lose {what} ({why}). Nothing changed. "
        "Remove that, or change the model so that it fits. Then build again."
    )
