"""The ways in which a column of text can be read. Each raises ValueError on a value it cannot."""

import calendar
import json
import math
import re
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from elt.errors import Refused
from elt.readers.columns import arrow_type
from elt.tables import schema
from elt.tables.schema import Type

_MINUS = "\N{MINUS SIGN}"
_CURRENCY = r"[A-Z]{0,2}\p{Sc}"
_GAP = "[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"


def _require(values: pa.Array, pattern: str) -> None:
    if pc.all(pc.match_substring_regex(values, f"^(?:{pattern})$")).as_py() is False:
        raise ValueError(pattern)


def _having(values: pa.Array, pattern: str) -> pa.Array:
    return values.filter(pc.match_substring_regex(values, pattern))


class Reading:
    """Text that matches a pattern, which Arrow then parses."""

    def __init__(self, kind: Type, pattern: str = "") -> None:
        self.kind, self.pattern = kind, pattern

    def see(self, values: pa.Array) -> None:
        """Take note of some of the column's values, none of them null."""
        if self.pattern:
            _require(values, self.pattern)
        self.convert(values, self.kind)

    def type(self) -> Type | None:
        """What holds all the values seen; None if only text does."""
        return self.kind

    def convert(self, values: pa.Array, kind: Type) -> pa.Array:
        return values.cast(arrow_type(kind))


