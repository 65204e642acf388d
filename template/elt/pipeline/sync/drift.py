"""What migrations have done to a database's table since its last read, as far as the catalogue proves it.

A name outranks a number. So when a new table or column takes an old one's name, we follow the name, as the
application's own queries do.
"""

import re
from collections.abc import Collection, Mapping, Sequence

from msgspec import structs

from elt import notices, readers
from elt.errors import BadKey, MassDelete, Missing, Option, Refused, TypeConflict
from elt.lake import erasures, state
from elt.lake.state import Origin, TableState
from elt.pipeline.sync.plans import Place
from elt.sources.database import Rows, Table
from elt.tables import names


def locate(
    table: Table, origin: Origin, renamed: Mapping[str, str], listed: Collection[str]
) -> None:
    """Gives it the name that it has now. `listed` are the DAG's tables, which no other can become."""
    try:
        table.names()
    except Missing as missing:
        said = [new for new, old in renamed.items() if old.rpartition(".")[2] == table.known_as]
        proven = origin.id and table.server.table_named(table.schema, origin.id)
        for name in filter(None, [*said, proven, origin.name]):
            if name not in listed and _has(
                table, name.rpartition(".")[2] if name in said else name
            ):
                return
        table.name = table.known_as
        raise missing from None


def _has(table: Table, name: str) -> bool:
    table.name = name
    try:
        table.names()
    except Missing:
        return False
    return True


def renames(rows: Rows, whole: TableState, origin: Origin) -> dict[str, str]:
    """Each column's new name with the one that it is stored under. A shard also follows the others' renames."""
    if not isinstance(rows, Table):
        return {}
    identity, has = rows.described.identity, {*map(names.column_name, rows.names())}
    found = {new: old for new, old in whole.renamed.items() if new in has and old not in has}
    for column, number in identity.numbers.items() if identity.id == origin.id else ():
        new, old = names.column_name(column), origin.numbers.get(number)
        if (
            old
            and new in has
            and old not in {*has, *found.values()}
            and new not in origin.numbers.values()
        ):
            found[new] = old
    return found


def _family(kind: str) -> str:
    """Within one, a value keeps its spelling."""
    plain = kind.lower()
    return (
        "number"
        if re.search("int|serial|numeric|decimal", plain)
        else "text"
        if re.search("char|text", plain)
        else plain.partition("(")[0]
    )


class Drift:
    """Of one table, in one shard or none."""

    def __init__(self, rows: Rows, place: Place, whole: TableState, own: TableState) -> None:
        self.rows, self.place, self.whole, self.before = rows, place, whole, own.origin
        self.renamed = renames(rows, whole, own.origin)

    def now(self, options: readers.Options, key: Sequence[str], read_again: str) -> Origin:
        if not isinstance(rows := self.rows, Table):
            return Origin(read_again=read_again)
        described, stored = rows.described, options.stored_name
        is_primary = bool(key) and {*key} == {*map(stored, described.key)}
        return Origin(
            described.identity.id,
            rows.name,
            {number: stored(column) for column, number in described.identity.numbers.items()},
            {stored(column): described.own_types.get(column, "") for column in rows.names()},
            sorted(key) if is_primary else self.before.primary_key,
            read_again,
        )

    def is_proven(self, now: Origin) -> bool:
        """Whether a column that has gone is known not to be one that has come."""
        return bool(now.id) and now.id == self.before.id

    def remember_renames(self) -> list[str]:
        """Before any row is stored under them. Returns a line for each new one."""
        new = {
            name: old for name, old in self.renamed.items() if self.whole.renamed.get(name) != old
        }
        if new:
            state.change(self.place.table, lambda known: known.renamed.update(new))
        return [
            f"the source has renamed {old} to {name}, which keeps its old name here"
            for name, old in new.items()
        ]

    def check_private(self, now: Origin, options: readers.Options) -> None:
        """A private column that has made way for another of its name is still private."""
        kept = {*options.private, *map(options.stored_name, options.keep_columns)}
        for number, column in now.numbers.items() if self.is_proven(now) else ():
            if (old := self.before.numbers.get(number)) in options.private and column not in kept:
                option = "drop_columns" if options.is_dropped(str(old)) else "hash_columns"
                raise Refused(
                    f"The source has renamed the private column {old} to {column}. Nothing was stored. Add that to ",
                    Option(option), ", or if it is safe to store, to ", Option("keep_columns"), ".",
                )  # fmt: skip

    def check_erased(self, now: Origin, options: readers.Options) -> None:
        """An erased person is known by a value, and a migration may have given them another."""
        for column in {
            column for rule in options.erased for column in rule.columns
        } & self.before.types.keys():
            old, new = self.before.types[column], now.types.get(column, self.before.types[column])
            if _family(old) != _family(new) and not notices.is_full_run():
                raise Refused(
                    f"In the source of raw.{self.place}, {column} has changed from {old} to {new}. People were erased by its old "
                    f"values, and might come back. If the source still has them, erase them again with `elt erase "
                    f"{self.place.table}.{column}=NEW_VALUE`. Then run the DAG once with --full."
                )

    def carry_erasures(self) -> None:
        """A schema that was renamed is a new shard, with the same people."""
        if self.before.id or not (self.place.shard and isinstance(self.rows, Table)):
            return
        own, shards = (
            self.rows.described.identity.id,
            {e.shard for e in erasures.read().entries if e.shard},
        )
        same = {
            name for name in shards if own and state.read(self.place.table, name).origin.id == own
        }

        def edit(known: erasures.Erasures) -> None:
            copies = (
                structs.replace(e, shard=self.place.shard) for e in known.entries if e.shard in same
            )
            known.entries += [each for each in copies if each not in known.entries]

        if same:
            erasures.change(edit)

    def causes_of(
        self, error: Refused, now: Origin, options: readers.Options, key: Sequence[str]
    ) -> list[str]:
        """The changes that could have led to it."""
        if (
            isinstance(error, BadKey)
            and isinstance(self.rows, Table)
            and sorted(key) == self.before.primary_key
        ):
            primary = list(map(options.stored_name, self.rows.described.key))
            if {*primary} != {*key}:
                return [
                    f"the primary key is now {', '.join(primary) or 'none'}, and was {', '.join(key)}"
                ]
        suspects = (
            now.types
            if isinstance(error, TypeConflict)
            else key
            if isinstance(error, MassDelete)
            else ()
        )
        return [
            f"the {'key' if column in key else 'column'} {column} has changed from {old} to {now.types[column]}"
            for column in suspects
            if (old := self.before.types.get(column)) and old != now.types.get(column, old)
        ]

    def unlike_other_shards(self, now: Origin) -> tuple[list[str], list[str]]:
        """For a new shard: the columns that it lacks, and those that only it has. One is empty if any shard fits."""
        lost, gained = list[str](), list[str]()
        for shard in (
            () if self.before.types else sorted(self.whole.shards.keys() - {self.place.shard})
        ):
            theirs = state.read(self.place.table, shard).origin.types
            lost, gained = (
                [c for c in theirs if c not in now.types],
                [c for c in now.types if c not in theirs],
            )
            if not (lost and gained):
                break
        return lost, gained
