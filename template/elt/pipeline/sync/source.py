"""What a kind of source provides. The engine does all else: the lake, the warehouse, retries and guards."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import msgspec
import pyarrow as pa

from elt import readers
from elt.errors import Refused
from elt.lake.row_sets import NO_DIGESTS, RowSets
from elt.lake.state import Origin
from elt.pipeline.sync.changelog import Changelog
from elt.pipeline.sync.commits import READ_AGAIN
from elt.ref import Synced

P = TypeVar("P", bound=msgspec.Struct)


@dataclass
class Earlier:
    """The versions that a table's history has already."""

    compared_at: datetime | None  # no new one may begin before that
    files: Callable[[], dict[int, Path]]


@dataclass
class Logged:
    """What a source's log says of a table's rows since a place in it, for their history."""

    files: list[Path]  # rows in the order of their commits. See `versions.py`.
    place: dict[str, Any]  # from which it goes on, as JSON has it
    at: datetime  # by the source's clock, when it stood still
    doubt: str = ""  # why rows may have changed with no trace in the log
    is_broken: bool = False  # it is certain that versions could have been missed


class Table(ABC, Generic[P]):
    """One table of a source. `P` says where its changes begin, and each of its fields has a default."""

    position: type[P]
    may_repeat: ClassVar[bool] = (
        True  # whether one read may have a key twice. The last row then counts.
    )

    is_reshaped = False  # in this run, so that rows are read again which have not changed

    def __init__(
        self, key: Sequence[str] | None, options: readers.Options, origin: str, *, deletes: bool
    ) -> None:
        """`origin` is shown in the status, so it has no secret. With `deletes`, rows that are gone are removed."""
        self.key = list(map(options.stored_name, [key] if isinstance(key, str) else key or ()))
        self.options, self.origin, self.deletes = options, origin, deletes

    @abstractmethod
    def everything(self) -> Any:
        """All rows: as for `lake.write`, or a file of JSON Lines."""

    @abstractmethod
    def changes(self, log: Changelog, since: P) -> P | None:
        """Adds them to the log, and returns where the next begin. None if it cannot vouch for them."""

    def now(self) -> P:
        """Asked before `everything`. Any change that this may miss comes after that position."""
        return self.position()

    def make_equal(self, log: Changelog, since: P) -> P:
        """At first, and whenever `changes` will not do. A source that can tell where it differs reads less."""
        position = self.now()
        log.make_equal(log.latest(self.everything()), deletes=self.deletes)
        return position

    def prepare(self, log: Changelog, since: P) -> None:
        """Before the source's moment, so this may wait for the warehouse."""

    def why_read_again(self) -> str:
        """If all of its rows must make way for new ones, which may have other types."""
        return ""

    def read_again(self, log: Changelog, why: str) -> None:
        if not self.deletes:
            raise Refused(
                f"raw.{log.name} must be read again, because {why}. That would lose the deleted rows "
                f"which it keeps. Undo that change, or {READ_AGAIN}."
            )
        log.start_again(why)

    def explained(self, error: Refused) -> Refused:
        """With the change of the source that has caused it."""
        return error

    def described(self) -> Origin | None:
        """What its catalogue says, to be kept once all that was read has committed."""
        return None

    def follow_versions(self, place: dict[str, Any]) -> None:
        """Before the source's moment, if the table has a history. `place` is that of the last `Logged`."""

    def versions(self, sets: RowSets, earlier: Earlier) -> Logged | None:
        """After `changes` or `make_equal`. With None, the history gets the rows that this run has seen."""
        return None

    def unlisted(self) -> pa.Table:
        """Digests of the keys that the source has, and leaves out of `everything`."""
        return NO_DIGESTS


@dataclass
class Run:
    id: str = ""  # with one, a long wait may raise `Later`, and the next call goes on
    synced: dict[str, Synced] = field(default_factory=dict)  # so far, by raw table


class Source(ABC):
    # Whether others wait while it is read. Then all its tables are read first, and loaded afterwards.
    is_held: ClassVar[bool] = False

    @abstractmethod
    def table(self, name: str) -> Table[Any]:
        """By its name in the plan's `keys`."""

    def begin(self, run: Run, tables: list[str]) -> list[str]:
        """Returns those that this run has still to read."""
        return tables

    def moment(self, tables: Mapping[str, Table[Any]]) -> AbstractContextManager[object]:
        """Within it, these tables stand still."""
        return nullcontext()

    def was_migrated(self, name: str) -> bool:
        """Since this table's columns were listed. It is then read again, rather than refused."""
        return False

    def end(self, *, has_failed: bool) -> None:  # noqa: B027
        """Once all that was read has committed, so that the source may forget those changes."""
