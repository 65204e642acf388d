"""The three XCom backends. They differ in what they write, and each reads what any has written."""

import json
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from airflow.providers.common.io.xcom.backend import XComObjectStorageBackend
from airflow.sdk import BaseXCom, conf
from airflow.sdk.exceptions import AirflowFailException
from airflow.sdk.serde import deserialize, serialize

from elt import lake
from elt.airflow import internals
from elt.errors import Missing
from elt.lake import storage
from elt.project import paths, settings
from elt.tables import names

log = logging.getLogger(__name__)

FOLDER = "xcom"
TABLE_FORMATS = {
    "pandas.DataFrame": "pandas",
    "polars.DataFrame": "polars",
    "pyarrow.Table": "arrow",
}


@dataclass(frozen=True)
class Stored:
    """What the database holds for a value in the lake. Stored values name this class."""

    path: str
    format: str


def folder_of(*coordinates: object) -> str:
    """For `dag_id, run_id, task_id, map_index, key`, or the first few of them.

    The digest keeps apart what the readable part cannot, such as `a/b`, `a_b` and `A_b`.
    """
    parts = (
        f"{re.sub(r'[^A-Za-z0-9_-]', '_', str(part))[:40]}-{names.digest(str(part), 12)}"
        for part in coordinates
    )
    return "/".join([FOLDER, *parts])


def _folder_of_value(dag_id: Any, run_id: Any, task_id: Any, map_index: Any, key: Any) -> str:
    return folder_of(dag_id, run_id, task_id, -1 if map_index is None else map_index, key)


class DatabaseXCom(BaseXCom):
    """Keeps every value in the database, and refuses one that would burden it."""

    @classmethod
    def serialize_value(
        cls,
        value: Any,
        *,
        key: str | None = None,
        task_id: str | None = None,
        dag_id: str | None = None,
        run_id: str | None = None,
        map_index: int | None = None,
    ) -> Any:
        if key == internals.BRANCH_KEY:  # the scheduler reads it straight from the database
            return serialize(value)
        folder = _folder_of_value(dag_id, run_id, task_id, map_index, key)
        return cls.store(value, folder, f"Task {dag_id}.{task_id} pushed {key!r}")

    @classmethod
    def store(cls, value: Any, folder: str, who: str) -> Any:
        serialized = _serialize(value, who)
        size, limit = len(json.dumps(serialized)), settings.number("xcom_max_bytes")
        fix = (
            "Put the data in the lake with `lake.write` and return the Ref, or choose the "
            "xcom_backend object_storage or parquet."
        )
        if size > limit:
            raise AirflowFailException(f"{who} of {size:,} bytes; the limit is {limit:,}. {fix}")
        if size >= conf.getint("common.io", "xcom_objectstorage_threshold"):
            log.warning("%s of %s bytes, which is large for XCom. %s", who, f"{size:,}", fix)
        return serialized

    @staticmethod
    def deserialize_value(result: Any) -> Any:
        return _fetch_all(deserialize(result.value))


class ObjectStorageXCom(DatabaseXCom, XComObjectStorageBackend):
    """Large values go to the lake, by the threshold and compression of `[common.io]`."""

    @staticmethod
    def purge(xcom: Any, session: Any = None) -> None:
        """`delete` does this. common.io would take any text that looks like a path for one."""

    @classmethod
    def delete(
        cls, key: str, task_id: str, dag_id: str, run_id: str, map_index: int | None = None
    ) -> None:
        """Airflow calls this for each value of an earlier try."""
        super().delete(key, task_id, dag_id, run_id, map_index)
        storage.remove(*lake.files_under(_folder_of_value(dag_id, run_id, task_id, map_index, key)))

    @classmethod
    def store(cls, value: Any, folder: str, who: str) -> Any:
        serialized = _serialize(value, who)
        # Serialized first, or a large tuple would come back as a list. The list around it is
        # there because common.io refuses serialized objects at the top level.
        written = cls._write_large_value(
            [serialized], lambda suffix: lake.root() / folder / f"value.json{suffix}"
        )
        return serialize(Stored(f"{folder}/{written.name}", "json")) if written else serialized


class ParquetXCom(ObjectStorageXCom):
    """Also, tables of any size go to the lake as Parquet, alone or in lists, tuples and dicts."""

    @classmethod
    def store(cls, value: Any, folder: str, who: str) -> Any:
        written: list[Stored] = []

        def write(item: Any) -> Any:
            if not (kind := _table_format(item)):
                return item
            written.append(Stored(f"{folder}/{len(written)}.parquet", kind))
            _write_table(item, written[-1], who)
            return written[-1]

        return super().store(_replace_leaves(value, write), folder, who)


def _replace_leaves(value: Any, replace: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _replace_leaves(item, replace) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_replace_leaves(item, replace) for item in value)
    return replace(value)


def _table_format(value: Any) -> str | None:
    kind = type(value)
    return TABLE_FORMATS.get(f"{kind.__module__.partition('.')[0]}.{kind.__name__}")


def _serialize(value: Any, who: str) -> Any:
    try:
        return serialize(value)
    except TypeError as error:
        raise AirflowFailException(
            f"{who}, which XCom cannot hold. For a table, use `lake.write` and return the Ref, "
            f"or choose the xcom_backend parquet. {error}"
        ) from None


def _write_table(table: Any, stored: Stored, who: str) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with paths.scratch() as scratch:
        file = scratch / "table.parquet"
        try:
            if stored.format == "polars":
                table.write_parquet(file)
            else:
                arrow = pa.Table.from_pandas(table) if stored.format == "pandas" else table
                # Parquet lacks some of Arrow's types, such as timestamps in seconds.
                exact = {b"elt.schema": arrow.schema.serialize().to_pybytes().hex()}
                pq.write_table(arrow.replace_schema_metadata(exact), file)
        except (pa.ArrowException, ValueError) as error:
            raise AirflowFailException(
                f"{who}, a table that Parquet cannot hold ({error}). Give each column one type."
            ) from None
        storage.put(stored.path, file)


def _fetch_all(value: Any) -> Any:
    return _replace_leaves(value, lambda item: _fetch(item) if isinstance(item, Stored) else item)


def _fetch(stored: Stored) -> Any:
    path = lake.root() / stored.path
    with suppress(FileNotFoundError), path.fs.open(path.path, compression="infer") as stream:
        return _decode(stream.read(), stored)
    raise Missing(
        f"The XCom value at {stored.path} is no longer in the lake at {lake.location()}. "
        "Clear the task that pushed it, so that it runs again."
    )


def _decode(data: bytes, stored: Stored) -> Any:
    if stored.format == "json":
        (serialized,) = json.loads(data)
        return _fetch_all(deserialize(serialized))
    if stored.format == "polars":
        import polars

        return polars.read_parquet(data)

    import pyarrow as pa
    import pyarrow.parquet as pq

    # One of Arrow's threads that still holds `data` at exit would abort the process.
    table = pq.ParquetFile(pa.BufferReader(data), pre_buffer=False).read(use_threads=False)
    exact = bytes.fromhex(table.schema.metadata[b"elt.schema"].decode())
    table = table.cast(pa.ipc.read_schema(pa.py_buffer(exact)))
    return table.to_pandas() if stored.format == "pandas" else table