class Iso(Reading):
    def convert(self, values: pa.Array, kind: Type) -> pa.Array:
        if kind == schema.TIME:
            values = pc.replace_substring_regex(values, r"^\d:", r"0\0")
            values = pc.binary_join_element_wise("1970-01-01 ", values, "")
        parsed = pa.timestamp("us") if kind == schema.TIME else arrow_type(kind)
        try:
            return values.cast(parsed).cast(arrow_type(kind))
        except pa.ArrowInvalid:  # tidying costs more than parsing, so it comes second
            for untidy, tidy in (
                (r"(\.\d{6})0+", r"\1"),
                (" ?(UTC|GMT)$", "Z"),
                (" ([+-])", r"\1"),
                (r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3"),
            ):
                values = pc.replace_substring_regex(values, untidy, tidy)
            return values.cast(parsed).cast(arrow_type(kind))


def iso_readings() -> list[Reading]:
    day, clock = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?"
    return [
        Iso(schema.DATE, day),
        Iso(schema.TIMESTAMP, f"{day}([T ]{clock})?"),
        Iso(schema.TIMESTAMPTZ, rf"{day}[T ]{clock}(Z| ?(UTC|GMT)| ?[+-]\d\d(:?\d\d)?)"),
        Iso(schema.TIME, r"\d\d?:\d\d:\d\d(\.\d{1,6}0*)?"),
    ]


class Json(Reading):
    def see(self, values: pa.Array) -> None:
        for text in values.to_pylist():
            json.loads(text, parse_constant=int)  # int() refuses NaN, which is not JSON


class Hex(Reading):
    def convert(self, values: pa.Array, kind: Type) -> pa.Array:
        texts = values.to_pylist()
        return pa.array([None if t is None else bytes.fromhex(t) for t in texts], pa.binary())


class Number(Reading):
    """Numbers with one decimal mark, and maybe the other mark or a gap between thousands.

    Unless the column is `known` to hold numbers, what is more likely a code is not read:
    00501, +4420, 12E3, or more digits than an integer has.
    """

    def __init__(
        self, mark: str, *, known: bool = False, exact: bool = False, money: bool = False
    ) -> None:
        self.mark, self.known, self.exact, self.money = mark, known, exact, money
        self.group = "," if mark == "." else "."
        point, group = re.escape(mark), re.escape(self.group)
        whole = rf"[1-9]\d{{0,2}}(({group}|{_GAP})\d{{3}})+|" + (r"\d+" if known else r"0|[1-9]\d*")
        plain = rf"({whole})({point}\d+)?|{point}\d+"
        scientific = rf"\d+({point}\d+)?[eE][+-]?\d+" if known else rf"\d({point}\d+)?[eE][+-]\d+"
        self.pattern = f"[-{_MINUS}]?({plain}|{scientific})"
        if known:
            self.pattern = f"[-+{_MINUS}]?({plain}|{scientific}|(?i:nan|inf|infinity))"
        self.marked: str | None = None  # a value with the decimal mark
        self.grouped: str | None = None  # a value with a mark between thousands
        self.spaced = False  # whether a value has a gap between thousands
        self.fits_integer = self.fits_double = self.fits_decimal = True
        self.digits = self.scale = 0
        self.scales: set[int] = set()  # how many digits follow the mark, in each value
        self.ends_in_0 = self.is_padded = False  # whether a fraction is like .0, and like .10
        self.is_no_list = False  # whether a value such as 0,5 or 3,05 or 1.234,5 cannot be one
        self.currencies: set[str] = set()

    def see(self, values: pa.Array) -> None:
        values = self._without_currency(values)
        _require(values, self.pattern)
        self.marked = self.marked or _first_with(values, self.mark)
        self.grouped = self.grouped or _first_with(values, self.group)
        self.spaced = self.spaced or len(_having(values, _GAP)) > 0
        values = self._plain(values)
        lengths, points = pc.binary_length(values), pc.find_substring(values, ".")
        whole = pc.if_else(pc.less(points, 0), lengths, points)
        signs = pc.starts_with(values, "-").cast(pa.int32())
        self.digits = max(self.digits, pc.max(pc.subtract(whole, signs)).as_py())
        self.scales.update(max(n - 1, 0) for n in pc.subtract(lengths, whole).unique().to_pylist())
        self.scale = max(self.scales)
        if self.marked:
            zeros = _having(values.filter(pc.ends_with(values, "0")), r"\.")
            self.ends_in_0 = self.ends_in_0 or len(zeros) > 0
            self.is_padded = self.is_padded or len(_having(zeros, r"\.\d*[1-9]")) > 0
            is_plain_number = self.is_no_list or self.grouped or self.spaced
            self.is_no_list = bool(is_plain_number or len(_having(values, r"^(-|0?\.)|\.0")))
        if len(_having(values, "[a-zA-Z]")):
            self.fits_integer = self.fits_decimal = False
        if self.fits_integer:
            try:
                values.cast(pa.int64())
            except pa.ArrowInvalid:
                self.fits_integer = False
        # A double holds any 15 digits.
        self.fits_double = self.fits_double and _survive_a_double(_having(values, r".{16}|\d[eE]"))

    def type(self) -> Type | None:
        only_digits = self.fits_decimal and not self.marked
        if self.fits_integer and not self.exact:
            return schema.INTEGER
        if only_digits and not self.known:
            return None
        needed = self.digits + self.scale
        can_be_decimal = self.fits_decimal and needed <= schema.MAX_DIGITS
        if can_be_decimal and (self.exact or only_digits or not self.fits_double):
            return Type("decimal", 18 if needed <= 18 else schema.MAX_DIGITS, self.scale)
        return schema.DOUBLE if self.fits_double else None

    def convert(self, values: pa.Array, kind: Type) -> pa.Array:
        values = self._plain(self._without_currency(values))
        if kind.kind == "decimal":
            # Past its width, Arrow's parser wraps around without a word.
            _require(values, r"-?0*\d{0,38}(\.\d{0,38})?([eE][+-]?0*[12]?\d)?")
            return values.cast(pa.decimal256(76, kind.scale)).cast(arrow_type(kind))
        if kind == schema.INTEGER and self.marked:
            values = pc.replace_substring_regex(values, r"\.0+$", "")
        # Declared a double, a fraction may round, but a whole number is an id or a count.
        rounds = kind == schema.DOUBLE and not self.fits_double
        if rounds and not _survive_a_double(_having(values, r"^-?\d{16,}$")):
            raise ValueError(kind)
        if rounds:  # nor may a number be so large or small that it turns into infinity or zero
            sizes = pc.abs(_having(values, r"^[^eE]*[1-9]").cast(pa.float64()))
            if pc.any(pc.is_in(sizes, pa.array([0, math.inf]))).as_py():
                raise ValueError(kind)
        return values.cast(arrow_type(kind))

    def _without_currency(self, values: pa.Array) -> pa.Array:
        """`$5`, `5,00 €`, and a bookkeeper's `(5.00)` or `5.00-`."""
        if not (self.money and len(odd := _having(values, r"\p{Sc}|[)-]$"))):
            return values
        signs = pc.extract_regex(_having(odd, r"\p{Sc}"), f"(?P<sign>{_CURRENCY})")
        self.currencies.update(signs.field("sign").unique().to_pylist())
        if len(self.currencies) > 1:
            raise Refused(
                f"A column mixes the currencies {' and '.join(sorted(self.currencies))}. "
                "Read it as text, and split it in a model."
            )
        values = pc.replace_substring_regex(values, rf"^([-+(]?){_CURRENCY}{_GAP}*", r"\1")
        values = pc.replace_substring_regex(values, rf"{_GAP}*{_CURRENCY}(\)?)$", r"\1")
        return pc.replace_substring_regex(values, r"^\((.*)\)$|^(.*)-$", r"-\1\2")

    def _plain(self, values: pa.Array) -> pa.Array:
        if self.known:
            values = pc.utf8_ltrim(values, "+")
        values = pc.replace_substring(values, _MINUS, "-")
        if self.spaced:
            values = pc.replace_substring_regex(values, _GAP, "")
        if self.grouped:
            values = pc.replace_substring(values, self.group, "")
        return pc.replace_substring(values, ",", ".") if self.mark == "," else values


def _first_with(values: pa.Array, mark: str) -> str | None:
    found = values.filter(pc.match_substring(values, mark))
    return str(found[0]) if len(found) else None


def _survive_a_double(values: pa.Array) -> bool:
    def digits(texts: pa.Array) -> pa.Array:
        return pc.utf8_trim(pc.replace_substring_regex(texts, r"[eE].*|[-.]", ""), "0")

    return bool(digits(values).equals(digits(values.cast(pa.float64()).cast(pa.string()))))


_MONTHS = {
    name.lower(): str(number)
    for spelling in (calendar.month_name, calendar.month_abbr)
    for number, name in enumerate(spelling)
}
_SPELLED_DATE = re.compile(
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?P<gap>[-./ ])(?P<b>\d\d?|[a-z]{3,9}),?(?P=gap)(?P<c>\d{1,4})"
    r"(,? (?P<hour>\d\d?):(?P<minute>\d\d)(:(?P<second>\d\d)(\.(?P<part>\d{1,6}))?)? ?(?P<half>[ap]m)?)?",
    re.ASCII,
)


