"""`elt verify` for a synced table."""

from pathlib import Path

from elt import readers
from elt.lake import state
from elt.pipeline import verify
from elt.pipeline.sync import Sync, engine
from elt.project import paths


def compare(plan: Sync, name: str) -> verify.Verdict:
    with paths.private_scratch() as folder, plan.open(plan.how(), folder) as source:
        table = source.table(name)
        parts = [data := table.everything()]
        if isinstance(data, Path):
            parts = (
                [readers.file_to_parquet(data, table.options).path] if data.stat().st_size else []
            )
        return verify.compare(
            plan.place(name).table,
            parts,
            table.key,
            table.options,
            deletes=table.deletes,
            may_repeat=table.may_repeat and bool(table.key),
            unlisted=table.unlisted(),
            shard=plan.place(name).shard,
        )


def repair(plan: Sync, name: str) -> None:
    state.update(*plan.place(name), proven_at=None)
    engine.sync(plan).check()  # all tables, so that they stay of one moment
