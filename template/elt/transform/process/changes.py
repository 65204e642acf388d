"""Which models differ from those that are published. `raw._elt_models` has two digests for each:

logic    its SQL, config, descriptions, macros, variables and tests
inputs   that, and the inputs of all that it read. Those of a raw table are its rows in the ledger.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import reading
from macros import Macros

VARIABLE = re.compile(
    r"""\bvar\b(?:\(\s*['"]([^'"]+)['"]\s*[,)])?"""
)  # with no name if that is computed
ENVIRONMENT = re.compile(r"""\benv_var\(\s*\\?['"]([^'"\\]+)""")
OUR_OWN = re.compile("ELT_BUILDS|ELT_SCHEMA_PREFIX|DBT_ENV_SECRET.*")
FLEETING = "!"  # before the inputs of a model that reads the clock, or a table that we do not load


class Changes:
    def __init__(self, task: Any, request: Any) -> None:
        self.manifest, self.request, self.variables = task.manifest, request, task.config.vars
        self.parents, self.children = self.manifest.parent_map, self.manifest.child_map
        self.existing = {".".join(each) for each in request["relations"]}
        self.logic, self.inputs = cache(self._logic), cache(self._inputs)
        self.macros, self._of_rows = Macros(self.manifest), cache(self._logic_of_rows)
        self.selected: set[str] = set()
        # A model that is built with no change of its inputs gets one, so that its readers follow.
        self._salts: dict[str, str] = {}
        self.fleeting: set[str] = set()  # as this build finds them

    def is_model(self, key: str) -> bool:
        node = self.manifest.nodes.get(key)
        return bool(node and node.is_refable and not node.is_ephemeral_model)

    def differs(self, key: str) -> bool:
        return self._published(key)[0] != self.logic(key)

    def has_new_logic(self, key: str) -> bool:
        """Whether the rows of an incremental model were made by other logic."""
        before, now = (
            each.partition("-")[2] for each in (self._published(key)[0], self.logic(key))
        )
        return bool(before and now and before != now)

    def stale_among(self, selected: set[str]) -> set[str]:
        self.selected = selected
        models = filter(self.is_model, selected)
        return {key for key in models if self._published(key)[1] != self.inputs(key)}

    def tests_of(self, key: str) -> list[str]:
        return sorted(
            c for c in self.children.get(key, ()) if c.startswith(("test.", "unit_test."))
        )

    def read_through(self, key: str) -> set[str]:
        """The node's parents, and those of the ephemeral ones."""
        parents = set(self.parents.get(key, ()))
        inlined = (p for p in parents if p in self.manifest.nodes and not self.is_model(p))
        return parents.union(*map(self.read_through, inlined))

    def note(self, node: Any) -> None:
        """After dbt has compiled it."""
        if node.resource_type not in ("model", "snapshot", "test"):
            return
        parents = self.read_through(node.unique_id)
        names = (self._node(key).relation_name for key in {node.unique_id, *parents})
        hooks = node.config.get("pre_hook", []) + node.config.get("post_hook", [])
        texts = [
            text
            for key in {node.unique_id, *parents}
            if key == node.unique_id or not self.is_model(key)
            for text in self.texts(key, ours=False)
        ]
        if (
            node.language != "sql"
            or node.config.get("incremental_strategy") == "microbatch"
            or node.config.meta.get("always_build")
            or any(
                not re.match(
                    r"(?i)\s*(grant|revoke|analyze|comment|create index|\{\{ *delete_replaced_loads)",
                    hook.sql,
                )
                for hook in hooks
            )
            or any(map(reading.IN_JINJA.search, texts))
            or not reading.is_repeatable(node.compiled_code or "", filter(None, names))
        ):
            self.fleeting.add(node.unique_id)

    def to_record(self, key: str) -> tuple[str, str]:
        tests = (
            test
            for each in {key, *self.read_through(key)}
            if each == key or not self.is_model(each)
            for test in self.tests_of(each)
        )
        is_fleeting = not self.fleeting.isdisjoint({key, *tests})
        return self.logic(key), FLEETING * is_fleeting + self.inputs(key)

    def table_of(self, source: Any) -> str | None:
        """The raw table, if only our loads change it."""
        table, is_raw = source.identifier.lower(), source.schema == f"{self.request['prefix']}raw"
        is_ours = table in self.request["loads"] or f"{source.schema}.{table}" not in self.existing
        return table if is_raw and is_ours else None

    def _published(self, key: str) -> tuple[str, str]:
        relation = relation_of(self.manifest.nodes[key])
        logic, inputs = self.request["published"].get(relation, ("", ""))
        return (logic, inputs) if relation in self.existing else ("", "")

    def _inputs(self, key: str) -> str:
        if source := self.manifest.sources.get(key):
            table = self.table_of(source)
            return self.request["loads"].get(table, "none") if table else _unlike_any()
        if self.is_model(key):
            node, before = self.manifest.nodes[key], self._published(key)[1]
            if key not in self.selected and node.config.materialized != "view":
                return before.removeprefix(FLEETING) or _unlike_any()
            has_failed = not {key, relation_of(node), *self.tests_of(key)}.isdisjoint(
                self.request["failing"]
            )
            if before.startswith(FLEETING) or self.request["full_refresh"] or has_failed:
                self._salts[key] = _unlike_any()
            elif "+" in before:
                self._salts[key] = before.partition("+")[2]
        own = _digest([self.logic(key), *map(self.inputs, sorted(self.parents.get(key, ())))])
        return f"{own}+{self._salts[key]}" if key in self._salts else own

    def _logic(self, key: str) -> str:
        inlined = [p for p in sorted(self.parents.get(key, ())) if not self.is_model(p)]
        own = [self._described(each) for each in (key, *self.tests_of(key))]
        whole = _digest([own, *map(self.logic, inlined)])
        is_incremental = (
            key in self.manifest.nodes and self._node(key).config.materialized == "incremental"
        )
        return f"{whole}-{self._of_rows(key)}" if is_incremental else whole

    def _logic_of_rows(self, key: str) -> str:
        """Only what decides its rows, in it and in all that it reads."""
        if key not in self.manifest.nodes:
            return key
        node, texts = self._node(key), self.texts(key, ours=False)
        seed = _checksum(node) if node.resource_type == "seed" else ""
        return _digest(
            [texts, _environment(texts), seed, *map(self._of_rows, sorted(self.parents[key]))]
        )

    def _described(self, key: str) -> list[Any]:
        node, texts = self._node(key), self.texts(key)
        columns = getattr(node, "columns", {}).values()
        told = [
            node.description,
            *((c.name, c.description, c.data_type, c.constraints) for c in columns),
        ]
        if node.resource_type == "source":
            return [key, node.relation_name]
        return [
            key,
            texts,
            _environment(texts),
            told,
            node.config.to_dict(),
            _checksum(node),
        ]

    def texts(self, key: str, *, ours: bool = True) -> list[str]:
        """Its Jinja, with that of each macro that it could call, and its variables. `ours` includes the template's."""
        node = self._node(key)
        given = getattr(getattr(node, "test_metadata", None), "kwargs", {})
        own = [getattr(node, "raw_code", ""), str(given)]
        if hasattr(node, "raw_code"):
            hooks = [
                hook.sql for kind in ("pre_hook", "post_hook") for hook in node.config.get(kind, [])
            ]
            named = [each.rpartition(".")[2] for each in node.depends_on_macros]
            named.append(f"materialization_{node.config.materialized}")
            macros = self.macros.within_reach(" ".join([*own, *hooks]), named)
            own += [
                m.macro_sql
                for m in macros
                if ours or not m.original_file_path.startswith("macros/elt/")
            ]
        return own + self._variables(node, " ".join(own))

    def _variables(self, node: Any, text: str) -> list[str]:
        given = self.variables.to_dict()
        given, names = given | given.get(node.package_name, {}), {*VARIABLE.findall(text)}
        if "" in names or VARIABLE.search(str([given.get(name) for name in names])):
            return [str(given)]
        return [f"{name} {given.get(name)!r}" for name in sorted(names)]

    def _node(self, key: str) -> Any:
        return self.manifest.expect(key)


def relation_of(node: Any) -> str:
    return f"{node.schema}.{node.alias}".lower()


def _environment(texts: list[str]) -> list[str | None]:
    names = ENVIRONMENT.findall(" ".join(texts))
    return [os.environ.get(name) for name in names if not OUR_OWN.fullmatch(name)]


def _checksum(node: Any) -> str:
    if getattr(node.checksum, "name", "") == "path":  # dbt does not read a large seed
        return hashlib.sha256(
            Path(node.root_path, node.original_file_path).read_bytes()
        ).hexdigest()
    return str(getattr(node.checksum, "checksum", node.checksum))


def _digest(parts: Iterable[Any]) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:24]


def _unlike_any() -> str:
    return os.urandom(8).hex()
