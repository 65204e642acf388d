"""Loads that were far outside their table's own history."""

from collections.abc import Collection, Iterable, Iterator

from elt.health import alerts
from elt.lake import activity
from elt.lake.activity import Activity
from elt.wording import in_shard


def problems(known: Iterable[Activity], tables: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each with its table."""
    for each in (each for each in known if each.table in tables):
        for found in each.open_findings:
            load = f"load of {found.partition}" if found.partition else "load"
            yield (
                each.table,
                f"raw.{in_shard(each.table, each.shard)}: Its {load} at {found.at:%Y-%m-%d %H:%M} UTC {found.what}. "
                f"To take that back: elt undo {each.table}. If it is right: elt status {each.table} --accept",
            )


def announce(tables: Collection[str]) -> None:
    """Each once."""
    found = problems(activity.read_all(), tables) if alerts.is_on() else ()
    if new := {text: table for table, text in found if not alerts.was_sent(text)}:
        named = ", ".join(f"raw.{table}" for table in dict.fromkeys(new.values()))
        if alerts.send(
            f"Unusual load: {named:.100}", "\n\n".join([*new, alerts.link("plugin/elt-status")])
        ):
            alerts.remember_sent(new)
