"""By Airflow's REST API and command line, which each version keeps. `direct.py` does the same faster."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

import msgspec

from elt.errors import Conflict

if TYPE_CHECKING:
    from elt.airflow.api_client import Api

ACTIVE = ("queued", "running")
ALL = "~"
HISTORY = ("dag_run", "log", "job", "asset_event")  # the tables that grow with each run


class Run(msgspec.Struct):
    dag_id: str
    run_id: str = msgspec.field(name="dag_run_id")
    run_type: str
    state: str
    conf: dict[str, Any] | None
    run_after: datetime
    start_date: datetime | None
    end_date: datetime | None
    data_interval_start: datetime | None
    data_interval_end: datetime | None

    def is_over_since(self, cutoff: datetime) -> bool:
        return self.state not in ACTIVE and (self.end_date or self.run_after) < cutoff


class Dag(msgspec.Struct):
    dag_id: str
    is_paused: bool
    relative_fileloc: str | None
    is_stale: bool


class XComRow(NamedTuple):
    """As a backend's `deserialize_value` takes it."""

    task_id: str
    map_index: int
    value: Any


class Metadata:
    @cached_property
    def _api(self) -> "Api":
        from elt.airflow.metadata import own_server

        return own_server.start()

    def migrate(self) -> None:
        self._command("db", "migrate")

    def delete_old_runs(self, cutoff: datetime) -> None:
        chosen = f"--clean-before-timestamp={cutoff.isoformat()}", f"--tables={','.join(HISTORY)}"
        self._command("db", "clean", *chosen, "--skip-archive", "--yes")

    def save_pool(self, name: str, slots: int, description: str, *, include_deferred: bool) -> None:
        size: dict[str, Any] = {"slots": slots, "include_deferred": include_deferred}
        if name == "default_pool":  # no more of it may change
            self._api.call("PATCH", f"pools/{name}", size, update_mask=list(size))
            return
        size["description"] = description
        if not self._api.call("PATCH", _path("pools", name), {"pool": name, **size}):
            with suppress(Conflict):  # another process has just made it
                self._api.call("POST", "pools", {"name": name, **size})

    def save_connection(self, conn_id: str, fields: Mapping[str, Any], description: str) -> None:
        """A connection that has another description is someone else's, and stays."""
        if saved := self._api.call("GET", path := _path("connections", conn_id)):
            if saved["description"] != description:
                return
            self._api.call("DELETE", path)
        given = {"connection_id": conn_id, "description": description, **fields}
        self._api.call("POST", "connections", given | {"extra": json.dumps(fields["extra"])})

    def pool_slots(self) -> dict[str, int]:
        return dict(sorted((p["name"], p["slots"]) for p in self._api.each("pools", "pools")))

    def slots_in_use(self, states: Collection[str]) -> Counter[tuple[str, str]]:
        """By pool and state."""
        used: Counter[tuple[str, str]] = Counter()
        for task in self._tasks(ALL, ALL, state=list(states)):
            used[task["pool"], task["state"]] += task["pool_slots"]
        return used

    def dags(self) -> list[Dag]:
        """Those that Airflow knows, or has known, by name."""
        found = self._api.each("dags", "dags", exclude_stale=False, order_by="dag_id")
        return msgspec.convert(list(found), list[Dag])

    def import_errors(self) -> dict[str, str]:
        """By file, as the DAG processor last saw them."""
        found = self._api.each("importErrors", "import_errors")
        return {each["filename"]: each["stack_trace"] for each in found}

    def run(self, dag_id: str, run_id: str) -> Run | None:
        found = self._api.call("GET", _path("dags", dag_id, "dagRuns", run_id))
        return msgspec.convert(found, Run) if found else None

    def runs(self) -> list[Run]:
        return msgspec.convert(list(self._api.each(f"dags/{ALL}/dagRuns", "dag_runs")), list[Run])

    def last_runs(self, dag_id: str, most: int) -> list[Run]:
        """Those that ended last, the latest first."""
        path, ended = _path("dags", dag_id, "dagRuns"), ["success", "failed"]
        page = self._api.call("GET", path, state=ended, order_by="-end_date", limit=most)
        return msgspec.convert(page["dag_runs"], list[Run]) if page else []

    def retrying_runs(self) -> list[Run]:
        """Active runs with a task that has failed, and waits for its next try or is in it."""
        again = {
            (task["dag_id"], task["dag_run_id"])
            for task in self._tasks(ALL, ALL, state=["up_for_retry", "scheduled", *ACTIVE])
            if task["state"] == "up_for_retry" or task["try_number"] > 1
        }
        return [run for ids in sorted(again) if (run := self.run(*ids)) and run.state in ACTIVE]

    def task_states(self, dag_id: str, run_id: str) -> list[tuple[str, str]]:
        return [(task["task_id"], task["state"]) for task in self._tasks(dag_id, run_id)]

    def tasks_in(self, state: str, dag_id: str, run_id: str) -> list[tuple[str, int, str | None]]:
        """Task, map index and that index's label, in the order in which they ended."""
        found = self._tasks(dag_id, run_id, state=state, order_by=["end_date", "map_index"])
        return [(task["task_id"], task["map_index"], task["rendered_map_index"]) for task in found]

    def xcom_rows(self, dag_id: str, run_id: str, key: str) -> list[XComRow]:
        """Oldest first."""
        found = self._xcom(dag_id, run_id, xcom_key=key, order_by="timestamp")
        return [XComRow(row["task_id"], row["map_index"], self._value(row)) for row in found]

    def xcom_keys(self, dag_id: str, run_id: str) -> list[tuple[str, int, str]]:
        """Task, map index and key."""
        return [(r["task_id"], r["map_index"], r["key"]) for r in self._xcom(dag_id, run_id)]

    def xcom_sizes(self) -> list[tuple[str, str, int, int]]:
        """DAG, task, values and bytes, the heaviest first."""
        values, sizes = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        for row in self._xcom(ALL, ALL):
            values[row["dag_id"], row["task_id"]] += 1
            sizes[row["dag_id"], row["task_id"]] += len(json.dumps(self._value(row)))
        return [(*task, values[task], size) for task, size in sizes.most_common()]

    def delete_old_xcom(self, cutoff: datetime, dags: Collection[str], *, dry_run: bool) -> int:
        """The rows of these DAGs' runs that ended before the cutoff. Returns how many there are."""
        over = {(run.dag_id, run.run_id) for run in self.runs() if run.is_over_since(cutoff)}
        old = [row for dag in dags for row in self._xcom(dag, ALL) if (dag, row["run_id"]) in over]
        if not dry_run:
            self.delete_task_values([_address(row) for row in old])
        return len(old)

    def task_values(self, dags: Collection[str]) -> Iterator[tuple[str, Any, Any]]:
        """XCom values and rendered arguments: the DAG, the JSON, and what `delete_task_values` takes."""
        for dag in dags:
            for row in self._xcom(dag, ALL):
                yield dag, self._value(row), _address(row)
            for task in self._tasks(dag, ALL):
                path, index = _record_of(task)
                found = self._api.call("GET", f"{path}/{index}" if index >= 0 else path)
                if found and found["rendered_fields"]:  # they go only with the task's record
                    yield dag, found["rendered_fields"], (path, index)

    def unseen_values(self, dag_id: str) -> list[Any]:
        """Airflow 3.4 keeps the values of earlier tries, and does not show them. They go with the task's record."""
        ended = self._tasks(dag_id, ALL, state=["success", "failed", "skipped"])
        return [_record_of(task) for task in ended if task["try_number"] > 1]

    def delete_task_values(self, addresses: Collection[Any]) -> None:
        for path, index in addresses:
            self._api.call("DELETE", path, map_index=index)

    def _command(self, *arguments: str) -> None:
        from elt.airflow.metadata import own_server

        own_server.command(*arguments)

    def _tasks(self, dag_id: str, run_id: str, **query: Any) -> Iterator[Any]:
        path = _path("dags", dag_id, "dagRuns", run_id, "taskInstances")
        return self._api.each(path, "task_instances", **query)

    def _xcom(self, dag_id: str, run_id: str, **query: Any) -> Iterator[Any]:
        path = _path("dags", dag_id, "dagRuns", run_id, "taskInstances", ALL, "xcomEntries")
        return self._api.each(path, "xcom_entries", **query)

    def _value(self, row: Mapping[str, Any]) -> Any:
        path, index = _address(row)
        return (self._api.call("GET", path, map_index=index) or {}).get("value")


def _record_of(task: Mapping[str, Any]) -> tuple[str, int]:
    run = "dags", task["dag_id"], "dagRuns", task["dag_run_id"]
    return _path(*run, "taskInstances", task["task_id"]), task["map_index"]


def _address(row: Mapping[str, Any]) -> tuple[str, int]:
    task = "dags", row["dag_id"], "dagRuns", row["run_id"], "taskInstances", row["task_id"]
    return _path(*task, "xcomEntries", row["key"]), row["map_index"]


def _path(*parts: str) -> str:
    return "/".join(quote(part, safe="") for part in parts)
