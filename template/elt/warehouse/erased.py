"""`raw._elt_erased`: a copy of the lake's digests of erased values, so that a lost lake brings nobody back."""

import msgspec

from elt.lake import erasures
from elt.tables import schema
from elt.warehouse.contract import Warehouse

TABLE = "_elt_erased"
DIGESTS_IN_A_ROW = 1000


def save(target: Warehouse) -> None:
    """It only ever gains rows."""
    own = erasures.Erasures(_read(target))
    new = own.add(each for each in erasures.read().entries if not each.is_history)
    if not new:
        return
    with target.write() as session:
        session.add_missing(TABLE, {"entry": schema.TEXT}, dict(session.describe(TABLE)))
        for entry in new:
            digests = sorted(entry.digests)
            for start in range(0, len(digests), DIGESTS_IN_A_ROW):
                part = msgspec.structs.replace(
                    entry, digests={*digests[start : start + DIGESTS_IN_A_ROW]}
                )
                text = session.dialect.literal(msgspec.json.encode(part).decode())
                session.execute(f"insert into {session.dialect.raw(TABLE)} (entry) values ({text})")


def bring_back(target: Warehouse) -> bool:
    """Returns whether the lake lacked any."""
    lacking = erasures.read().add(_read(target))
    erasures.change(lambda known: known.add(lacking))
    return bool(lacking)


def _read(target: Warehouse) -> list[erasures.Entry]:
    with target.read() as session:
        rows = (
            session.execute(f"select entry from {session.dialect.raw(TABLE)}")
            if session.describe(TABLE)
            else []
        )
    (found := erasures.Erasures()).add(
        msgspec.json.decode(text, type=erasures.Entry) for (text,) in rows
    )
    return found.entries
