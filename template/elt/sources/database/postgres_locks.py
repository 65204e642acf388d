"""Who waits for our locks in a Postgres source, and what a migration has done while we held none."""

import os
from collections.abc import Callable
from typing import Any

from elt.sources.database.watch import Watch

# By label, and not by process: behind a pooler, a process serves someone else once we have ended.
IN_THE_WAY = """from pg_stat_activity where application_name = %s
and pid in (select unnest(pg_blocking_pids(pid)) from pg_locks where not granted)"""

# Of the tables that this transaction has locked, those that are no longer what its snapshot has.
# To an older snapshot, one that was truncated or rewritten looks empty.
REPLACED_TABLES = """
select relation::regclass::text from pg_locks
left join pg_class on pg_class.oid = relation left join pg_namespace on pg_namespace.oid = relnamespace
cross join pg_identify_object('pg_class'::regclass, relation, 0) as now
where pid = pg_backend_pid() and relation >= 16384 and now.type not like '%index' and (
    relfilenode is distinct from coalesce(pg_relation_filenode(relation), 0)
    or now.identity <> format('%I.%I', nspname, relname)
    or case when relkind = 'p' then array(select inhrelid from pg_inherits where inhparent = relation order by 1)
        <> array(select relid::oid from pg_partition_tree(relation) where parentrelid = relation order by 1) end)
"""


def new_label(application: str) -> str:
    """Postgres keeps 63 characters of an application's name, and only those of ASCII."""
    plain = "".join(each for each in application if " " <= each <= "~")
    return f"{plain:.45} {os.urandom(8).hex()}"


def watch(conn_id: str, connect: Callable[[], Any], label: str) -> Watch:
    """Over the transactions whose `application_name` is the label."""

    def ask(connection: Any, selected: str) -> bool:
        connection.autocommit = True
        return bool(connection.execute(f"select {selected} {IN_THE_WAY}", [label]).fetchall())

    # A cancel would reach neither an idle transaction nor one that waits to send us rows.
    return Watch(
        conn_id, connect, lambda db: ask(db, "1"), lambda db: ask(db, "pg_terminate_backend(pid)")
    )
