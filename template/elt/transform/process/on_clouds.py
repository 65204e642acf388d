"""BigQuery, Snowflake and Redshift, whose views name their tables and are not bound to them.

An incremental model's draft starts as a clone. Tables that only have new rows are refilled, all in one
transaction. Each other model is replaced in one step, and only if it has changed.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from graphlib import TopologicalSorter
from typing import Any

from dbt_common.exceptions import DbtRuntimeError
from drafts import Draft, Drafts, cannot_keep
from publisher import RECORD, NotPublished

VIEWS = ("view", "materialized_view", "dynamic_table")


class OnCloud(Drafts):
    backslash_escapes = True
    has_clones = True

    def prepare(self) -> None:
        continued = {node.unique_id for node in self.models if self.goes_on_from_its_rows(node)}
        super().prepare()
        for draft in map(self.hide, self.models):
            if draft.node.unique_id in continued:
                draft.is_copy = True
                self.copy(draft.node, draft.live, draft.hidden)
        self.adapter.cache.clear()

    def publish(self) -> None:
        try:
            self._publish()
            self.settle()
        except DbtRuntimeError as error:
            with suppress(DbtRuntimeError):
                self.execute("rollback")
            raise NotPublished(f"Publishing has failed. {error}", is_final=False) from None

    def rescue(self, query: str, table: Any) -> Callable[[], object]:
        self.execute(f"drop table if exists {table}")
        self.commit(f"create table {table} as {query}")
        return lambda: None

    def copy(self, node: Any, source: Any, target: Any) -> None:
        self.execute(self.macros(node)["create_or_replace_clone"](target, source))

    def refill(self, statements: list[str]) -> None:
        self.execute(";\n".join(["begin transaction", *statements, "commit"]))

    @contextmanager
    def together(self) -> Iterator[None]:
        """For a warehouse whose transactions hold DDL."""
        yield

    @contextmanager
    def keeping(self, draft: Draft, old: Any) -> Iterator[None]:
        """The grants and comments of a relation that the block replaces."""
        yield

    def protection(self, draft: Draft, old: Any) -> str:
        """What replacing it would drop, and `keeping` cannot put back."""
        macros = self.macros(draft.node)
        return str(macros["adapter"].dispatch("protection_of")(old)).strip()

    def _publish(self) -> None:
        self.put_back()
        before = self._published_forms()
        order = TopologicalSorter(self.manifest.parent_map).static_order()
        drafts = [self.drafts[key] for key in order if key in self.drafts]
        get = self.adapter.get_relation
        old = {id(d): get(d.node.database, d.node.schema, d.node.alias) for d in drafts}
        refilled, replaced, views, renewed = [], list[Draft](), list[Draft](), set[str]()
        for draft in drafts:
            key, live = draft.node.unique_id, old[id(draft)]
            columns = self._columns(draft.hidden)
            is_view = draft.node.config.materialized in VIEWS
            self.forms[key] = self._form(draft, columns if is_view else [])
            is_as_before = live and before.get(key) == self.forms[key]
            is_untouched = is_as_before and renewed.isdisjoint(draft.node.depends_on_nodes)
            if is_untouched and draft.node.config.materialized == "view":
                continue
            held = self._columns(live) if live and live.is_table and not is_view else None
            fits = held is not None and columns[: len(held)] == held
            is_clone = draft.is_copy and self.has_clones  # it has the policies of its original
            protection = ""
            if live and not is_clone and not (is_as_before and fits):
                protection = self.protection(draft, live)
            if fits and not is_clone and (is_as_before or protection):
                refilled.append((draft, columns, columns[len(held or ()) :]))
            elif protection:
                raise cannot_keep(f"{protection} on {draft.live}", "it must be replaced")
            else:
                (views if is_view else replaced).append(draft)
                renewed.add(key)

        with self.together():
            self._refill(refilled)
            for draft in replaced:
                self._replace(draft, old[id(draft)])
        for draft in [*replaced, *(draft for draft, _, _ in refilled)]:
            if (
                before.get(draft.node.unique_id) != self.forms[draft.node.unique_id]
                or draft in replaced
            ):
                self._configure(draft)
        self.adapter.cache.clear()
        for draft in views:
            self._build_again(draft, old[id(draft)])
        self.remember()

    def _published_forms(self) -> dict[str, str]:
        """A row with no form says that plain dbt has built the model since."""
        if (self.record.schema, RECORD) not in self.existing:
            return {}
        return dict(
            self.execute(f"select node, min(coalesce(form, '')) from {self.record} group by node")
        )

    def _form(self, draft: Draft, columns: list[tuple[str, str]]) -> str:
        node = draft.node
        described = [node.description, *(column.description for column in node.columns.values())]
        query = self.with_live_names(node.compiled_code) if columns else ""
        form = json.dumps(
            [node.config.to_dict(), described, columns, query], sort_keys=True, default=str
        )
        return hashlib.sha256(form.encode()).hexdigest()[:32]

    def _columns(self, relation: Any) -> list[tuple[str, str]]:
        return [(c.quoted, c.data_type) for c in self.adapter.get_columns_in_relation(relation)]

    def _refill(self, tables: list[tuple[Draft, Any, Any]]) -> None:
        statements = []
        for draft, columns, added in tables:
            for name, kind in added:
                self.execute(f"alter table {draft.live} add column {name} {kind}")
            names = ", ".join(name for name, _ in columns)
            statements += [
                f"delete from {draft.live} where true",
                f"insert into {draft.live} ({names}) select {names} from {draft.hidden} as _elt_rows",
            ]
        if statements:
            self.refill(statements)

    def _replace(self, draft: Draft, old: Any) -> None:
        with self.keeping(draft, old):
            if old and not old.is_table:
                self.adapter.drop_relation(old)
            self.copy(draft.node, draft.hidden, draft.live)
        self.adapter.cache_added(draft.live.incorporate(type="table"))

    def _configure(self, draft: Draft) -> None:
        """Grants and comments do not travel with the rows."""
        macros, config = self.macros(draft.node), draft.node.config
        table = draft.live.incorporate(type="table")
        macros["apply_grants"](table, config.grants, should_revoke=True)
        macros["persist_docs"](table, macros["model"])
        for hook in config.post_hook:
            if re.match(r"(?i)\s*(grant|revoke)\b", hook.sql):
                self.execute(macros["render"](hook.sql))

    def _build_again(self, draft: Draft, old: Any) -> None:
        """A view's draft names other drafts, so dbt makes it once more, in its own place."""
        with self.keeping(draft, old):
            self.settle()
            result = self.task.get_runner(draft.node).safe_run(self.manifest)
            self.adapter.connections.set_connection_name("master")
        if result.status != "success":
            raise DbtRuntimeError(result.message)
        self.settle()

    def _comment(self, draft: Draft, comments: list[tuple[Any, ...]]) -> None:
        """Each is a column's name, or none, and its text."""
        kind = "view" if draft.node.config.materialized == "view" else "table"
        has = {c.name for c in self.adapter.get_columns_in_relation(draft.live)} if comments else ()
        for column, text in comments:
            if not column:
                self.execute(f"comment on {kind} {draft.live} is {self.literal(text)}")
            elif column in has:
                name = f"{draft.live}.{self.adapter.quote(column)}"
                self.execute(f"comment on column {name} is {self.literal(text)}")


