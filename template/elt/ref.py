"""The notes that tasks pass through XCom. Stored values name these classes and their fields."""

from dataclasses import dataclass, field, replace

from elt.wording import counted, in_shard


@dataclass(frozen=True)
class Ref:
    """One partition of one table, as a Parquet file in the lake."""

    path: str
    table: str
    partition: str
    rows: int
    checksum: str


@dataclass(frozen=True)
class Loaded:
    """What a load did. `skipped` means that the warehouse already held the file."""

    table: str
    partition: str
    rows: int
    skipped: bool
    changes: list[str]
    warnings: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        outcome = "already loaded" if self.skipped else "loaded"
        head = f"raw.{self.table} {self.partition}: {counted(self.rows, 'row')} {outcome}"
        if self.skipped and self.changes and not self.rows:
            head = f"raw.{self.table} {self.partition}: not loaded"
        return "\n  ".join([head, *self.changes, *(f"warning: {w}" for w in self.warnings)])


@dataclass(frozen=True)
class Built:
    """What a `dbt build` did."""

    models: int
    tests: int
    warnings: int

    def __str__(self) -> str:
        if not (self.models or self.tests or self.warnings):
            return "dbt: every model is up to date"
        return f"dbt: {counted(self.models, 'model')} built, {counted(self.tests, 'test')} passed, {self.warnings} warned"


@dataclass(frozen=True)
class Synced:
    """What one run of a sync did to one table."""

    table: str
    changed: int
    deleted: int
    cursor: str
    changes: list[str]
    shard: str = ""

    def after(self, earlier: "Synced | None") -> "Synced":
        """Together with an earlier part of the same run."""
        if not earlier:
            return self
        changes = list(dict.fromkeys([*earlier.changes, *self.changes]))
        changed, deleted = earlier.changed + self.changed, earlier.deleted + self.deleted
        return replace(self, changed=changed, deleted=deleted, changes=changes)

    def __str__(self) -> str:
        counts = {"new or changed": self.changed, "deleted": self.deleted}
        done = ", ".join(f"{counted(rows, 'row')} {what}" for what, rows in counts.items() if rows)
        until = f", up to {self.cursor}" if self.cursor else ""
        name = in_shard(self.table, self.shard)
        return "\n  ".join([f"raw.{name}: {done or 'no changes'}{until}", *self.changes])
