"""What the lake knows of a DAG that syncs several tables, as one value in `pipelines/<DAG>/`."""

from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from elt.lake import documents, layout


class Pipeline(Struct, omit_defaults=True):
    conn_id: str = ""
    slot: str = ""  # on the source, if it follows the log
    tables: list[str] = []  # the raw tables that the slot is for
    left_out: list[str] | None = None  # the schema's other tables at the first run
    gained: list[str] = []  # those that it has had since, and the DAG does not name


def read(name: str) -> Pipeline:
    return documents.read(layout.pipeline_folder(name), Pipeline)


def read_all() -> dict[str, Pipeline]:
    found = documents.read_all(layout.PIPELINES, Pipeline)
    return {unquote(folder.partition("/")[2]): each for folder, each in found.items()}


def update(name: str, **fields: Any) -> None:
    documents.update(layout.pipeline_folder(name), Pipeline, fields)
