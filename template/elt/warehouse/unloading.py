"""Takes rows out of any warehouse, into a file."""

import glob
from collections.abc import Mapping
from pathlib import Path
from tempfile import mkdtemp

import duckdb

from elt import readers
from elt.errors import Refused
from elt.readers.columns import open_parquet
from elt.tables import names
from elt.warehouse import copying
from elt.warehouse.contract import Warehouse


def to_file(target: Warehouse, relation: str, file: Path, file_format: str) -> int:
    """Returns the number of rows. `relation` is SQL, and the format one of `copying.OPTIONS`."""
    if (rows := target.unload(relation, file, file_format)) is not None:
        return rows
    dialect = target.dialect
    columns = target.column_names(relation)
    try:
        stored = names.column_names(columns)
    except Refused:  # such as `_loaded_at`, which no file of ours may have
        stored = [f"c{number}" for number in range(len(columns))]
    values = dict(zip(stored, map(dialect.quote, columns), strict=True))
    parquet = to_parquet(target, values, f"{relation} as _elt_rows", file.parent)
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
    listed = ", ".join(f"{value} as {target.dialect.quote(name)}" for name, value in values.items())
    options = readers.Options(columns=list(values), types=types, row_security=True)
    with target.rows(f"select {listed} from {rows}") as data:
        return readers.data_to_parquet(data, Path(mkdtemp(dir=folder)), options).path
