"""Logical replication slots. Until one moves on, the server keeps its log for it."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg

from elt.errors import EltError, NeedsAdministrator, Refused
from elt.sources.database.postgres import Postgres
from elt.sources.database.server import Server, server_for
from elt.tables import names

TOO_MUCH_BYTES = 2**30
TEST_DECODING, PGOUTPUT = "test_decoding", "pgoutput"


@dataclass(frozen=True)
class Slot:
    name: str
    plugin: str
    start: int  # the place in the log from which it reads
    is_lost: bool
    held_bytes: int


def with_log(server: Server | str) -> Postgres:
    """A server, or the id of its connection."""
    if not isinstance(found := server_for(server) if isinstance(server, str) else server, Postgres):
        raise Refused(f"{found.conn_id} has no log that we can follow. Leave `log` out.")
    return found


def prefix_for(pipeline: str) -> str:
    """How the names of a pipeline's slots start. It is also the name of its publication."""
    plain = re.sub("[^a-z0-9_]", "_", pipeline.lower())
    is_exact = plain == pipeline and len(plain) < 45
    return f"elt_{plain}" if is_exact else f"elt_{plain[:35]}_{names.digest(pipeline, 8)}"


def prefix_of(slot: str) -> str:
    return slot.rpartition("_")[0]


@contextmanager
def administering(server: Postgres, *settings: str) -> Iterator[Any]:
    """One transaction that may write, also for a user who is read-only by default."""
    try:
        with closing(server.connected()) as db, server.giving_way(), server.explained():
            db.execute(server.begin("set transaction read write", *settings))
            yield db
            db.commit()
    except psycopg.Error as error:
        raise EltError(f"{server.conn_id} said: {error}") from error


def check(server: Postgres) -> None:
    """Refuses a server or a user that lacks something, with the SQL that mends it."""
    (found,) = server.records(
        "select current_setting('wal_level') as level, pg_is_in_recovery() as is_replica, "
        "current_setting('server_version_num')::int as version, quote_ident(rolname) as name, "
        "rolsuper or rolreplication or exists (select from pg_roles where rolname = 'rds_replication' "
        "and pg_has_role(oid, 'member')) as may_replicate from pg_roles where rolname = current_user"
    )
    if found["is_replica"] or found["version"] < 130000:
        raise Refused(
            f"The log needs a primary server of Postgres 13 or later, and {server.conn_id} is none."
        )
    lacking, user = [], found["name"]
    if found["level"] != "logical":
        lacking.append("alter system set wal_level = logical; -- and restart the server")
    if not found["may_replicate"]:
        lacking.append(f"alter role {user} replication; -- on RDS: grant rds_replication to {user}")
    if lacking:
        raise NeedsAdministrator.to_run(f"{server.conn_id} cannot give its log yet.", lacking)


def best_plugin(server: Postgres) -> str:
    """`test_decoding` if the server has it, since it needs no publication."""
    trial = "select pg_drop_replication_slot(slot_name) from pg_create_logical_replication_slot(%s, %s, true)"
    with administering(server, "set local lock_timeout = '1s'") as db:
        try:
            db.execute(trial, [f"elt_trial_{os.urandom(4).hex()}", TEST_DECODING])
        except psycopg.errors.LockNotAvailable:
            pass  # it has loaded the plugin, and was waiting for an older transaction
        except psycopg.Error as error:
            if (error.sqlstate or "")[:2] not in ("58", "42", "0A", "22", "XX"):
                raise
            return PGOUTPUT
    return TEST_DECODING


def listed(server: Postgres, prefix: str) -> dict[str, Slot]:
    """A pipeline's slots in this database, those of other lakes too."""
    found = server.records(
        "select slot_name::text as name, plugin::text, coalesce(confirmed_flush_lsn - '0/0', 0)::int8 as start, "
        "coalesce(wal_status = 'lost', false) as is_lost, "
        "coalesce(pg_current_wal_lsn() - restart_lsn, 0)::int8 as held_bytes from pg_replication_slots "
        f"where database = current_database() and slot_name ~ '^{prefix}_[0-9a-f]{{10}}([0-9a-f]{{4}})?$'"
    )
    return {row["name"]: Slot(**row) for row in found}


def create(server: Postgres, name: str, plugin: str) -> None:
    """It waits for the transactions that are running, and holds none of them up."""
    with administering(server, "set local lock_timeout = '10min'") as db:
        db.execute("select pg_create_logical_replication_slot(%s, %s)", [name, plugin])


def advance(server: Postgres, name: str, place: int) -> None:
    with administering(server) as db:
        db.execute("select pg_replication_slot_advance(%s, %s::pg_lsn)", [name, as_lsn(place)])


def drop(server: Postgres, name: str) -> None:
    with administering(server) as db:
        db.execute(
            "select pg_drop_replication_slot(slot_name) from pg_replication_slots "
            "where slot_name = %s and database = current_database()",
            [name],
        )


def as_lsn(place: int) -> str:
    return f"{place >> 32:X}/{place % 2**32:X}"
