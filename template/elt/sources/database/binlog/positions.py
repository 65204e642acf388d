"""Places in the binary log. Nothing here takes a lock, or leaves anything on the server."""

import time
from contextlib import suppress
from typing import Any, NamedTuple

from elt.errors import Interrupted, NeedsAdministrator, Refused
from elt.sources.database.mysql import MySQL

SETTINGS = (
    *(
        "log_bin",
        "binlog_format",
        "binlog_row_image",
        "binlog_transaction_compression",
        "log_bin_compress",
    ),
    *(
        "log_slave_updates",
        "log_replica_updates",
        "wsrep_on",
        "server_uuid",
        "server_id",
        "hostname",
        "version",
    ),
)
LONGEST_COMMIT_SECONDS = 30


class Place(NamedTuple):
    number: int  # of its file
    offset: int
    file: str

    @classmethod
    def of(cls, file: str, offset: Any) -> "Place":
        return cls(int(file.rpartition(".")[2]), int(offset), file)


class Positions:
    def __init__(self, server: MySQL) -> None:
        self.server = server
        listed = ", ".join(f"'{name}'" for name in SETTINGS)
        self.settings = dict(self._ask(f"show global variables where variable_name in ({listed})"))
        self.is_mariadb = "MariaDB" in self.settings["version"]
        self.version = tuple(map(int, self.settings["version"].partition("-")[0].split(".")[:2]))

    @property
    def identity(self) -> str:
        """After a failover another server answers, whose places mean something else."""
        return (
            self.settings.get("server_uuid")
            or f"{self.settings['server_id']} {self.settings['hostname']}"
        )

    def check(self) -> None:
        """Refuses a server or a user that lacks something, with the SQL that mends it."""
        server, settings, lacking = self.server, self.settings, []
        if self.version < ((10, 6) if self.is_mariadb else (8, 0)):
            raise Refused(
                f"The log needs MySQL 8 or MariaDB 10.6, and {server.conn_id} is older. Leave `log` out."
            )
        setting = (
            "set global {}; -- and put that into my.cnf" if self.is_mariadb else "set persist {};"
        )
        if settings["log_bin"] != "ON":
            lacking.append(
                "-- put log_bin into my.cnf, and restart the server. On RDS, turn on automated backups"
            )
        if settings["binlog_format"] != "ROW":
            lacking.append(setting.format("binlog_format = 'ROW'"))
        if self._misses_replicated_rows():
            lacking.append("-- put log_slave_updates into my.cnf, and restart the server")
        if not self._may_replicate():
            name, _, host = self._ask("select current_user()")[0][0].rpartition("@")
            lacking.append(
                f"grant replication slave, replication client on *.* to {server.literal(name)}@{server.literal(host)};"
            )
        if lacking:
            raise NeedsAdministrator.to_run(f"{server.conn_id} cannot give its log yet.", lacking)

    def is_logged(self, schema: str) -> bool:
        only, ignored = (set(filter(None, each.split(","))) for each in self._status()[2:4])
        return schema in only if only else schema not in ignored

    def now(self) -> Place:
        return Place.of(*self._status()[:2])

    def files(self) -> dict[str, int]:
        """Those that have not been purged, with their sizes."""
        return {name: size for name, size, *_ in self._ask("show binary logs")}

    def committed(self) -> Place:
        """A snapshot that begins later has all before this place.

        MySQL logs a transaction before it commits, and commits in the log's order. So we wait until it is
        committing no more transactions than it has logged after the place.
        """
        place, deadline = self.now(), time.monotonic() + LONGEST_COMMIT_SECONDS
        while not self.is_mariadb and self._committing() and self.now().file == place.file:
            events = self._ask(
                f"show binlog events in {self.server.literal(place.file)} from {place.offset} limit 5000"
            )
            if sum("Gtid" in each[2] for each in events) >= self._committing():
                break
            if time.monotonic() > deadline:
                raise Interrupted(
                    f"A commit on {self.server.conn_id} has not ended, so its log is ahead of its tables."
                )
            time.sleep(0.01)
        return place

    def of_the_snapshot(self) -> Place | None:
        """Only MariaDB tells."""
        rows = self.server.rows("show status like 'binlog_snapshot_%'") if self.is_mariadb else []
        found = {row["Variable_name"].lower(): row["Value"] for row in rows}
        return (
            Place.of(found["binlog_snapshot_file"], found["binlog_snapshot_position"])
            if found
            else None
        )

    def _committing(self) -> int:
        ((_, anonymous),) = self._ask(
            "show global status like 'Ongoing_anonymous_transaction_count'"
        )
        ((owned,),) = self._ask("select @@global.gtid_owned")
        return int(anonymous) + str(owned).count("#")

    def _status(self) -> tuple[Any, ...]:
        is_new = not self.is_mariadb and self.version >= (8, 2)
        return self._ask("show binary log status" if is_new else "show master status")[0]

    def _may_replicate(self) -> bool:
        if self.settings["log_bin"] != "ON":
            return (
                "REPLICATION SLAVE" in (grants := str(self._ask("show grants")))
                or "ALL PRIVILEGES ON *.*" in grants
            )
        with suppress(Refused):
            self._ask(f"show binlog events in {self.server.literal(self.now().file)} limit 1")
            return True
        return False

    def _misses_replicated_rows(self) -> bool:
        if "ON" in (
            self.settings.get("log_replica_updates"),
            self.settings.get("log_slave_updates"),
        ):
            return False
        if self.is_mariadb:
            is_replica = self._ask("show global status like 'Slave_running'")[0][1] == "ON"
            return is_replica or self.settings.get("wsrep_on") == "ON"
        with suppress(Refused):  # the missing grant is named
            return bool(self._ask("show replica status"))
        return False

    def _ask(self, sql: str) -> list[tuple[Any, ...]]:
        """Outside the snapshot."""
        with self.server.session() as connection, self.server.explained():
            (cursor := connection.cursor()).execute(sql)
            return list(cursor.fetchall())
