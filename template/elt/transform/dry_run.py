"""Builds every model on empty raw tables, made from the columns that the dbt sources declare.

It is a program, for `testing.build_models`, which gives it an empty warehouse of its own.
"""

import logging
import sys

import pyarrow as pa

from elt import lake, transform, warehouse
from elt.errors import EltError, Refused
from elt.project import Project, current_project
from elt.readers.columns import arrow_type
from elt.tables import schema
from elt.transform import sources


def main(project: Project) -> None:
    for source in sources.raw_tables(project):
        types = {column: schema.parse_type(kind) for column, kind in source.columns.items()}
        if unknown := [column for column, kind in types.items() if kind is None]:
            known = ", ".join(map(str, schema.SIMPLE_TYPES))
            raise Refused(
                f"In {source.file}, give {unknown[0]} one of these types: {known}, decimal(p,s)."
            )
        if fields := [(column, arrow_type(kind)) for column, kind in types.items() if kind]:
            empty = pa.table({column: pa.nulls(0, kind) for column, kind in fields})
            warehouse.load(lake.write(empty, table=source.table, keep_columns=list(types)))
    transform.build(project, with_data_tests=False)  # with no rows, they say nothing


if __name__ == "__main__":
    logging.basicConfig(stream=sys.stdout, format="%(message)s")
    try:
        main(current_project())
    except EltError as error:
        sys.exit(str(error))
