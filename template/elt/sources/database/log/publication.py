"""The publication that `pgoutput` needs, on a server that lacks `test_decoding`.

Postgres refuses to update or delete the rows of a published table that it cannot name. So no such table
may stay in ours, and ours must go as soon as no slot needs it.
"""

from collections.abc import Collection
from typing import Any

from elt.errors import NeedsAdministrator, Refused
from elt.sources.database.log import slots
from elt.sources.database.log.tables import Logged
from elt.sources.database.postgres import Postgres
from elt.wording import some_of

OPTIONS = "(publish = 'insert, update, delete', publish_via_partition_root = true)"
WHAT_TO_AVOID = (
    "While a table is in the publication {name}, a migration must not drop its primary key, set its replica "
    "identity to nothing, or give it both `replica identity full` and a generated column. Postgres would refuse "
    "the application's updates and deletes, until the next run takes the table out. Before such a migration, "
    "run: alter publication {name} drop table …"
)
HARMED = """
with recursive tree as (
    select prrelid as root, prrelid as part from pg_publication_rel
    join pg_publication on pg_publication.oid = prpubid where pubname = {name}
    union select root, inhrelid from tree join pg_inherits on inhparent = part
    join pg_class on pg_class.oid = inhrelid and relispartition
)
select distinct root::regclass::text as name from tree join pg_class on pg_class.oid = part
left join pg_index on indrelid = part and indimmediate and indisvalid
    and case relreplident when 'd' then indisprimary when 'i' then indisreplident end
where relkind = 'r' and (
    (relreplident <> 'f' and indrelid is null)
    or current_setting('server_version_num')::int >= 180000 and exists (
        select from pg_attribute where attrelid = part and attgenerated <> '' and not attisdropped
        and (relreplident = 'f' or attnum = any(indkey))))
order by 1
"""


class Harms(NeedsAdministrator):
    """The application's statements fail now."""


class Publication:
    def __init__(self, server: Postgres, name: str) -> None:
        self.server, self.name = server, name

    def to_add(self, tables: Collection[Logged]) -> list[str]:
        """The statements that it needs for these tables."""
        found = self._described()
        lacking = ", ".join(t.name for t in tables if not found or t.oid not in found["tables"])
        if not found:
            listed = f"for table {lacking} " if lacking else ""
            return [f"create publication {self.name} {listed}with {OPTIONS}"]
        changes = [f"add table {lacking}"] if lacking else []
        changes += [] if found["is_right"] else [f"set {OPTIONS}"]
        return [f"alter publication {self.name} {change}" for change in changes]

    def danger(self) -> Refused | None:
        """What is wrong with it, and the SQL that mends that."""
        return self._refusal(statements) if (statements := self._to_clear_away()) else None

    def clear_away(self) -> None:
        """Drops it if no slot needs it, and else takes out the tables that it harms."""
        statements = self._to_clear_away()
        try:
            self.change(statements, "")
        except Refused:
            raise self._refusal(statements) from None

    def _to_clear_away(self) -> list[str]:
        if not self.exists():
            return []
        if slots.PGOUTPUT not in (s.plugin for s in slots.listed(self.server, self.name).values()):
            return [f"drop publication {self.name}"]
        harmed = self._harmed_tables()
        return [f"alter publication {self.name} drop table {', '.join(harmed)}"] if harmed else []

    def _refusal(self, statements: list[str]) -> Refused:
        which, harmed = (
            f"The publication {self.name} on {self.server.conn_id}",
            self._harmed_tables(),
        )
        why = (
            f"{which} makes all updates and deletes of {some_of(harmed, 300)} fail."
            if harmed
            else f"{which} is no longer needed, and after a migration it could make updates fail."
        )
        kind = Harms if harmed else NeedsAdministrator
        return kind.to_run(why, [f"{each};" for each in statements])

    def _harmed_tables(self) -> list[str]:
        query = HARMED.format(name=self.server.literal(self.name))
        return [row["name"] for row in self.server.records(query)]

    def exists(self) -> bool:
        return bool(self._described())

    def change(self, statements: list[str], why: str, *, dry_run: bool = False) -> None:
        """`why` starts the refusal, if this user may not run them."""
        if not statements:
            return
        try:
            with slots.administering(self.server) as db:
                db.execute("; ".join(statements))
                if dry_run:
                    db.rollback()
        except Refused:
            raise NeedsAdministrator.to_run(why, [f"{each};" for each in statements]) from None

    def _described(self) -> dict[str, Any] | None:
        query = (
            "select array(select prrelid from pg_publication_rel where prpubid = pg_publication.oid) as tables, "
            "pubinsert and pubupdate and pubdelete and pubviaroot as is_right "
            f"from pg_publication where pubname = {self.server.literal(self.name)}"
        )
        return next(iter(list(self.server.records(query))), None)
