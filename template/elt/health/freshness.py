"""Holds each raw table's last load against the `freshness` of its dbt source."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from elt.errors import Refused
from elt.health import alerts
from elt.health.tables import TableStatus
from elt.project import Project
from elt.transform import sources
from elt.wording import in_shard

UNITS = ("minute", "hour", "day")


def stale(
    project: Project, tables: list[TableStatus], shards: list[dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    """A table that was never loaded is not stale: its pipeline has not begun.

    A quiet shard is no more stale than a quiet customer is. So a shard goes by when it was last read.
    """
    loaded = {each.table: each.loaded_at for each in tables}
    for source in sources.raw_tables(project):
        rules = [
            rule for key in ("warn_after", "error_after") if (rule := source.freshness.get(key))
        ]
        if not (limits := {_length(rule, source.file): rule for rule in rules}):
            continue
        times = {"": loaded.get(source.table)} | {
            each["shard"]: datetime.fromisoformat(each["synced_at"])
            for each in shards
            if each["synced_at"] and source.table in each["tables"]
        }
        rule = limits[min(limits)]
        for shard, last in times.items():
            if last and datetime.now(UTC) - last > min(limits):
                name, what = (
                    in_shard(source.table, shard),
                    "not been read" if shard else "had no new data",
                )
                yield {
                    "table": name,
                    "loaded_at": last.isoformat(),
                    "problem": f"raw.{name} has {what} since {last:%Y-%m-%d %H:%M} UTC, "
                    f"and its rule allows {rule['count']} {rule['period']}s. Check that its DAG is on "
                    f"and that the source still changes, or change `freshness` in {source.file}.",
                }


def announce(report: dict[str, Any]) -> None:
    """One message for all that are new. A table is named again only after another load, and a slot each day."""
    events = {f"stale {each['table']} {each['loaded_at']}": each for each in report["stale"]}
    events |= {f"slot {e['slot']} {e['day']}": e for e in report["logs"] if e["problem"]}
    events |= {
        f"backup {datetime.now(UTC):%F}": e for e in report.get("backups", ()) if e["problem"]
    }
    new = {event: each for event, each in events.items() if not alerts.was_sent(event)}
    if new:
        tables = ", ".join(
            each.get("slot") or each.get("target") or f"raw.{each['table']}"
            for each in new.values()
        )
        lines = [*(each["problem"] for each in new.values()), alerts.link("plugin/elt-status")]
        title = "Stale" if all("table" in each for each in new.values()) else "Needs a look"
        if alerts.send(f"{title}: {tables:.100}", "\n\n".join(lines)):
            alerts.remember_sent(new)


def _length(rule: Any, file: str) -> timedelta:
    if not (
        isinstance(rule, dict)
        and rule.get("period") in UNITS
        and isinstance(rule.get("count"), int)
    ):
        raise Refused(f"Write the freshness in {file} like error_after: {{count: 2, period: day}}.")
    return timedelta(**{f"{rule['period']}s": rule["count"]})
