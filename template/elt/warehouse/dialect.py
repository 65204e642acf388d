"""How a warehouse spells things, and what it can do. Each warehouse declares one."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from elt.project import settings
from elt.tables import names
from elt.tables.schema import INTEGER, JSON, MAX_DIGITS, TEXT, TIMESTAMPTZ, Type, parse_type


@dataclass(frozen=True, kw_only=True)
class Dialect:
    types: Mapping[Type, str]
    decimal_type: Callable[[int, int], str]  # for a precision and a scale
    # Whether CREATE and ALTER can be rolled back together with a change of rows.
    transactional_ddl: bool
    # What `Reader.describe` calls a type, where that is not how `types` spells it.
    described_types: Mapping[str, Type] = field(default_factory=dict)

    name_quote: str = '"'
    backslash_escapes: bool = False  # in literals, and between backticks
    upper_case: bool = False  # whether a plain name means upper case, so that ours are stored so
    # Gives a column another name if the warehouse bars its own. The macro `quoted` does the same.
    legal_name: Callable[[str], str] = str
    max_columns: int = names.MAX_COLUMNS
    md5: str = "md5({})"  # of text, as hexadecimal digits
    json_as_text: str = ""  # where no cast does that
    not_cast_to_text: tuple[Type, ...] = ()
    max_scale: int = MAX_DIGITS
    max_bytes: Mapping[Type, int] = field(default_factory=dict)  # of one value
    max_row_bytes: int | None = None
    ignores_trailing_spaces: bool = False  # when it compares texts
    aliases_in_delete: bool = True
    gives_binary_as_hex: bool = False  # its driver does
    json_has_doubles: bool = False  # whether JSON keeps a number only as a double or in 64 bits

    partition_column: str = names.PARTITION
    loaded_at_column: str = names.LOADED_AT
    row_number_column: str | None = None  # where the warehouse does not keep the order of rows

    row_address: str = ""  # where it does

    @property
    def row_order(self) -> str:
        return self.row_number_column or self.row_address

    @property
    def own_columns(self) -> dict[str, Type]:
        """Those that the loader adds to each raw table."""
        columns = {self.partition_column: TEXT, self.loaded_at_column: TIMESTAMPTZ}
        return columns | ({self.row_number_column: INTEGER} if self.row_number_column else {})

    def column(self, name: str) -> str:
        """The name that a file's column gets."""
        legal = self.legal_name(name)
        return f"{legal}_" if legal in self.own_columns else legal

    def stored(self, name: str) -> str:
        """A name as the warehouse's catalogue has it. `folded` is the reverse."""
        return name.upper() if self.upper_case and re.fullmatch(r"[a-z_][a-z0-9_]*", name) else name

    def folded(self, name: str) -> str:
        return name.lower() if self.stored(name.lower()) == name else name

    def quote(self, name: str) -> str:
        return self.exact(self.stored(name))

    def exact(self, name: str) -> str:
        """Of a name as the catalogue has it."""
        if self.name_quote == '"':
            return '"' + name.replace('"', '""') + '"'
        return self._enclosed(name, self.name_quote)

    def literal(self, value: object) -> str:
        return str(value) if isinstance(value, int) else self._enclosed(str(value), "'")

    def raw(self, table: str) -> str:
        return f"{self.quote(settings.raw_schema())}.{self.quote(table)}"

    def relation(self, name: str) -> str:
        """Of `schema.name`."""
        return ".".join(map(self.quote, name.split(".", 1)))

    def rows_of(self, table: str) -> str:
        """For a FROM. With no alias, BigQuery reads a column that has the table's name as the row."""
        return f"{self.raw(table)} as _elt_rows"

    def as_text(self, value: str, kind: Type) -> str:
        """As the macro `changed_keys` spells a key."""
        is_json = kind == JSON and self.json_as_text
        return (
            self.json_as_text.format(value)
            if is_json
            else f"cast({value} as {self.sql_type(TEXT)})"
        )

    def sql_type(self, kind: Type) -> str:
        if kind.kind == "decimal":
            return self.decimal_type(kind.precision, kind.scale)
        return self.types.get(kind) or str(kind).strip("<>")

    def our_type(self, sql_type: str) -> Type:
        """A type that someone else gave a column matches no file's, so nothing is cast to it."""
        known = {spelled: kind for kind, spelled in self.types.items()} | dict(self.described_types)
        sized = re.fullmatch(r"(?i:decimal|number|(?:big)?numeric)(\(\d+, ?\d+\))", sql_type)
        decimal = sized and parse_type(f"decimal{sized[1]}")
        return known.get(sql_type) or decimal or Type(f"<{sql_type}>")

    def _enclosed(self, text: str, quote: str) -> str:
        if self.backslash_escapes:
            escapes: dict[str, Any] = {"\\": "\\\\", quote: f"\\{quote}", "\n": "\\n", "\r": "\\r"}
            return quote + text.translate(str.maketrans(escapes)) + quote
        return quote + text.replace(quote, quote * 2) + quote
