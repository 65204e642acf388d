"""The dbt source, staging model and tests that `elt new` writes."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from itertools import chain, count
from pathlib import Path

import duckdb

from elt.cli.new.nesting import Shape
from elt.cli.new.survey import SampledColumn, Survey, looks_like_an_id, our_column
from elt.cli.new.templating import fill
from elt.tables import names, schema

PARTITION = "{{ partition_column() }}"
WHY_NO_CTE = (
    "{# Keep this one select: with a CTE, Postgres would use no index to join this view. #}"
)
STORED_ROWS = "{{{{ stored_by_key({}) }}}}"
# Reserved in another warehouse, or read as keywords by the SQL linter, though DuckDB allows them.
ALSO_RESERVED = """
aes128 aes256 aggregate allowoverwrite alter append assert_rows_modified az64 bearer bearer_token between
blanksasnull bytedict clone commutator comprows compupdate connect connection contains corresponding
credentials cube current current_catalog current_date current_role current_schema current_time
current_timestamp current_user current_user_id datetime declare define defrag delete deletexid delimiters
delta delta32k disable drop elseif emptyasnull enable encrypt encryption enum escape exclude exists
explicit_ids extend extract fillrecord following globaldict256 globaldict64k grant grouping groups gscluster
hash hashes hybrid identity if ignore ignoreblanklines ignoreheader include increment insert insert_only
insertxid interval localtime localtimestamp lookup lun luns lzo match_condition match_recognize merge merges
minus mostly16 mostly32 mostly8 negator new no null_if nulls of off offline oid old open over parallel
partition percent permissions preceding proto raise range raw readratio recover recursive regexp rejectlog
resort respect restore revoke rightarg rlike rollup row rows runlength sample session_user set snapshot start
strict struct sysdate system system_user tag tdes text255 text32k timestamp top treat trigger truncatecolumns
unbounded unnest update user values whenever within without
"""


@cache
def reserved_words() -> frozenset[str]:
    query = (
        "select keyword_name from duckdb_keywords() "
        "where keyword_category in ('reserved', 'type_function')"
    )
    in_duckdb = (word for (word,) in duckdb.execute(query).fetchall())
    return frozenset([*ALSO_RESERVED.split(), *in_duckdb])


class Staging:
    def __init__(self, source_name: str, found: Survey, order_by: str | None) -> None:
        self.source_name, self.found, self.order_by = source_name, found, order_by
        self.name, self.key = found.name, found.key
        self.model_name = self.name  # with no `stg_`
        self.is_history = False
        self.neighbours: Mapping[
            str, Staging
        ] = {}  # the models that its relationship tests may name
        self.clean: dict[str, str] = {}
        own = {column.name for column in found.columns}
        for position, column in enumerate(found.columns, 1):
            name = plain = (
                column.name if column.is_ours else self._plain_name(column.spelled, position)
            )
            while name in self.clean.values() or name in own - {column.name}:
                name = f"{name}_{position}"
            if name != plain:
                found.notes.append(
                    f"In stg_{self.name}, {column.spelled!r} is {name}, since {plain} is taken."
                )
            self.clean[column.name] = name

        self._typed: dict[str, list[str]] = {}  # by model, the fields that a value may not fit
        self._history_name = f"{self.name}_history"
        self._inside = self._fields_of(
            self.name,
            {c.name: (self.clean[c.name].removesuffix("_value"), c.shape) for c in found.columns},
            {*self.clean.values(), *own},
        )

    def avoid(self, taken: Collection[str]) -> None:
        """The source may have a table of its own that is named as this one's history would be."""
        if self.found.has_history and self._history_name in taken:
            self._history_name = names.history_table(self.name)
            self.found.notes.append(
                f"The history of {self.name} is stg_{self._history_name}, since its usual name is taken."
            )

    def history(self) -> "Staging":
        found = Staging(self.source_name, history_of(self.found), None)
        found.model_name, found.is_history = self._history_name, True
        return found

    def _fields_of(
        self, model: str, shapes: Mapping[str, tuple[str, Shape | None]], taken: set[str]
    ) -> list[str]:
        """Selects each field of these JSON columns, which have a name to start with and a shape."""
        selected = []
        for column, (start, shape) in shapes.items():
            for path, kind in shape.fields.items() if shape else ():
                name = self._unused(self._plain_name("_".join([start, *path]), len(taken)), taken)
                typed = "" if kind == "text" else f", '{kind}'"
                if kind not in ("text", "json"):
                    self._typed.setdefault(model, []).append(name)
                selected.append(
                    f"{{{{ json_field({jinja_text(column)}, {_jinja_list(path)}{typed}) }}}} as {self._raw(name)}"
                )
        return selected

    def _unused(self, name: str, taken: set[str]) -> str:
        found = next(
            each for each in chain([name], (f"{name}_{n}" for n in count(2))) if each not in taken
        )
        taken.add(found)
        return found

    def lists(self) -> dict[str, str]:
        """A model for each list of objects, by its name with no `stg_`."""
        columns = self.found.columns
        unique = [c.name for c in columns if c.unique and looks_like_an_id(c.name)][:1]
        key = {self.clean[c]: f"parent_{self.clean[c]}" for c in self.key or unique}
        key = {names.SHARD: names.SHARD} | key if key and self.found.has_shards else key
        models: dict[str, str] = {}
        for column in columns:
            for path, shape in column.shape.lists.items() if column.shape else ():
                if not key:
                    self.found.notes.append(
                        f"{self.name} has no key, so its list {column.spelled} gets no model. Give --key for that."
                    )
                else:
                    self._add_list(models, self.name, self.clean[column.name], path, shape, key)
        return models

    def _add_list(
        self,
        models: dict[str, str],
        parent: str,
        column: str,
        path: Sequence[str],
        shape: Shape,
        key: Mapping[str, str],
    ) -> None:
        own = self._plain_name("_".join([column, *path]), 0).removesuffix("_value")
        plain = re.sub("[^a-z0-9_]+", "", f"{parent}_{own}")
        name = self._unused(
            plain if len(plain) < 45 else f"{plain[:36]}_{names.digest(plain)}", set(models)
        )
        taken, position = (
            {*key.values(), "item", "item_position"},
            self._plain_name(f"{own}_position", 0),
        )
        inner = {
            each: self._unused(self._plain_name("_".join(each), 0), taken) for each in shape.lists
        }
        kept = {"item_position": "parent_position"}  # as `json_items` names it
        models[name] = fill(
            "list.sql",
            parent=parent,
            arguments=f"{jinja_text(column)}, {_jinja_list(path)}, keep={_jinja_list(key)}",
            columns=[
                self._raw(kept.get(old, old))
                + f" as {self._raw(new)}" * (kept.get(old, old) != new)
                for old, new in key.items()
            ]
            + ["item_position", *self._fields_of(name, {"item": ("", shape)}, taken)]
            + [
                f"{{{{ json_field('item', {_jinja_list(p)}, 'json') }}}} as {self._raw(c)}"
                for p, c in inner.items()
            ],
        )
        for each, inside in shape.lists.items():
            below = {kept: kept for kept in key.values()} | {"item_position": position}
            self._add_list(models, name, inner[each], (), inside, below)

    def files(self, folder: Path) -> dict[Path, str]:
        texts = {f"{name}.sql": text for name, text in self.lists().items()}
        texts |= {
            f"{name}.yml": fill(
                "staging.yml",
                name=name,
                description="",
                columns=[],
                typed=self._typed_in(name),
                has_shards=False,
            )
            for name in self._typed
        }
        texts |= {f"{self.name}.sql": self.model(), f"{self.name}.yml": self.properties()}
        if self.found.has_history:
            history = self.history()
            texts[f"{history.model_name}.sql"] = history.model()
            texts[f"{history.model_name}.yml"] = fill(
                "history.yml", name=history.model_name, table=self.name
            )
        return {folder / f"stg_{name}": text for name, text in texts.items()}

    def _typed_in(self, model: str) -> list[str]:
        return list(map(_yaml_name, self._typed.get(model, ())))

    def _plain_name(self, spelled: str, position: int) -> str:
        words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", spelled)
        plain = re.sub("_+", "_", "".join(map(_in_a_name, unicodedata.normalize("NFC", words))))
        stem = plain.strip("_").encode()[:55].decode(errors="ignore") or f"column_{position}"
        if stem[0].isdigit():
            stem = f"column_{stem}"
        if stem in reserved_words() or stem in names.SYSTEM_COLUMNS:
            stem = f"{stem}_value"
        return stem

    def _raw(self, column: str) -> str:
        """A raw column's name in SQL. dbt renders the file, and each warehouse has its own quotes."""
        is_plain = re.fullmatch(r"[a-z][a-z0-9_]*", column) and column not in reserved_words()
        if is_plain or column in (names.SHARD, names.VALID_FROM, names.VALID_TO):
            return column
        return f"{{{{ quoted({jinja_text(column)}) }}}}"

    def selected(self, column: str, *, as_it_is: bool = False) -> str:
        raw, clean = self._raw(column), self._raw(self.clean[column])
        return raw if raw == clean or as_it_is else f"{raw} as {clean}"

    def _in_a_key(self, column: str) -> str:
        is_text = any(c.name == column and c.type == schema.TEXT for c in self.found.columns)
        return f"{{{{ text_key({jinja_text(column)}) }}}}" if is_text else self._raw(column)

    def _latest_first(self) -> list[str]:
        order = [f"{self._raw(self.order_by)} desc nulls last"] if self.order_by else []
        if self.found.kind == "files":  # they are loaded in the order in which they were modified
            order.append("_loaded_at desc")
        elif self.found.kind == "files_by_date":
            # A day's files are loaded oldest first, so that a correction wins whatever its name.
            length = len(self.found.period.containing(datetime.now(UTC)))
            order += [f"left({PARTITION}, {length}) desc", "_loaded_at desc"]
        else:
            order.append(f"{PARTITION} desc")
        return [*order, "{{ position_in_file() }} desc"]

    def _unlike_any_column(self, name: str) -> str:
        return self._unlike_any_column(f"{name}_") if name in self.clean else name

    def model(self) -> str:
        known = list(self.clean)
        taken = [name for name in self.clean.values() if name not in known]
        ranked = (
            [] if "sync" in self.found.kind else self.key
        )  # a synced table has one row for a key
        return fill(
            "staging.sql",
            why_no_cte=WHY_NO_CTE,
            is_history=self.is_history,
            name=self.name,
            source_name=self.source_name,
            stored_rows=STORED_ROWS.format([self.clean[column] for column in ranked]),
            changed_keys=changed_keys(self.name, {self.clean[column]: column for column in ranked}),
            # A live source gains columns without asking, and they should show at once.
            known=[jinja_text(name) for name in known] if "sync" in self.found.kind else [],
            taken=list(map(jinja_text, taken)),
            columns=[self.selected(column) for column in self.clean] + self._inside,
            optional=[jinja_text(c.name) for c in self.found.columns if not c.in_every_file],
            key=[self._raw(column) for column in ranked],
            partition_by=list(map(self._in_a_key, self.key)),
            latest=self._latest_first(),
            recency=self._unlike_any_column("_recency"),
            # BigQuery reads a column that has the name of its table as the whole row.
            source=self._unlike_any_column("source"),
            alias=f" as {self._unlike_any_column('raw_rows')}" if self.name in self.clean else "",
        )

    def _tests(self, column: SampledColumn) -> list[str]:
        """Only what the sample bears out and is likely to stay true."""
        identifier = next((c for c in self.found.columns if looks_like_an_id(c.name)), None)
        first_filled = next((c for c in self.found.columns if c.filled), None)
        if "sync" in self.found.kind:
            return []  # a sync refuses a null or a shared key, and a test would read every row
        if column.name in self.key:
            is_required, is_unique = column.filled, len(self.key) == 1
        elif column is identifier and column.filled:
            is_required = True
            is_unique = column.unique and not self.found.partitioned and not self.key
        else:
            dates_the_row = column.name == names.column_name(self.found.date_column)
            is_required, is_unique = column is first_filled or dates_the_row, False
        return [test for test, holds in (("not_null", is_required), ("unique", is_unique)) if holds]

    def properties(self) -> str:
        def as_staged(table: str, column: str) -> tuple[str, str]:
            return table, _yaml_name(self.neighbours[table].clean[column])

        columns = [
            {
                "name": _yaml_name(self.clean[each.name]),
                "description": _yaml_text(each.comment),
                "type": each.type,
                "tests": self._tests(each),
                "refers_to": each.refers_to and as_staged(*each.refers_to),
            }
            for each in self.found.columns
        ]
        description = _yaml_text(self.found.comment)
        return fill(
            "staging.yml",
            name=self.name,
            description=description,
            columns=columns,
            typed=self._typed_in(self.name),
            has_shards=self.found.has_shards,
        )


