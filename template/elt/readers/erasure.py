"""Finds the rows of erased people by keyed digests of their values, and leaves them out."""

import hashlib
import hmac
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from elt.readers import private
from elt.readers.columns import FileColumns, batch_rows, open_parquet
from elt.readers.values import from_json
from elt.tables import names

BETWEEN = "\x1f"  # the parts of a key
HASH_LENGTH = 64
MOST_WORDS = 6
UUID = re.compile(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True)
class Rule:
    columns: Sequence[str]  # one, maybe with a path into its JSON, or those of a key
    digests: Collection[str]
    values: Collection[str] = ()  # while a command knows them, which spares a digest of every row
    shard: str = ""  # in another, the same value is another person's

    @property
    def needed(self) -> list[str]:
        return [*self.columns, names.SHARD] if self.shard else list(self.columns)

    def fits(self, columns: Collection[str]) -> bool:
        return all(name in columns or name.partition(".")[0] in columns for name in self.needed)

    def matches(self, batch: Any) -> pa.Array:
        """For each row of a table whose columns have their stored names."""
        if not self.shard:
            return self._has_a_value(batch)
        is_own = pc.equal(batch[names.SHARD].cast(pa.string()), self.shard)
        return pc.and_(pc.fill_null(is_own, False), self._has_a_value(batch))

    def _has_a_value(self, batch: Any) -> pa.Array:
        if (name := self.columns[0]) not in batch.column_names:
            return self._has_inside(batch, *name.split("."))
        found = self._among(joined(batch, self.columns))
        if batch[name].type == pa.json_() and not self.columns[1:]:
            # A field of mixed types may be a list of such values, or an object of its spellings.
            return reduce(
                pc.or_, [found, self._has_inside(batch, name), self._has_inside(batch, name, name)]
            )
        return found

    def _has_inside(self, batch: Any, column: str, *path: str) -> pa.Array:
        inside = pa.array(
            [texts_at(text, list(path)) for text in batch[column].cast(pa.string()).to_pylist()],
            pa.list_(pa.string()),
        )
        rows = pc.list_parent_indices(inside).filter(self._among(inside.flatten()))
        return pc.is_in(pa.arange(0, len(batch)), rows)

    def _among(self, texts: Any) -> pa.Array:
        is_address = pc.match_substring(texts, "@")
        if pc.any(is_address).as_py():
            texts = pc.if_else(is_address, pc.utf8_lower(pc.utf8_trim_whitespace(texts)), texts)
        if not (found := self.values):
            secret, digests = private.key(), self.digests
            found = [
                text
                for text in texts.unique().drop_null().to_pylist()
                if _digest(_hashed(text, secret)) in digests
                or (len(text) == HASH_LENGTH and _digest(text) in digests)
            ]
        return pc.is_in(texts, pa.array(list(found), pa.string()))


def rule_for(columns: Sequence[str], values: Iterable[str]) -> Rule:
    """It also finds them in a hashed column, and an email address in any letter case."""
    secret = private.key()
    spelled = {spelling for value in values for spelling in _spellings(value)}
    hashes = {_hashed(value, secret) for value in spelled}
    return Rule(columns, set(map(_digest, hashes)), spelled | hashes)


def _spellings(value: str) -> list[str]:
    if UUID.fullmatch(value):
        return [value, value.lower(), value.upper()]
    return [value, value.strip().lower()] if "@" in value else [value]


def rule_for_hashes(columns: Sequence[str], values: Iterable[str]) -> Rule:
    """A hash keeps the letter case. This finds an address whose words are lower, upper or capitalised."""
    spelled: list[str] = []
    for parts in (
        re.split("([a-z]+)", each, maxsplit=MOST_WORDS) for each in values if "@" in each
    ):
        cases = ({p, p.upper(), p.capitalize()} if n % 2 else [p] for n, p in enumerate(parts))
        spelled += map("".join, product(*cases))
    return rule_for(columns, spelled)


def joined(batch: Any, columns: Sequence[str]) -> Any:
    """As text, in which 4711.0 is 4711."""
    texts = []
    for values in (batch[name] for name in columns):
        text = (values.cast(pa.binary()) if values.type == pa.json_() else values).cast(
            pa.string(), safe=False
        )
        if (
            values.type == pa.json_()
        ):  # a field that is text in some records, and an object in others
            text = pc.replace_substring_regex(text, r'^"([^\\]*)"$', r"\1")
        if pa.types.is_decimal(values.type) and values.type.scale:
            text = pc.replace_substring_regex(text, r"\.?0+$", "")
        texts.append(text)
    return pc.binary_join_element_wise(*texts, BETWEEN) if texts[1:] else texts[0]


def any_of(rules: Sequence[Rule], batch: Any) -> pa.Array:
    found = (rule.matches(batch) for rule in rules if rule.fits(batch.column_names))
    return reduce(pc.or_, found, pa.repeat(False, len(batch)))


def matching(path: Path, rules: Sequence[Rule], also: Collection[str] = ()) -> Iterable[Any]:
    """The rows that match, with only the columns that are needed for that, and those in `also`."""
    file = FileColumns(path)
    named = {name for rule in rules if rule.fits(file.types) for name in rule.needed}
    wanted = named | {name.partition(".")[0] for name in named} | {*also}
    columns = [name for name in file.types if name in wanted]
    for arrays in file.batches(columns) if named else ():
        batch = pa.record_batch(arrays, columns)
        if len(found := batch.filter(any_of(rules, batch))):
            yield found


def without(path: Path, rules: Sequence[Rule]) -> Path:
    """A new file beside it. The file itself, if it has no such row."""
    if not any(matching(path, rules)):
        return path
    file, source, target = (
        FileColumns(path),
        open_parquet(path),
        path.with_name(f"kept-{path.name}"),
    )
    with pq.ParquetWriter(target, source.schema_arrow) as writer:
        for batch in source.iter_batches(batch_rows(source)):
            found = any_of(rules, batch.rename_columns([*file.types, *file.digests]))
            writer.write_batch(batch.filter(pc.invert(found)))
    return target


def texts_at(text: str | None, path: list[str]) -> list[str]:
    def below(value: Any, rest: list[str]) -> list[str]:
        if isinstance(value, list):
            return [found for each in value for found in below(each, rest)]
        if isinstance(value, dict):
            return [
                f
                for key in value
                if rest and names.fold(key) == rest[0]
                for f in below(value[key], rest[1:])
            ]
        return [str(value)] if isinstance(value, str) and not rest else []

    return below(from_json(text), path) if text and text[0] in "{[" else []


def _hashed(text: str, secret: bytes) -> str:
    return hmac.digest(secret, text.encode(), "sha256").hex()


def _digest(hashed: str) -> str:
    return hashlib.sha256(hashed.encode()).hexdigest()[:32]
