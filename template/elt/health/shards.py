"""How each shard of a sync has fared."""

from collections.abc import Collection, Mapping
from typing import Any

from elt.lake.pipelines import Pipeline


def survey(
    recorded: Mapping[str, Pipeline], tables: Collection[str], dags: Collection[str]
) -> list[dict[str, Any]]:
    """Of the DAGs that are still there, and fill any of these raw tables."""
    return [
        {
            "dag": dag,
            "shard": name,
            "tables": pipeline.sharded_tables,
            "synced_at": shard.synced_at and shard.synced_at.isoformat(),
            "problem": shard.problem
            and f"The shard {name} of {dag} is behind, and keeps its last rows. {shard.problem}",
        }
        for owner, pipeline in sorted(recorded.items())
        if (dag := owner.partition("+")[0]) in dags and {*pipeline.sharded_tables} & {*tables}
        for name, shard in sorted(pipeline.shards.items())
    ]
