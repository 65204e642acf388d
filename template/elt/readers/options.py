"""What a file cannot say about itself, and the limits that every reader keeps."""

import codecs
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from elt.errors import Option, Refused
from elt.tables import names, schema
from elt.wording import counted

MAX_LINE = 2**20  # characters in a line or a field of CSV
MAX_RECORD = 16 * 2**20  # characters in one JSON record
MAX_NESTING = 64

Earlier = Mapping[str, Mapping[str, Sequence[str]]]

_NO_OPTIONS = ("earlier", "retyped", "holds_column", "holds_field", "erased", "for_any_table")

CHOICES = {
    "format": ("csv", "tsv", "json", "jsonl", "xlsx", "parquet"),
    "decimal": (".", ","),
    "date_order": ("dmy", "mdy", "ymd"),
    "totals": ("skip", "keep"),
    "merged_cells": ("fill", "first"),
}
SUFFIXES = {name: name for name in CHOICES["format"]} | {"ndjson": "jsonl", "tab": "tsv"}


def unpacked_limit(packed_bytes: int) -> int:
    return max(256 * 2**20, 200 * packed_bytes)


def too_large_unpacked(limit: int) -> Refused:
    return Refused(
        f"It unpacks to more than {limit // 2**20:,} MiB, the limit for a file of its size. "
        "If that is right, unpack it first, or save it as CSV."
    )


