"""What our slots and publications cost their sources, and which slots no DAG will move again."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from elt.errors import EltError
from elt.lake import pipelines
from elt.lake.pipelines import Held
from elt.pipeline.sync import Declared


@dataclass
class Found:
    pipeline: str
    held: Held
    bytes: int | None = None  # of the log that it keeps, if it is there
    problem: str = ""
    is_abandoned: bool = False

    def as_report(self) -> dict[str, Any]:
        return {
            "dag": self.pipeline.partition("+")[0],
            "slot": self.held.slot,
            "bytes": self.bytes,
            "problem": self.problem,
            "day": f"{datetime.now(UTC):%F}",
        }


def survey(declared: Mapping[str, Declared] | None) -> list[Found]:
    """`declared` are the project's syncs. Unless they are known, each recorded slot counts as in use."""
    recorded = pipelines.read_all()
    own = [
        (n, held) for n, each in recorded.items() for held in (*each.retired, each.current) if held
    ]
    followed = {log for each in (declared or {}).values() for log in each.logs}
    found: dict[tuple[str, str], Found] = {}
    for name, conn_id in sorted(followed | {(name, held.conn_id) for name, held in own}):
        current = recorded[name].current if name in recorded else None
        in_use = current if declared is None or (name, conn_id) in followed else None
        ours = [held for pipeline, held in own if (pipeline, held.conn_id) == (name, conn_id)]
        try:
            found |= {(conn_id, f.held.slot): f for f in _on_source(name, conn_id, ours, in_use)}
        except EltError as error:
            for held in ours:
                problem = (
                    f"The source {conn_id} cannot be asked about the slot {held.slot}: {error}"
                )
                found[conn_id, held.slot] = Found(name, held, None, problem, held != in_use)
    return list(found.values())


def _on_source(name: str, conn_id: str, ours: list[Held], in_use: Held | None) -> Iterator[Found]:
    from elt.pipeline.sync import own_slots  # these import Postgres's drivers
    from elt.sources.database.log import slots
    from elt.sources.database.log.publication import Publication

    server, prefix = slots.with_log(conn_id), slots.prefix_for(name)
    listed, recorded = slots.listed(server, prefix), {held.slot: held for held in ours}
    for slot in listed.values():
        held = recorded.get(slot.name) or Held(conn_id, slot.name, slot.plugin == slots.PGOUTPUT)
        found = Found(name, held, slot.held_bytes)
        is_lost = slot.name not in recorded and own_slots.is_of_a_lost_lake(slot.name, conn_id)
        keeps = f"The source {conn_id} keeps its log for the slot {slot.name}"
        if is_lost or (slot.name in recorded and held != in_use):
            why = "whose lake is gone" if is_lost else "which no DAG uses any more"
            found.is_abandoned = True
            found.problem = f"{keeps}, {why}. That will fill its disk. To drop the slot: elt clean"
        elif slot.held_bytes > slots.TOO_MUCH_BYTES:
            fix = (
                f"Run {name}, or drop"
                if held == in_use
                else "It is of another copy of this project. Drop"
            )
            found.problem = (
                f"{keeps}, {slot.held_bytes / 2**30:.1f} GiB by now. {fix} the slot there, which "
                f"loses nothing: select pg_drop_replication_slot('{slot.name}')"
            )
        yield found
    published = next((held for held in ours if held.has_publication), None)
    if published and (danger := Publication(server, prefix).danger()):
        yield Found(name, Held(conn_id, prefix, has_publication=True), problem=str(danger))
