"""Decides how a table must change to take a file. A warehouse only carries the plan out."""

import re
import shlex
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Protocol

from elt.errors import Option, TypeConflict
from elt.wording import counted

MAX_DIGITS = 38
LARGEST_EXACT_DOUBLE = 2**53
EMPTY_SO_FAR, NOT_IN_THE_FILE = ", empty so far,", "not in the file, so null"


@dataclass(frozen=True)
class Type:
    kind: str
    precision: int = 0
    scale: int = 0

    def __str__(self) -> str:
        return f"decimal({self.precision},{self.scale})" if self.kind == "decimal" else self.kind


NULL = Type("null")
BOOLEAN = Type("boolean")
INTEGER = Type("integer")
DOUBLE = Type("double")
TEXT = Type("text")
BINARY = Type("binary")
DATE = Type("date")
TIME = Type("time")
TIMESTAMP = Type("timestamp")
TIMESTAMPTZ = Type("timestamptz")
JSON = Type("json")
SIMPLE_TYPES = (BOOLEAN, INTEGER, DOUBLE, TEXT, BINARY, DATE, TIME, TIMESTAMP, TIMESTAMPTZ, JSON)
NUMBERS = {"integer", "double", "decimal"}


class JsonText(str):
    """A value that is JSON already."""

    __slots__ = ()


def parse_type(text: str) -> Type | None:
    text = text.lower().replace(" ", "")
    if match := re.fullmatch(r"(?:decimal|numeric)\((\d+),(\d+)\)", text):
        precision, scale = map(int, match.groups())
        fits = scale <= precision and 0 < precision <= MAX_DIGITS
        return Type("decimal", precision, scale) if fits else None
    return Type(text) if Type(text) in SIMPLE_TYPES else None


class Columns(Protocol):
    """A table or a file. Values are looked at only where the types differ."""

    types: dict[str, Type]

    def has_values(self, column: str) -> bool: ...

    def largest(self, column: str) -> int | Decimal:
        """The greatest absolute value of an integer or decimal column."""


@dataclass
class Plan:
    types: dict[str, Type]  # the table's columns afterwards
    create: bool = False
    add: list[str] = field(default_factory=list)
    widen: list[str] = field(default_factory=list)
    retype: list[str] = field(default_factory=list)  # these hold only nulls
    key: list[str] = field(default_factory=list)  # of a table that is merged into
    rows_from: str = ""  # a raw table with these types, whose rows take the place of all others
    copy: list[str] = field(default_factory=list)  # the other columns are left null
    changes: list[str] = field(default_factory=list)


def plan_load(name: str, table: Columns | None, file: Columns) -> Plan:
    """Raises `Refused` unless every value, old and new, can be kept exactly."""
    plan = Plan(dict(table.types) if table else {}, create=table is None)
    for column, new in file.types.items():
        if table is None or column not in table.types:
            # Text stands in for the null type, until values come.
            plan.types[column] = TEXT if new == NULL else new
            plan.add.append(column)
            if table:
                plan.changes.append(f"added column {column} ({plan.types[column]})")
        elif (old := table.types[column]) != new:
            file_is_empty = not file.has_values(column)
            if new == NULL or (file_is_empty and (old != TEXT or table.has_values(column))):
                continue
            if not table.has_values(column):
                plan.types[column] = new
                plan.retype.append(column)
                plan.changes.append(f"column {column}{EMPTY_SO_FAR} is now {new}")
            elif (common := _common_type(name, column, table, file)) != old:
                plan.types[column] = common
                plan.widen.append(column)
                plan.changes.append(f"widened column {column} from {old} to {common}")
        if new != NULL:
            plan.copy.append(column)

    if table is None:
        plan.changes.append(f"created the table with {counted(len(plan.types), 'column')}")
    elif file.types and (absent := [column for column in table.types if column not in file.types]):
        plan.changes.append(f"{NOT_IN_THE_FILE}: {', '.join(absent)}")
    return plan


def conflicts(table: Columns, file: Columns) -> list[str]:
    """The columns for which `plan_load` would refuse the file."""
    found = []
    for column, new in file.types.items():
        differs = new not in (NULL, table.types.get(column, new))
        if differs and file.has_values(column) and table.has_values(column):
            try:
                _common_type("", column, table, file)
            except TypeConflict:
                found.append(column)
    return found


def may_conflict(old: Type, new: Type) -> bool:
    """Whether no type might hold the values of both."""
    if old == new or NULL in (old, new) or {old, new} == {DATE, TIMESTAMP}:
        return False
    return not {old.kind, new.kind} <= NUMBERS or (
        DOUBLE in (old, new) and bool(old.scale or new.scale)
    )


def _common_type(name: str, column: str, table: Columns, file: Columns) -> Type:
    old, new = table.types[column], file.types[column]
    if {old, new} == {DATE, TIMESTAMP}:
        return TIMESTAMP
    why = "Neither type holds the other's values"
    if {old.kind, new.kind} <= NUMBERS:
        scale = max(old.scale, new.scale)
        exact = [side for side in (table, file) if side.types[column] != DOUBLE]
        if DOUBLE in (old, new):
            if scale == 0 and exact[0].largest(column) <= LARGEST_EXACT_DOUBLE:
                return DOUBLE
            why = f"A double would round the {exact[0].types[column]} values"
        else:
            digits = scale + max(19 if t == INTEGER else t.precision - t.scale for t in (old, new))
            room = 10 ** (MAX_DIGITS - scale)
            if digits <= MAX_DIGITS or all(side.largest(column) < room for side in exact):
                return Type("decimal", min(digits, MAX_DIGITS), scale)
            why = f"Together they need more than {MAX_DIGITS} digits"
    raise TypeConflict(
        f"Column {column!r} is {old} in raw.{name} but {new} in the file. {why}, so the table "
        f"is unchanged. To keep both, run `elt retype {name} {shlex.quote(f'{column}=text')}`, and "
        f"then load again. Only if the file means {old}, read it with the option ",
        Option("types", {column: str(old)}),
        ".",
    )
