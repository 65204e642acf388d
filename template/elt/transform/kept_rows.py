"""Saves to the lake the rows of models that could not make them again, and brings them back to a warehouse that lacks them."""

import re
from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from msgspec import Struct, structs

from elt.errors import Refused
from elt.lake import documents, layout, storage
from elt.lake.records import LONG_AGO, new_name
from elt.project import paths, settings
from elt.ref import Ref
from elt.tables import names, schema
from elt.transform.lineage import Node
from elt.warehouse import unloading
from elt.warehouse.contract import Warehouse

SMALL_ROWS = 200_000  # a larger one is saved once a day, and not by each build

# How DuckDB and Postgres spell our types, where that differs.
SHARED_TYPES = {
    r"u?(tiny|small|big)int|uinteger": "integer",
    r"u?hugeint": "decimal(38,0)",
    r"numeric": "decimal(38,18)",
    r"float|real|double precision": "double",
    r"(varchar|character( varying)?)(\(\d+\))?|uuid": "text",
    r"jsonb": "json",
    r"timestamp(\(\d\))? with time zone": "timestamptz",
    r"timestamp(\(\d\))? without time zone": "timestamp",
    r"time(\(\d\))? without time zone": "time",
}


class Saved(Struct, omit_defaults=True):
    relation: str = ""  # with no prefix
    file: str = ""  # its columns are c0, c1 and so on
    columns: list[str] = []
    types: list[str] = []  # the warehouse's own, if the file has all values as text
    warehouse: str = ""
    rows: int = 0
    at: datetime = LONG_AGO


def save(target: Warehouse, nodes: Iterable[Node], *, is_due: bool) -> None:
    """Of those among the nodes that keep their rows. Each has one file, so nothing erased stays behind."""
    wanted = [node.relation for node in nodes if node.keeps_its_rows]
    kinds = target.relation_kinds() if wanted else {}
    for relation in (each for each in wanted if kinds.get(each, [""])[0] == "table"):
        name = relation.removeprefix(settings.schema_prefix())
        last = documents.read(layout.kept_folder(name), Saved)
        if is_due or last.rows <= SMALL_ROWS or datetime.now(UTC) - last.at > timedelta(hours=20):
            _save(target, name, kinds[relation][1])


def _save(target: Warehouse, name: str, table: str) -> None:
    from elt.readers.columns import FileColumns  # it imports Arrow

    dialect, folder, file = target.dialect, layout.kept_folder(name), f"{new_name()}.parquet"
    columns, types = target.column_names(table), target.column_types(table)
    quoted = [dialect.quote(each) for each in columns]
    values = {
        f"c{n}": dialect.as_text(each, schema.TEXT) if types else each
        for n, each in enumerate(quoted)
    }
    with paths.private_scratch() as scratch:
        made = unloading.to_parquet(target, values, f"{table} as _elt_rows", scratch)
        storage.put(f"{folder}/{file}", made)
        saved = Saved(
            name,
            file,
            columns,
            types,
            type(target).__name__,
            FileColumns(made).rows,
            datetime.now(UTC),
        )
    documents.update(folder, Saved, structs.asdict(saved))
    storage.remove(
        *(
            p
            for p in storage.own_files_under(f"{folder}/")
            if p.endswith(".parquet") and not p.endswith(file)
        )
    )


def bring_back(target: Warehouse) -> None:
    every = documents.read_all(layout.KEPT, Saved)
    kinds = target.relation_kinds() if every else {}
    for folder, saved in every.items():
        relation = f"{settings.schema_prefix()}{saved.relation}"
        if saved.file and relation not in kinds:
            _bring_back(target, folder, saved, relation)


def _bring_back(target: Warehouse, folder: str, saved: Saved, relation: str) -> None:
    from elt.warehouse import together  # it imports Arrow

    dialect, aside = target.dialect, f"_elt_history_{names.digest(relation, 32)}"
    with paths.scratch() as scratch:
        if not storage.get(f"{folder}/{saved.file}", file := scratch / "rows.parquet"):
            raise Refused(
                f"The lake lacks {folder}/{saved.file}. Restore it. Or delete {folder}, and the model starts anew."
            )
        if saved.warehouse != type(target).__name__:
            file, saved = _for_any_warehouse(file, saved, folder)
        together.load_aside(target, layout.describe(Ref("", aside, "all", 0, ""), file), file)
    values = [f"cast(c{n} as {kind})" for n, kind in enumerate(saved.types)] or [
        f"c{n}" for n in range(len(saved.columns))
    ]
    listed = ", ".join(
        f"{value} as {dialect.quote(name)}"
        for value, name in zip(values, saved.columns, strict=True)
    )
    target.administer(
        *target.creating_schema(relation.partition(".")[0]),
        f"create table if not exists {dialect.relation(relation)} as select {listed} from {dialect.raw(aside)}",
        f"drop table {dialect.raw(aside)}",
    )


def _for_any_warehouse(file: Path, saved: Saved, folder: str) -> tuple[Path, Saved]:
    """With the types that all warehouses share, in place of text and its own warehouse's types."""
    from elt import readers

    types = {f"c{n}": _shared_type(kind) for n, kind in enumerate(saved.types)}
    unfit: Collection[str] = [column for column, kind in types.items() if not kind]
    try:
        if types and not unfit:
            file = readers.file_to_parquet(file, readers.Options(types=types)).path
    except Refused as error:
        unfit = [column for column in types if f"{column!r}" in str(error)] or types
    if unfit:
        raise Refused(
            f"The lake has the rows of {saved.relation} from {saved.warehouse}, and this warehouse cannot hold exactly: "
            f"{', '.join(saved.columns[int(column[1:])] for column in unfit)}. "
            f"Copy that table over yourself. Or delete {folder} in the lake, and the model starts anew."
        )
    # Capitals are a warehouse's own way to store a plain name.
    columns = [name.lower() if name.isupper() else name for name in saved.columns]
    return file, structs.replace(saved, columns=columns, types=[])


def _shared_type(own: str) -> str:
    known = (kind for pattern, kind in SHARED_TYPES.items() if re.fullmatch(pattern, own.lower()))
    return str(schema.parse_type(own) or next(known, ""))


def remove(relations: Collection[str]) -> None:
    for relation in relations:
        folder = layout.kept_folder(relation.removeprefix(settings.schema_prefix()))
        storage.remove(*storage.own_files_under(f"{folder}/"))


def forget_others(nodes: Iterable[Node]) -> None:
    """The copies of models that are gone, or no longer keep their rows."""
    wanted = {node.relation for node in nodes if node.keeps_its_rows}
    saved = (
        f"{settings.schema_prefix()}{each.relation}"
        for each in documents.read_all(layout.KEPT, Saved).values()
    )
    remove([relation for relation in saved if relation not in wanted])
