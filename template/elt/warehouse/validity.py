"""In a history, a version is valid until the next one of its row begins.

The lake's files only ever gain versions. So the load works out `_valid_to`, and no query has to.
"""

from collections.abc import Sequence

from elt.tables import names
from elt.warehouse.sessions import Load, Writer

KEY = [names.ROW_KEY, names.VERSION]
MOST_KEYS_NAMED = 2000


def end_versions(session: Writer, table: str, loads: Sequence[Load], only_adds: bool) -> None:
    """After these have been merged."""
    if not any(load.file.rows for load in loads) or (only_adds and _is_first_state(loads[0])):
        return
    dialect, (target, own) = session.dialect, session.aliased(table)
    key, version, start, end = map(dialect.quote, (*KEY, names.VALID_FROM, names.VALID_TO))
    touched = _touched(session, table, loads[0]) if only_adds else "true"
    following = (
        f"select {key} as its_key, {version} as its_version, "
        f"lead({start}) over (partition by {key} order by {version}) as its_end "
        f"from {dialect.raw(table)} as _elt_versions where {touched}"
    )
    session.execute(
        f"update {target} set {end} = its_end, {dialect.loaded_at_column} = {session.moment(loads[-1].loaded_at)} "
        f"from ({following}) as _elt_next where {own}.{key} = its_key and {own}.{version} = its_version "
        f"and ({end} <> its_end or ({end} is null and its_end is not null) or ({end} is not null and its_end is null))"
    )


def _is_first_state(load: Load) -> bool:
    """All of its versions begin together, so none follows another."""
    if not load.is_first:
        return False
    starts = set[object]()
    for (values,) in load.file.batches([names.VALID_FROM]):
        starts.update(values.unique().to_pylist())
        if len(starts) > 1:
            return False
    return True


def _touched(session: Writer, table: str, load: Load) -> str:
    """Few keys are spelled out, because only then does a warehouse skip the other rows."""
    dialect, key = session.dialect, session.dialect.quote(names.ROW_KEY)
    if load.file.rows > MOST_KEYS_NAMED:
        is_new = f"{dialect.loaded_at_column} = {session.moment(load.loaded_at)}"
        return f"{key} in (select {key} from {dialect.raw(table)} as _elt_new where {is_new})"
    keys = {each for (batch,) in load.file.batches([names.ROW_KEY]) for each in batch.to_pylist()}
    return f"{key} in ({', '.join(map(dialect.literal, sorted(keys)))})"