@dataclass(frozen=True)
class Options:
    format: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    no_quotes: bool | None = None  # False also takes quotes that seem to enclose whole rows
    header_line: int | None = None  # counted from 1; 0 for no header
    skip_rows: int | None = None  # below the header
    skip_footer: int | None = None
    totals: str | None = None
    columns: Sequence[str] | None = None
    types: Mapping[str, str] = field(default_factory=dict)
    decimal: str | None = None
    date_order: str | None = None
    null_words: Sequence[str] = ()
    sheet: str | None = None
    member: str | None = None  # a pattern for the files of an archive
    pgp_key: str = "pgp"  # a connection
    merged_cells: str | None = None
    drop_columns: Sequence[str] = ()
    hash_columns: Sequence[str] = ()
    keep_columns: Sequence[str] = ()  # though they are named like credentials
    renamed: Mapping[str, str] = field(default_factory=dict)  # each new name, with the old one
    row_security: bool | Sequence[str] = False  # whether a database may hide rows, or in which
    # No option: whether the table holds a credential already. With None, no column is withheld.
    holds_column: Callable[[str], bool] | None = None
    # No option: the same for the fields inside JSON. See `credential_fields.py`.
    holds_field: Callable[[str], bool] | None = None
    # No option: private columns that are named for several tables, so that this one may never have them.
    for_any_table: Collection[str] = ()
    # No option: the rules of `erasure.py` that hold for the table.
    erased: Sequence[Any] = ()
    # No option: what the table's earlier files have shown of each column.
    earlier: Earlier = field(default_factory=dict)
    # No option: the `decimal` or `date_order` that `elt retype` has given a column.
    retyped: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @classmethod
    def names(cls) -> list[str]:
        return [option.name for option in fields(cls) if option.name not in _NO_OPTIONS]

    @classmethod
    def of(cls, given: Mapping[str, Any], earlier: Earlier | None = None) -> "Options":
        known = cls.names()
        if unknown := sorted(set(given) - {*known, "retyped"}):
            raise Refused(f"There is no option `{unknown[0]}`. There are: {', '.join(known)}.")
        return cls(**given, earlier=earlier or {})

    def __post_init__(self) -> None:
        for option, allowed in CHOICES.items():
            if getattr(self, option) not in (None, *allowed):
                raise Refused("The option ", Option(option), f" takes one of {list(allowed)}.")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise Refused(f"There is no encoding {self.encoding!r}. Try 'cp1252'.") from None
        if self.delimiter is not None and (
            len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n'
        ):
            raise Refused(
                "The option ", Option("delimiter"), " takes one ASCII character, such as ';'."
            )
        if not isinstance(self.no_quotes, bool | None):
            raise Refused("The option ", Option("no_quotes"), " takes True or False.")
        for option in ("null_words", "columns", "drop_columns", "hash_columns", "keep_columns"):
            words = getattr(self, option) or ()
            if isinstance(words, str) or not all(isinstance(word, str) for word in words):
                raise Refused(Option(option), " takes a list of text, such as ['a', 'b'].")
        if vague := [each for each in (*self.drop_columns, *self.hash_columns) if ".*." in each]:
            raise Refused(
                f"To drop or hash {vague[0]}, give its whole path, with the keys in place of the star."
            )
        for option in ("header_line", "skip_rows", "skip_footer"):
            if (getattr(self, option) or 0) < 0:
                raise Refused("The option ", Option(option), " cannot be negative.")
        for column, kind in self.types.items():
            if not schema.parse_type(str(kind)):
                simple = ", ".join(map(str, schema.SIMPLE_TYPES))
                raise Refused(f"{kind!r}, for {column!r}, is no type. Use {simple}, decimal(p,s).")
        self._check_renamed()

    def _check_renamed(self) -> None:
        pairs = self.renamed.items() if isinstance(self.renamed, Mapping) else [(None, None)]
        if not all(isinstance(name, str) and name.strip() for pair in pairs for name in pair):
            raise Refused(
                "Write the option like ", Option("renamed", {"new name": "old name"}), "."
            )
        if both := self.old_names.keys() & self.old_names.values():
            raise Refused(
                f"{min(both)!r} is both a new and an old name in ", Option("renamed"),
                ". Give each new name the one that the table has.",
            )  # fmt: skip

    @cached_property
    def old_names(self) -> dict[str, str]:
        return {names.column_name(new): names.column_name(old) for new, old in self.renamed.items()}

    def stored_name(self, column: str) -> str:
        """An option may name a column that was renamed by either of its names."""
        name = names.column_name(column)
        return self.old_names.get(name, name)

    @cached_property
    def private(self) -> set[str]:
        """The columns that an option drops or hashes."""
        return set(map(self.stored_name, [*self.drop_columns, *self.hash_columns]))

    @cached_property
    def hashed(self) -> set[str]:
        return {column for column in self.private if not self.is_dropped(column)}

    def for_column(self, column: str) -> "Options":
        own = self.retyped.get(names.column_name(column)) if self.retyped else None
        return replace(self, **own) if own else self

    def is_dropped(self, column: str) -> bool:
        is_named = self.stored_name(column) in map(self.stored_name, self.drop_columns)
        return is_named or self.is_withheld(column)

    def is_unread(self, column: str) -> bool:
        """A dropped column is still read if it tells whose rows were erased."""
        name = [self.stored_name(column), names.SHARD]
        return self.is_dropped(column) and not any(rule.fits(name) for rule in self.erased)

    def is_withheld(self, column: str) -> bool:
        """It is named like a credential, and nothing says that it may be stored."""
        name = self.stored_name(column)
        return (
            self.holds_column is not None
            and names.is_credential(name)
            and name not in {*self.private, *map(self.stored_name, self.keep_columns)}
            and not self.holds_column(name)
        )

    def declared(self, column: str) -> schema.Type | None:
        # Any value fits text, so no message has to quote one. And 5 hashes as "5" does.
        name = self.stored_name(column)
        if name in self.private or self.is_withheld(column):
            return schema.TEXT
        for given, kind in self.types.items():
            if self.stored_name(given) == name:
                return schema.parse_type(kind)
        return None

    def with_old_names(self, found: Sequence[str]) -> list[str]:
        has = set(map(names.column_name, found)) if self.old_names else set()
        for new, old in self.old_names.items():
            if {new, old} <= has:
                raise Refused(
                    f"It has both {new!r} and {old!r}, which ", Option("renamed"),
                    " says are one column. Leave one of them out at the source. Or give the empty one another name with ", Option("columns"), ".",
                )  # fmt: skip
        return [self.old_names.get(names.column_name(name), name) for name in found]

    def rename(self, found: Sequence[str]) -> list[str]:
        if self.columns is not None and len(self.columns) != len(found):
            raise Refused(
                "The option ",
                Option("columns"),
                f" has {counted(len(self.columns), 'name')}, but there are {len(found)} "
                "columns. Give one name for each.",
            )
        chosen = self.with_old_names(found if self.columns is None else self.columns)
        try:
            names.column_names(chosen)
        except Refused:
            if not self.private:
                raise
            # The header may be a row of data, so the usual message could quote a private value.
            raise Refused(
                "The header has too many names, one twice, or one that the loader keeps for itself. "
                "Check its line, or name the columns with the option ",
                Option("columns"),
                ".",
            ) from None
        return chosen