class IsoSieve:
    """A column of ISO dates may still turn out mixed. This checks those in bulk, once for all orders."""

    def __init__(self) -> None:
        self.has_times = False
        self._last: tuple[pa.Array, list[str]] = None, []

    def others(self, values: pa.Array) -> list[str]:
        if values is not self._last[0]:
            is_iso = pc.match_substring_regex(
                values, r"^[1-9]\d{3}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d{1,6})?)?$"
            )
            iso = values.filter(is_iso) if is_iso.false_count else values
            iso.cast(pa.timestamp("us"))
            self.has_times = (pc.max(pc.binary_length(iso)).as_py() or 0) > len("2024-01-31")
            self._last = values, values.filter(pc.invert(is_iso)).to_pylist()
        return self._last[1]


class SpelledDate(Reading):
    """Dates such as 31/01/2024, 1/31/24 9:05 PM and 31-Jan-2024, in one order."""

    def __init__(self, order: str, sieve: IsoSieve) -> None:
        super().__init__(schema.DATE)
        self.order, self._sieve = order, sieve
        self.swappable: str | None = None  # a value whose day and month could trade places
        self.short_year: str | None = None
        self.ordered = False  # whether some value needed the order

    def see(self, values: pa.Array) -> None:
        others = self._sieve.others(values)
        if self._sieve.has_times:
            self.kind = schema.TIMESTAMP
        for text in others:
            self._parse(text)

    def convert(self, values: pa.Array, kind: Type) -> pa.Array:
        coded = values.dictionary_encode()
        moments = pa.array(map(self._parse, coded.dictionary.to_pylist()), pa.timestamp("us"))
        if kind == schema.DATE and self.kind != schema.DATE:
            raise ValueError(kind)
        return moments.cast(arrow_type(kind)).take(coded.indices)

    def _parse(self, text: str) -> datetime:
        if not (match := _SPELLED_DATE.fullmatch(text.lower())):
            raise ValueError(text)
        parts: Any = match.groupdict()
        named = not (parts["a"] + parts["b"]).isdigit()
        order = "mdy" if parts["a"].isalpha() else "dmy" if named else self.order
        order = "ymd" if len(parts["a"]) == 4 and parts["a"].isdigit() else order
        year, month, day = (parts["abc"[order.index(letter)]] for letter in "ymd")
        # 1.2.10 is a version, and 10 11 12 is a list.
        unlike_a_date = parts["gap"] == " " or (parts["gap"] != "/" and len(match[0]) < 8)
        if len(year) not in (2, 4) or len(day) > 2 or (unlike_a_date and not named):
            raise ValueError(text)
        hour = int(parts["hour"] or 0)
        if parts["half"]:
            if not 1 <= hour <= 12:
                raise ValueError(text)
            hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
        moment = datetime(
            int(year) + (0 if len(year) == 4 else 2000 if int(year) < 69 else 1900),
            int(_MONTHS.get(month, month)),
            int(day),
            hour,
            int(parts["minute"] or 0),
            int(parts["second"] or 0),
            int((parts["part"] or "").ljust(6, "0")),
        )
        if parts["hour"]:
            self.kind = schema.TIMESTAMP
        if len(year) == 2:
            self.short_year = self.short_year or text
        if not named and len(parts["a"]) < 4:
            self.ordered = True
            if moment.day != moment.month:
                self.swappable = self.swappable or text
        return moment
