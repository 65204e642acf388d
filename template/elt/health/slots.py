"""How much of its log each source must keep for us."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from elt.errors import EltError
from elt.lake.pipelines import Pipeline


def held_back(known: dict[str, Pipeline]) -> Iterator[dict[str, Any]]:
    for name, pipeline in known.items():
        if not pipeline.slot:
            continue
        from elt.sources.database.postgres import Postgres
        from elt.sources.database.postgres_log import TOO_MUCH_BYTES, Slot, publication_of
        from elt.sources.database.server import server_for

        try:
            server = server_for(pipeline.conn_id)
            assert isinstance(server, Postgres)
            held = Slot(server, pipeline.slot, publication_of(name)).all_held()
        except EltError as error:
            yield _entry(
                name,
                pipeline.slot,
                None,
                f"cannot be asked how much log it keeps: {error}",
                pipeline,
            )
            continue
        for slot, size in held.items():
            fix = (
                f"Run {name}, or drop"
                if slot == pipeline.slot
                else "It is of another copy of this project. Drop"
            )
            problem = (
                f"keeps {size / 2**30:.1f} GiB of log on its disk for the slot {slot}. {fix} the slot "
                f"there, which loses nothing: select pg_drop_replication_slot('{slot}')"
            )
            yield _entry(name, slot, size, problem * (size > TOO_MUCH_BYTES), pipeline)


def _entry(
    name: str, slot: str, size: int | None, problem: str, pipeline: Pipeline
) -> dict[str, Any]:
    text = problem and f"The source {pipeline.conn_id} {problem}"
    return {
        "dag": name,
        "slot": slot,
        "bytes": size,
        "problem": text,
        "day": f"{datetime.now(UTC):%F}",
    }