def history_of(found: Survey) -> Survey:
    """Its fields of JSON stay packed, since an earlier value may not fit today's type."""
    columns = [replace(each, shape=None, refers_to=None) for each in found.columns]
    columns += [
        our_column(name, schema.TIMESTAMPTZ, "") for name in (names.VALID_FROM, names.VALID_TO)
    ]
    return replace(
        found, name=names.history_table(found.name), columns=columns, has_history=False, notes=[]
    )


def changed_keys(table: str, key: Mapping[str, str]) -> str:
    """`key` has each column's name in staging, and in the raw table."""
    pairs = (f"{jinja_text(name)}: {jinja_text(raw)}" for name, raw in key.items())
    is_renamed = any(name != raw for name, raw in key.items())
    columns = f"{{{', '.join(pairs)}}}" if is_renamed else _jinja_list(key)
    return f"{{{{ changed_keys({jinja_text(table)}, {columns}) }}}}"


def sources_file(
    name: str, surveys: Sequence[Survey], every: str | None, *, watches: bool = True
) -> str:
    # Most tables of a schema may be quiet for long, so one busy table stands for all.
    watched = max(surveys, key=lambda each: (bool(each.cursor), each.sampled_rows))
    tables = [
        {
            "name": _yaml_name(each.name),
            "freshness": _freshness(each, every) if watches and each is watched else None,
            "columns": _declared_columns(each),
        }
        for own in surveys
        for each in ([own, history_of(own)] if own.has_history else [own])
    ]
    return fill("sources.yml", name=name, yaml_name=_yaml_name(name), tables=tables)


