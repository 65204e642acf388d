"""Looks at MongoDB's collections, for `elt new`."""

from contextlib import closing
from pathlib import Path
from typing import Any

from elt import readers
from elt.cli.new.survey import Request, Survey, check_private_names, sampling, survey_records
from elt.errors import Refused
from elt.pipeline.sync.options import options_among
from elt.project import current_project, extras
from elt.sources.mongodb import ID
from elt.tables import names
from elt.wording import some_of

SAMPLE_DOCUMENTS = 10_000  # of the oldest, and as many of the newest


def survey(name: str, request: Request, options: dict[str, Any], folder: Path) -> list[Survey]:
    if any(
        [request.query, request.date_column, request.order_by, request.cursor, request.has_shards]
    ):
        raise Refused(
            "Shards, --query, --date-column, --order-by and --cursor do not go with MongoDB."
        )
    if not (request.schema or request.table):
        raise Refused("Name the database with --schema, or its collections with --table.")
    extras.add(current_project(), "mongodb")
    from elt.pipeline.sync.mongodb import check_log  # these import the driver
    from elt.sources.mongodb import columns
    from elt.sources.mongodb.server import MongoDB

    server, surveys, seen = MongoDB(str(request.connections)), list[Survey](), {}
    with closing(server.client):
        database = server.database_name(request.schema)
        if request.log:
            check_log(server)
        if not (listed := request.table or list(server.collections(database))):
            raise Refused(
                f"The database {database} has no collections that {server.conn_id} may see."
            )
        tables = {names.synced_table(request.into(name), each): each for each in listed}
        if len(tables) < len({*listed}):
            raise Refused("Two collections would share a raw table. Name the others with --table.")
        for table, given in tables.items():
            collection = server.collection(database, given)
            (own := folder / table).mkdir()
            file = server.sample(database, collection, own / "documents.bson", SAMPLE_DOCUMENTS)
            fields = columns.convert(file, typed := own / "documents.parquet", {})
            how = options_among(table, tables, options)
            converted = readers.file_to_parquet(typed, sampling(how))
            found = Survey(
                "sync", server.conn_id, request.period, options=options, name=table, table=given
            )
            fits = request.key and all(names.column_name(each) in fields for each in request.key)
            key = request.key if fits else [ID] if collection.id else []
            surveys.append(survey_records(found, converted, how, key))
            seen[table] = converted.source_columns
            if mixed := [field.spelled for field in fields.values() if not field.exact_type]:
                found.notes.append(
                    f"In {given}, these have values of several types, which FIELD{columns.TYPE_SUFFIX} names: {some_of(mixed, 300)}."
                )
            if request.log and (key != [ID] or server.is_sharded):
                found.notes.append(
                    f"{given} is compared in each run, since no log can name its rows."
                )
    if not request.is_update:
        check_private_names(surveys, seen)
    return surveys
