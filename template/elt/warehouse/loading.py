"""Takes a partition's newest file from the lake, and first has the table follow that file's options."""

from functools import partial

from msgspec import structs

from elt.lake import candidate
from elt.lake.records import one_step
from elt.ref import Loaded, Ref
from elt.warehouse import commit, earlier_loads, forgetting


def load(ref: Ref, *, accept: bool = False, keep_refused: bool = True) -> Loaded:
    """With `accept`, it takes a file that was held back. One that is refused may be kept for a person."""
    while True:
        with candidate.newest(ref, for_load=True) as found:
            if accept and found.ref.checksum == ref.checksum:
                found.note = structs.replace(found.note, force=True)
                found.is_insisted_on = True
            with one_step("load"):
                loaded = commit.commit(
                    found, keep_refused=keep_refused, prepare=partial(_prepare, found)
                )
            # A newer file may have come meanwhile, and even have been loaded before this one.
            if loaded.skipped or found.is_newest():
                return loaded


def _prepare(found: candidate.Candidate) -> dict[str, bool]:
    if found.note.hashed is not None and not found.note.is_repair:
        forgetting.follow_private(found.ref.table, found.note.private, found.note.hashed)
    return earlier_loads.follow_options(found)
