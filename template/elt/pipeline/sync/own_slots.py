"""Which of a source's replication slots are ours. Each is recorded before it is made, and only those go.

A slot's name ends in a digest of where its lake is, and one of the lake's own name. So the slot of a
lake that was lost, with all its records, is still known to a new lake in the same place.
"""

from collections.abc import Iterable, Sequence

from elt import notices
from elt.errors import EltError, NeedsAdministrator, Refused
from elt.lake import identity, pipelines, storage
from elt.lake.pipelines import Held, Pipeline
from elt.project import connections, settings
from elt.readers import private
from elt.sources.database.log import slots
from elt.sources.database.log.publication import Publication
from elt.sources.database.log.tables import Logged
from elt.sources.database.postgres import Postgres
from elt.tables import names

PLACE_DIGITS, LAKE_DIGITS = 4, 10


def record(pipeline: str, conn_id: str, tables: Iterable[str]) -> Pipeline:
    """A lake that has moved keeps its slot. One of another connection, or of version 0.3, is retired."""
    prefix, ending = slots.prefix_for(pipeline), _of_lake(identity.names()[0])

    def edit(known: Pipeline) -> None:
        fits = len(known.slot) == len(prefix) + 1 + PLACE_DIGITS + LAKE_DIGITS
        if not (fits and known.slot.endswith(ending) and known.conn_id == conn_id):
            known.retire()
            known.slot, known.has_publication = f"{prefix}_{_of_place(conn_id)}{ending}", False
            known.retired = [each for each in known.retired if each.slot != known.slot]
        known.conn_id, known.tables = conn_id, sorted(tables)

    return pipelines.change(pipeline, edit)


def plugin_for(server: Postgres, name: str) -> str:
    found = slots.listed(server, slots.prefix_of(name)).get(name)
    is_best = found and found.plugin == slots.TEST_DECODING
    return slots.TEST_DECODING if is_best else slots.best_plugin(server)


def ready(pipeline: str, server: Postgres, plugin: str, tables: Sequence[Logged]) -> slots.Slot:
    """The recorded slot, which is made if it is missing or cannot serve."""
    name, added = pipelines.read(pipeline).slot, []
    if plugin == slots.PGOUTPUT:
        pipelines.update(pipeline, has_publication=True)
        publication = Publication(server, slots.prefix_of(name))
        added = publication.to_add(tables)
        publication.change(added, f"{server.conn_id} cannot give its log yet.")
    found = slots.listed(server, slots.prefix_of(name)).get(name)
    # A slot cannot read from before its publication, and may miss what ran while that changed.
    if found and not (added or found.is_lost or found.plugin != plugin):
        return found
    slots.drop(server, name)
    slots.create(server, name, plugin)
    return slots.listed(server, slots.prefix_of(name))[name]


def drop_retired_slots(pipeline: str, server: Postgres) -> None:
    """Those on this server, which may have no room for another. Its connection may have had another id."""
    retired = pipelines.read(pipeline).retired
    for place, held in enumerate(retired):
        if held.slot in slots.listed(server, slots.prefix_of(held.slot)):
            retired[place] = Held(server.conn_id, held.slot, held.has_publication)
            pipelines.update(pipeline, retired=retired)
            slots.drop(server, held.slot)


def clear_away(pipeline: str) -> list[EltError]:
    """Removes all that is retired, and from a publication that stays, each table that it harms."""
    known, errors = pipelines.read(pipeline), []
    for held in filter(None, [*known.retired, known.current]):
        try:
            is_gone = clear(held, keep_slot=held == known.current)
        except EltError as error:
            errors.append(error)
            continue
        is_inherited = known.current == Held(held.conn_id, known.slot, has_publication=True)
        if held == known.current:
            pipelines.update(pipeline, has_publication=not is_gone)
        elif is_gone or is_inherited:
            forget(pipeline, held)
    return errors


def clear(held: Held, *, keep_slot: bool = False) -> bool:
    """Returns whether it has no publication any more."""
    if keep_slot and not held.has_publication:
        return True
    server = slots.with_log(held.conn_id)
    if not keep_slot:
        slots.drop(server, held.slot)
    if not held.has_publication:
        return True
    (publication := Publication(server, slots.prefix_of(held.slot))).clear_away()
    return not publication.exists()


def forget(pipeline: str, held: Held) -> None:
    def edit(known: Pipeline) -> None:
        known.retired = [each for each in known.retired if each != held]

    pipelines.change(pipeline, edit)


def drop_abandoned(pipeline: str, held: Held) -> str:
    """Returns what to tell the user. Our record of it goes also if its connection has gone."""
    if pipelines.read(pipeline).current == held:
        pipelines.change(pipeline, Pipeline.retire)
    try:
        connections.get(held.conn_id)
    except Refused:
        forget(pipeline, held)
        return (
            f"There is no connection {held.conn_id} any more. If its server is still there, run this on it: "
            f"select pg_drop_replication_slot('{held.slot}')"
        )
    if clear(held):
        forget(pipeline, held)
    return f"Dropped {held.slot}."


def give_up(pipeline: str) -> None:
    pipelines.change(pipeline, Pipeline.retire)
    for error in clear_away(pipeline):
        if not isinstance(error, NeedsAdministrator):
            raise error
        notices.warn(str(error))  # the slot is gone, and only they can drop the publication


def release(table: str) -> None:
    """When the last of a pipeline's tables is dropped, its slot goes."""
    for pipeline, known in pipelines.read_all().items():
        if known.tables == [table]:
            give_up(pipeline)
        if table in known.tables:
            pipelines.update(pipeline, tables=[each for each in known.tables if each != table])


def is_of_a_lost_lake(slot: str, conn_id: str) -> bool:
    """Of one that was in this lake's place, or whose warehouse this lake has taken over."""
    ending = slot.rpartition("_")[2]
    place, lake = ending[:-LAKE_DIGITS], ending[-LAKE_DIGITS:]
    if lake in map(_of_lake, identity.known_names()):
        return False
    return place == _of_place(conn_id) or lake in map(_of_lake, identity.former_names())


def _of_lake(name: str) -> str:
    return names.digest(f"{name} {settings.schema_prefix()}", LAKE_DIGITS)


def _of_place(conn_id: str) -> str:
    """Every stack's lake has the same address, so the key for hashes tells them apart."""
    try:
        key = private.key()
    except Refused:
        key = b""
    place = [key, storage.location(), settings.schema_prefix(), conn_id]
    return names.digest(repr(place), PLACE_DIGITS)