class OnBigQuery(OnCloud):
    def refill(self, statements: list[str]) -> None:
        self.execute(";\n".join(["begin transaction", *statements, "commit transaction"]))

    def protection(self, draft: Draft, old: Any) -> str:
        return super().protection(draft, old) if old.is_table else ""

    def copy(self, node: Any, source: Any, target: Any) -> None:
        layout = self.adapter.parse_partition_by(node.config.get("partition_by"))
        if not self.adapter.is_replaceable(target, layout, node.config.get("cluster_by")):
            self.execute(f"drop table {target}")
        # dbt's own macro drops the table first, and a reader would miss it.
        self.execute(f"create or replace table {target} clone {source}")

    @contextmanager
    def keeping(self, draft: Draft, old: Any) -> Iterator[None]:
        if not old:
            yield
            return
        client = self.adapter.connections.get_thread_connection().handle
        before = self.adapter.get_bq_table(old)
        bindings = client.get_iam_policy(before).bindings
        yield
        client = self.adapter.connections.get_thread_connection().handle
        said = {field.name: field.description for field in before.schema if field.description}
        if said or before.description:
            new = client.get_table(before.reference)
            new.description = new.description or before.description
            new.schema = [
                field.to_api_repr() | {"description": field.description or said.get(field.name)}
                for field in new.schema
            ]
            client.update_table(new, ["description", "schema"])
        if bindings and not draft.node.config.grants:
            policy = client.get_iam_policy(before)
            policy.bindings = bindings
            client.set_iam_policy(before, policy)


