"""XCom values and logs that hold an erased value. They have no columns, so their text is searched."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import fsspec
import pyarrow.parquet as pq

from elt.airflow import internals
from elt.lake import storage
from elt.project import paths, setup

SHORTEST_ALONE = 6  # characters. A shorter value counts only beside its column's name.
OURS = b'"__classname__": "elt.ref.'


def remove(pairs: Sequence[tuple[str, str]], more: Collection[str]) -> None:
    from airflow.sdk import conf

    from elt.xcom import FOLDER

    long = {value for value in (*(v for _, v in pairs), *more) if len(value) >= SHORTEST_ALONE}
    alone, beside = _any_of(long), _any_of({value for _, value in pairs} - long)
    columns = _any_of({name.rpartition(".")[2] for name, _ in pairs})

    def holds_one(text: bytes) -> bool:
        return bool(
            alone.search(text)
            or (OURS not in text and columns.search(text) and beside.search(text))
        )

    internals.delete_xcom_where(holds_one)
    with paths.scratch() as scratch:
        for number, path in enumerate(storage.files_under(FOLDER)):
            if storage.get(path, file := scratch / f"{number}{Path(path).suffix}") and any(
                map(holds_one, _texts(file))
            ):
                storage.remove(path)
        for number, path in enumerate(storage.files_under("logs")):
            if storage.get(path, file := scratch / f"{number}.log") and alone.search(
                text := file.read_bytes()
            ):
                file.unlink()
                file.write_bytes(alone.sub(b"***", text))
                storage.put(path, file)
    folders = [
        paths.home() / "commands",
        *[Path(conf.get("logging", "base_log_folder"))] * (not setup.in_other_airflow()),
    ]
    for file in (each for folder in folders for each in folder.rglob("*.log")):
        if alone.search(text := file.read_bytes()):
            file.write_bytes(alone.sub(b"***", text))


def _any_of(values: Collection[str]) -> re.Pattern[bytes]:
    spelled = {form.encode() for value in values for form in (value, json.dumps(value)[1:-1])}
    return re.compile(
        rb"(?i)(?<![a-z0-9])(%s)(?![a-z0-9])" % (b"|".join(map(re.escape, spelled)) or rb"(?!)")
    )


def _texts(file: Path) -> Iterator[bytes]:
    if file.suffix == ".parquet":
        yield from (
            repr(batch.to_pydict()).encode() for batch in pq.ParquetFile(file).iter_batches()
        )
    else:
        with fsspec.filesystem("file").open(str(file), compression="infer") as stream:
            yield stream.read()
