"""Takes rows out of any warehouse, into a file."""

import glob
from collections.abc import Mapping
from pathlib import Path
from tempfile import mkdtemp

from elt.errors import Refused
from elt.tables import names
from elt.warehouse.contract import Warehouse


def to_file(
    target: Warehouse, relation: str, file: Path, file_format: str, *, unfit_as_text: bool = False
) -> int:
    """Returns the number of rows. `relation` is SQL, and the format one of `copying.OPTIONS`."""
    if (rows := target.unload(relation, file, file_format)) is not None:
        return rows
    import duckdb  # these take as long to import as a million rows take to unload

    from elt.readers.columns import open_parquet
    from elt.warehouse import copying

    dialect = target.dialect
    columns = target.column_names(relation)
    try:
        stored = names.column_names(columns)
    except Refused:  # such as `_loaded_at`, which no file of ours may have
        stored = [f"c{number}" for number in range(len(columns))]
    values = dict(zip(stored, map(dialect.quote, columns), strict=True))
    types: dict[str, str] = {}
    while True:
        try:
            parquet = to_parquet(target, values, f"{relation} as _elt_rows", file.parent, types)
            break
        except Refused as error:  # such as for Postgres's `infinity`
            if not (unfit := {*(error.advised("types") or ())} - types.keys()):
                raise
            if not unfit_as_text:
                named = ", ".join(
                    name for name, own in zip(columns, stored, strict=True) if own in unfit
                )
                raise Refused(
                    f"The column {named} has a value, such as infinity or NaN, that its type in Parquet cannot hold. "
                    "Nothing was sent. Cast it to text in the model, or export it as .csv or .jsonl."
                ) from None
            types |= dict.fromkeys(unfit, "text")
    if file_format == "parquet" and stored == columns:
        return int(open_parquet(parquet.replace(file)).metadata.num_rows)
    with duckdb.connect(config={"memory_limit": "500MB", "temp_directory": str(file.parent)}) as db:
        db.read_parquet(glob.escape(str(parquet)), hive_partitioning=False).to_view("rows")
        return copying.copy(db, "from rows", file, file_format, columns)


def to_parquet(
    target: Warehouse,
    values: Mapping[str, str],
    rows: str,
    folder: Path,
    types: Mapping[str, str] = {},
) -> Path:
    """`values` are SQL, by the column that each becomes. `rows` is what follows the query's `from`."""
    from elt import readers

    listed = ", ".join(f"{value} as {target.dialect.quote(name)}" for name, value in values.items())
    options = readers.Options(columns=list(values), types=types, row_security=True)
    with target.rows(f"select {listed} from {rows}") as data:
        if target.dialect.gives_binary_as_hex:
            binary = {n for n, name in enumerate(values) if types.get(name) == "binary"}
            data.rows = (
                [
                    bytes.fromhex(v.removeprefix("\\x")) if n in binary and v is not None else v
                    for n, v in enumerate(row)
                ]
                for row in data.rows
            )
        return readers.data_to_parquet(data, Path(mkdtemp(dir=folder)), options).path
