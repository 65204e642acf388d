"""Whether the lake, the warehouse and the DAGs still agree on which tables there are."""

from collections.abc import Collection, Iterator, Mapping

from elt import lake
from elt.lake import identity, state, versions
from elt.pipeline.sync import Declared
from elt.project import Project, settings
from elt.ref import Ref
from elt.transform import sources
from elt.warehouse.ledger import Entry
from elt.wording import counted


def lost(
    ledger: list[Entry], filled_by: str | None, relations: set[tuple[str, str]]
) -> Iterator[str]:
    """`relations` are empty if they are not known."""
    in_lake: dict[str, list[Ref]] = {}
    for ref in lake.contents():
        in_lake.setdefault(ref.table, []).append(ref)
    if filled_by and filled_by not in identity.known_names():
        yield (
            f"The warehouse was filled from another lake than {lake.location()}, or that lake is gone. Name "
            "it in AIRFLOW_CONN_LAKE, or restore it. Only if it is gone for good, run: elt reload --take-over"
        )
        return
    busy = {table for table, known in state.read_all().items() if known.incomplete}
    loaded = {
        row.table
        for row in ledger
        if not relations or (settings.raw_schema(), row.table) in relations
    }
    if unloaded := sorted(
        table for table in in_lake.keys() - loaded - busy if any(map(_was_loaded, in_lake[table]))
    ):
        yield f"The warehouse lacks {_named(unloaded)}, which the lake has. To load that: elt reload"
    stored = {(ref.table, ref.partition) for refs in in_lake.values() for ref in refs}
    if unkept := sorted(
        {row.table for row in ledger if (row.table, row.partition) not in stored} - busy
    ):
        yield (
            f"The lake lacks files of {_named(unkept)}, so a lost warehouse could not get those rows back. "
            "Restore the files, or read the source again: run the DAG with --full."
        )


def without_a_dag(
    project: Project, loaded: Collection[str], declared: Mapping[str, Declared]
) -> Iterator[str]:
    """Tables that were synced, and whose models would go on showing their last rows as current."""
    kept = {table for each in declared.values() for table in each.tables}
    synced = {table for table, known in state.read_all().items() if known.is_synced}
    if not (left := synced.intersection(loaded) - kept):
        return
    for source in sources.raw_tables(project):
        if source.table in left and not source.is_frozen:
            yield (
                f"No DAG syncs raw.{source.table} any more, so its models show old rows. Put it back into its "
                f"DAG. Or delete its models and its entry in {source.file}, and run: elt drop {source.table}. "
                "To keep it as it is, put `meta: {frozen: true}` under that entry's `config`."
            )


def _was_loaded(ref: Ref) -> bool:
    """A file that still waits for its first load is no loss. Nor is someone else's, with no record or state."""
    record = versions.read(ref)
    return bool(
        record.current or (not record.offered and state.read(ref.table) != state.TableState())
    )


def _named(tables: list[str]) -> str:
    more = f" and {counted(len(tables) - 5, 'more table')}" if tables[5:] else ""
    return ", ".join(f"raw.{table}" for table in tables[:5]) + more
