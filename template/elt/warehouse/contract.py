"""What a warehouse must provide. `sessions.py` has its part in a load, and `publishing.py` in a build."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from elt.errors import Conflict, Option, Refused
from elt.project import paths, settings
from elt.project.connection_formats import Connection
from elt.project.waiting import with_retries
from elt.tables.schema import Plan
from elt.warehouse.dialect import Dialect
from elt.warehouse.publishing import Publisher
from elt.warehouse.sessions import Reader, Writer

Result = tuple[list[str], Iterator[Sequence[Any]]]


# For Postgres and Redshift, whose catalogue takes no recursive query.
BOUND_VIEWS = """
select distinct own.nspname || '.' || reader.relname, other.nspname || '.' || target.relname
from pg_depend join pg_rewrite on pg_rewrite.oid = objid
join pg_class as reader on reader.oid = ev_class join pg_namespace as own on own.oid = reader.relnamespace
join pg_class as target on target.oid = refobjid join pg_namespace as other on other.oid = target.relnamespace
where own.nspname not in ('pg_catalog', 'information_schema')
"""


@dataclass
class _Records:
    column_names: list[str]
    rows: Iterator[Sequence[Any]]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.column_names, row, strict=True)) for row in self.rows)


class Warehouse(ABC):
    dialect: ClassVar[Dialect]
    single_writer: ClassVar[bool]
    is_one_file: ClassVar[bool] = False
    cascade: ClassVar[str] = " cascade"
    all_relations: ClassVar[str] = (
        "select table_schema, table_name, table_type from information_schema.tables"
    )
    # Where dropping a table takes views along: each view, and a relation that it reads.
    bound_views: ClassVar[str] = ""
    connection_help: ClassVar[str] = ""  # what the connection needs, where the user must give one

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    @abstractmethod
    def __str__(self) -> str:
        """Where it is, with no credentials."""

    @classmethod
    def bundled(cls) -> Connection | None:
        """The connection to the stack's own instance, if it has one."""
        return None

    @abstractmethod
    def read(self) -> AbstractContextManager[Reader]: ...

    def read_ledger(self) -> AbstractContextManager[Reader]:
        """For the status, which must not wait for a writer."""
        return self.read()

    @abstractmethod
    def write(self, table: str = "", partition: str = "") -> AbstractContextManager[Writer]:
        """The ledger exists in it, and no one else writes this partition while it lasts."""

    @abstractmethod
    def query(self, sql: str) -> AbstractContextManager[Result]:
        """Column names and streamed rows. The query cannot write."""

    def shown(self, sql: str) -> AbstractContextManager[Result]:
        """As `query`, but a value that Python would change comes as the warehouse spells it."""
        return self.query(sql)

    def column_names(self, relation: str) -> list[str]:
        """`relation` is SQL, here and below."""
        with self.query(f"select * from {relation} limit 0") as (columns, _):
            return list(columns)

    def column_types(self, relation: str) -> list[str]:
        """In its own words. Empty unless each of its types can be cast to text and back."""
        return []

    @contextmanager
    def rows(self, sql: str) -> Iterator[Any]:
        """A query's result, as `lake.write` takes it."""
        with self.query(sql) as (columns, found):
            yield _Records(columns, found)

    def creating_schema(self, name: str) -> list[str]:
        """No statement if it has a relation: even `if not exists` needs the right to create schemas."""
        if any(place == name for place, _ in self.relations()):
            return []
        return [f"create schema if not exists {self.dialect.quote(name)}"]

    def unload(self, relation: str, file: Path, file_format: str) -> int | None:
        """By a fast way of its own, as `copying.py` spells the values. Returns the rows, or None if it has none."""
        return None

    @abstractmethod
    def publisher(self) -> AbstractContextManager[Publisher]: ...

    @abstractmethod
    def dbt_environment(self) -> dict[str, str]:
        """The variables that `dbt/profiles.yml` reads."""

    @abstractmethod
    def locked_for_dbt(self) -> AbstractContextManager[None]:
        """Inside this block dbt may run, and no other build or load changes a table."""

    def kept_open(self) -> AbstractContextManager[object]:
        """For many small loads in a row, where opening the warehouse takes longer than a load."""
        return nullcontext()

    def check_is_locked(self) -> None:  # noqa: B027 (a lock on a file, or a lease, outlasts a connection)
        """Within `locked_for_dbt`. Raises if the lock has been lost."""

    @contextmanager
    def taking_turns(self) -> Iterator[None]:
        """For the tasks and commands of one machine."""
        lock = paths.lock(settings.raw_schema(), waits=False)

        def take() -> Any:
            with suppress(TimeoutError):
                return lock.acquire()
            raise Conflict(f"Another load or a dbt build is using {self}.")

        with with_retries(take, longest_pause=1):
            yield

    @abstractmethod
    def administer(self, *statements: str) -> None:
        """Runs statements that are about no raw table, and so needs no right to `raw`."""

    def wipe_free_space(self) -> None:  # noqa: B027 (a server does that by itself, in time)
        """So that no deleted value stays in its files."""

    def empty_schemas(self, schemas: Sequence[str], *, keep: bool) -> None:
        """With `keep` the schemas stay, for a role that could not make them again."""
        own = [
            f"{schema}.{name}"
            for schema, name in (self.relations() if schemas else ())
            if schema in schemas
        ]
        if others := sorted(
            view for view in self.views_over(own) if view.partition(".")[0] not in schemas
        ):
            raise Refused(
                f"The view {others[0]} reads from {', '.join(schemas)}, and would be lost. "
                "Nothing changed. Drop that view, or use another environment."
            )
        if not keep:
            self.administer(
                *(f"drop schema if exists {self.dialect.quote(each)} cascade" for each in schemas)
            )
        elif schemas:
            self.drop_relations(own)

    def drop_relations(self, relations: Sequence[str], *, cascade: bool = True) -> None:
        """Each is `schema.name`, in lower case."""
        kinds = self.relation_kinds()
        self.administer(
            *(
                f"drop {kinds[each][0]} if exists {kinds[each][1]}{self.cascade * cascade}"
                for each in sorted(
                    kinds.keys() & {*relations}, key=lambda each: kinds[each][0] == "table"
                )
            )
        )

    def views_over(self, relations: Collection[str]) -> set[str]:
        """Those that would go with these, if they were dropped. All are `schema.name`, in lower case."""
        if not (self.bound_views and relations):
            return set()
        with self.read() as session:
            reads = [
                (view.lower(), read.lower()) for view, read in session.execute(self.bound_views)
            ]
        found = set(relations)
        while more := {view for view, read in reads if read in found} - found:
            found |= more
        return found - {*relations}

    def relation_kinds(self, databases: Collection[str] = ()) -> dict[str, tuple[str, str]]:
        """By `schema.name` in lower case: whether it is a `table` or a `view`, and its name in SQL.

        Where one connection reaches several `databases`, theirs are among them.
        """
        return self._relations(self.all_relations)

    def _relations(self, query: str) -> dict[str, tuple[str, str]]:
        exact = self.dialect.exact
        with self.query(query) as (_, rows):
            return {
                f"{schema}.{name}".lower(): (
                    "table" if "TABLE" in kind else kind.lower(),
                    f"{exact(schema)}.{exact(name)}",
                )
                for schema, name, kind in rows
            }

    def grants(self, role: str, schema: str) -> list[str]:
        """The statements by which a role reads all that the schema has, now and later."""
        kind, _, name = (
            role.rpartition(" ") if role.lower().startswith(("role ", "group ")) else ("", "", role)
        )
        to = f"to {kind} {self.dialect.quote(name)}"
        return [
            f"grant usage on schema {schema} {to}",
            f"grant select on all tables in schema {schema} {to}",
            f"alter default privileges in schema {schema} grant select on tables {to}",
        ]

    def relations(self) -> set[tuple[str, str]]:
        """Schema and name of every table and view, in lower case."""
        return {(name.partition(".")[0], name.partition(".")[2]) for name in self.relation_kinds()}


def would_lose(table: str, plan: Plan, what: str) -> Refused:
    """For a change of type that would drop a policy, or the like."""
    return Refused(
        f"The type of {', '.join(plan.widen + plan.retype)} in raw.{table} must change, and this would not "
        f"outlast that: {what}. The table is unchanged. Remove it, load again, and put it back. Or keep "
        "the table's type, with the option ", Option("types"), ".",
    )  # fmt: skip