def _freshness(found: Survey, every: str | None) -> tuple[int, str]:
    """Long enough for a night or a weekend with no change, and for a file that is late."""
    if every == "hour":
        return 24, "hour"
    return (found.period.longest + found.patience).days, "day"


def _declared_columns(found: Survey) -> list[tuple[str, str]]:
    types = {
        each.name: schema.TEXT if each.type == schema.NULL else each.type for each in found.columns
    }
    if found.columns[-1].is_ours and names.VALID_TO in types:
        types |= {names.ENDS: schema.BOOLEAN, names.GAP: schema.TEXT}

    def spelled(text: str) -> str:
        is_plain = re.fullmatch(r"[a-z_][a-z0-9_]*", text)
        return _yaml_name(text) if is_plain else json.dumps(text, ensure_ascii=False)

    # dbt would render a name that looks like a tag, so that column is left out.
    return [
        (spelled(c), spelled(str(kind)))
        for c, kind in types.items()
        if not re.search(r"\{[{%#]", c)
    ]


def _yaml_text(text: str) -> str:
    """dbt renders a description, so a brace must not open a tag."""
    one_line = "".join(each if each.isprintable() else " " for each in text).strip()
    inert = re.sub(r"\{(?=[{%#])", "{{ '{' }}", one_line)
    return json.dumps(inert, ensure_ascii=False) if one_line else ""


def _in_a_name(character: str) -> str:
    """A Latin letter loses its accent, and a letter of any other script stays as it is."""
    bare = unicodedata.normalize("NFKD", character.casefold()).encode("ascii", "ignore").decode()
    if bare.isalnum():
        return bare.lower()
    return character.lower() if unicodedata.category(character)[0] in "LMN" else "_"


def _yaml_name(name: str) -> str:
    is_no_text = name in ("y", "n", "yes", "no", "on", "off", "true", "false", "null")
    return f'"{name}"' if is_no_text else name


def jinja_text(text: str) -> str:
    """A Jinja string that no pass over the file can mistake for a tag."""
    return "'" + re.sub(r"""['"{}%#\\]""", lambda match: f"\\x{ord(match[0]):02x}", text) + "'"


def _jinja_list(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(jinja_text, texts))}]"