class OnSnowflake(OnCloud):
    @contextmanager
    def keeping(self, draft: Draft, old: Any) -> Iterator[None]:
        node, comments = draft.node, []
        if old and not (draft.is_copy or node.config.persist_docs):
            catalog = f"{old.include(schema=False, identifier=False)}.information_schema"
            where = (
                f"where table_schema = {self.literal(old.schema)} "
                f"and table_name = {self.literal(old.identifier)} and comment <> ''"
            )
            comments = self.execute(
                f"select '' as name, comment from {catalog}.tables {where} "
                f"union all select column_name, comment from {catalog}.columns {where}"
            )
        # A new table must get the schema's future grants, which COPY GRANTS would keep from it.
        given, node.config["copy_grants"] = node.config.get("copy_grants"), bool(old)
        yield
        node.config["copy_grants"] = given
        self._comment(draft, comments)


class OnRedshift(OnCloud):
    has_clones = False

    def copy(self, node: Any, source: Any, target: Any) -> None:
        self.execute(f"drop table if exists {target}")
        self.execute(f"create table {target} (like {source})")
        self.execute(f"insert into {target} select * from {source}")

    def refill(self, statements: list[str]) -> None:
        for statement in statements:
            self.execute(statement)

    @contextmanager
    def together(self) -> Iterator[None]:
        self.settle()
        self.execute("begin")
        yield
        self.execute("commit")

    def protection(self, draft: Draft, old: Any) -> str:
        ours = {f"{node.schema}.{node.alias}" for node in self.manifest.nodes.values()}
        bound = self.execute(
            "select distinct nspname || '.' || relname from pg_depend "
            "join pg_rewrite on pg_rewrite.oid = objid join pg_class on pg_class.oid = ev_class "
            "join pg_namespace on pg_namespace.oid = relnamespace "
            f"where refobjid = {self._oid(old)} and ev_class <> refobjid and nspname <> '{self.draft_schema}'"
        )
        if views := [name for (name,) in bound if name not in ours]:
            return f"the view {views[0]}"
        columns = f"select 1 from pg_attribute_info where attrelid = {self._oid(old)} and attacl is not null"
        return "the grants on columns" if self.execute(columns) else super().protection(draft, old)

    @contextmanager
    def keeping(self, draft: Draft, old: Any) -> Iterator[None]:
        if not old:
            yield
            return
        grants = self.execute(
            "select privilege_type, identity_type, identity_name from svv_relation_privileges where "
            f"namespace_name = {self.literal(old.schema)} and relation_name = {self.literal(old.identifier)}"
        )
        comments = self.execute(
            "select attname, description from pg_description left join pg_attribute "
            f"on attrelid = objoid and attnum = objsubid where objoid = {self._oid(old)}"
        )
        yield
        for right, kind, name in () if draft.node.config.grants else grants:
            named = f"{'' if kind == 'user' else kind} {self.adapter.quote(name)}"
            self.execute(
                f"grant {right} on {draft.live} to {'public' if kind == 'public' else named}"
            )
        self._comment(draft, [] if draft.node.config.persist_docs else comments)

    def _oid(self, relation: Any) -> str:
        return (
            "(select max(own.oid) from pg_class as own join pg_namespace as place on place.oid = own.relnamespace "
            f"where place.nspname = {self.literal(relation.schema)} and own.relname = {self.literal(relation.identifier)})"
        )
