"""Finds the rows that bring a merged table in line with a log whose past has changed, as by an undo.

The keys whose rows differ between the old files and the new ones are deleted, and all of their rows are
merged again, in order. Without the old files, the table is emptied and the whole log is merged.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec import structs

from elt.errors import Refused
from elt.lake import candidate, layout, versions
from elt.lake.candidate import Candidate
from elt.lake.row_sets import RowSets
from elt.migrations import synced_tables
from elt.readers.columns import FileColumns
from elt.tables.partitions import number_of
from elt.warehouse.ledger import Entry


class Replay:
    def __init__(
        self,
        opened: ExitStack,
        table: str,
        entries: Mapping[str, Entry],
        files: Sequence[Candidate],
        gone: Collection[str],
    ) -> None:
        """It adds to `files` and `gone` each other partition in which the lake has moved on."""
        self.opened, self.table, self.entries = opened, table, entries
        self.files, self.gone, self.staying = list(files), set(gone), list[Candidate]()
        for name in sorted(entries.keys() - self.gone - {each.ref.partition for each in files}):
            self._add(entries[name])

    @property
    def log(self) -> list[Candidate]:
        return sorted([*self.files, *self.staying], key=lambda each: each.ref.partition)

    def everything(self, key: list[str]) -> list[tuple[str, Path]]:
        """Each with its partition."""
        return [(each.ref.partition, _unique(each, key)) for each in self.log]

    def differences(
        self, key: list[str], earlier: Mapping[str, Path]
    ) -> list[tuple[str, Path]] | None:
        """`earlier` has old files by their checksums. None if it and the lake both lack one."""
        changed = self.entries.keys() & {*self.gone, *(each.ref.partition for each in self.files)}
        old = {}
        for entry in (self.entries[name] for name in sorted(changed) if self.entries[name].rows):
            if not (file := earlier.get(entry.checksum) or self._replaced(entry)):
                return None
            old[entry.partition] = file
        sets = self.opened.enter_context(RowSets.open(None, key))
        sides = [*old.items(), *((each.ref.partition, each.file) for each in self.files)]
        if not sides:
            return []
        rows = " union all ".join(
            f"select {number_of(name)} as part, key, fingerprint, {side} as side from {sets.rows(file)}"
            for side, (name, file) in zip(
                [-1] * len(old) + [1] * len(self.files), sides, strict=True
            )
        )
        sets.db.execute(
            f"create table touched as select key from ({rows}) group by part, key, fingerprint having sum(side) <> 0"
        )

        def touched(file: Path) -> Path:
            return sets.only(
                file, f"select position from {sets.rows(file)} semi join touched using (key)"
            )

        steps = [(name, sets.as_deleted(touched(file))) for name, file in old.items()]
        steps += [(name, touched(file)) for name, file in self.everything(key)]
        return [(name, file) for name, file in steps if FileColumns(file).rows]

    def _add(self, entry: Entry) -> None:
        record = versions.read(ref := layout.place(self.table, entry.partition))
        # A load that was killed may have committed the file that still waits.
        is_offered = record.offered and record.offered.checksum == entry.checksum
        found = self.opened.enter_context(
            candidate.newest(ref) if is_offered else candidate.last_accepted(ref)
        )
        if found and found.ref.checksum == entry.checksum:
            self.staying.append(found)
        elif found:
            as_repair(found, entry)
            self.files.append(found)
        elif not entry.rows or (record.steps and not record.current):
            self.gone.add(entry.partition)
        else:
            raise Refused(
                f"The lake lacks {entry.partition} of raw.{self.table}. Restore that file, or run the DAG with --full."
            )

    def _replaced(self, entry: Entry) -> Path | None:
        record = versions.read(ref := layout.place(self.table, entry.partition))
        for version in filter(None, [record.current, record.offered, *record.replaced]):
            if version.checksum == entry.checksum:
                found = self.opened.enter_context(candidate.kept(ref, version))
                return found.file if found else None
        return None


def as_repair(old: Candidate, entry: Entry | None) -> None:
    """The ledger keeps when and where the file was read."""
    old.note = structs.replace(old.note, is_repair=True, force=True)
    if entry:
        old.note = structs.replace(old.note, read_at=entry.read_at, origin=entry.source or "")


def _unique(file: Candidate, key: list[str]) -> Path:
    return file.file if file.note.key else synced_tables.last_of_each_key(file.file, key)
