"""Where a partition's files are in the lake, and the `Ref` that describes one."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from elt.errors import Refused
from elt.ref import Ref
from elt.tables import names
from elt.tables.partitions import numbered, shard_of

RAW = "raw"
VERSIONS = "versions"
STATE = "state"
SHARDS = "shards"
PIPELINES = "pipelines"
SNAPSHOTS = "snapshots"
TOKENS = "tokens"
EXPORTS = "exports"
ACTIVITY = "activity"
KEPT = "kept"

MAX_SEGMENT = 240  # file systems allow 255 bytes
UNSAFE = re.compile(r"[^\w.-]|^\.")  # a dot at the start could make `..`

_NAME, _DOCUMENT = r"(\d{8}T\d{6}-[0-9a-f]{12}|0(?=-))", r"(\d+\.json|[0-9a-f]{16}\.lock)"
# All that we write outside `raw/` and `logs/`, and may later remove.
OURS = re.compile(
    rf"{VERSIONS}/[^/]+/[^/]+/({_NAME}(\.parquet|-[^/]*)|{_DOCUMENT})"
    rf"|{STATE}/[^/]+/((seen|unlisted|paused)\.parquet|before-{_NAME}\.json|{_DOCUMENT})"
    rf"|{SHARDS}/[^/]+/[^/]+/(seen\.parquet|{_DOCUMENT})"
    rf"|({SNAPSHOTS}|{KEPT})/[^/]+/({_NAME}\.parquet|{_DOCUMENT})|({PIPELINES}|{TOKENS}|{EXPORTS}|{ACTIVITY})/[^/]+/{_DOCUMENT}"
    r"|reports/dbt/\d{8}T\d{6}\.\d{6}-[^/]+/(run_results\.json|manifest\.json(\.gz)?|compiled\.zip)"
    r"|xcom(/[\w-]*-[0-9a-f]{12}){5}/(value\.json(\.\w+)?|\d+\.parquet)"
)
LARGE_BYTES = 2**24
_checksums: dict[tuple[int, ...], str] = {}


def is_ours(path: str) -> bool:
    """The lake's bucket may hold other people's files, also in folders that are named as ours are."""
    return bool(OURS.fullmatch(path))


def place(table: str, partition: str) -> Ref:
    """A `Ref` whose rows and checksum are not known yet."""
    if partition is None:
        raise Refused(
            "The partition is None. Name one, or leave `partition` out to replace the whole table."
        )
    table, partition = names.table_name(table), str(partition)
    stem = _segment(partition)
    if not 0 < len(stem.encode()) <= MAX_SEGMENT or "\0" in partition:
        raise Refused(f"{partition!r} cannot name a partition. Use a short, plain name.")
    return Ref(f"{table_folder(table)}/{stem}.parquet", table, partition, rows=0, checksum="")


def place_at(path: str) -> Ref | None:
    """The partition whose file this is. None for any other file."""
    parts = path.split("/")
    if len(parts) != 3 or not path.endswith(".parquet"):
        return None
    return place(unquote(parts[1]), unquote(parts[2].removesuffix(".parquet")))


def partitions_among(paths: Iterable[str], shard: str) -> set[str]:
    """Those of one shard, or of none, whose files these are."""
    parts = (path.split("/") for path in paths if path.endswith(".parquet"))
    stems = [each[2].removesuffix(".parquet") for each in parts if len(each) == 3]
    start = _segment(numbered(0, shard)).rstrip("0")  # which spares decoding those of other shards
    found = (unquote(stem) for stem in stems if stem.startswith(start))
    return {name for name in found if shard_of(name) == shard}


def table_folder(table: str) -> str:
    return f"{RAW}/{_segment(names.table_name(table))}"


def versions_folder(ref: Ref) -> str:
    return f"{table_versions(ref.table)}/{_segment(ref.partition)}"


def place_of_versions(folder: str) -> Ref:
    return place(*map(unquote, folder.split("/")[1:]))


def shards_folder(table: str) -> str:
    return f"{SHARDS}/{_segment(names.table_name(table))}"


def state_folder(table: str, shard: str = "") -> str:
    if shard:
        return f"{shards_folder(table)}/{_segment(shard)}"
    return f"{STATE}/{_segment(names.table_name(table))}"


def pipeline_folder(name: str) -> str:
    return f"{PIPELINES}/{_segment(name)}"


def snapshot_folder(name: str) -> str:
    return f"{SNAPSHOTS}/{_segment(name)}"


def state_before(table: str, step: str) -> str:
    """The table's state as it was before a drop or a retype."""
    return f"{state_folder(table)}/before-{step}.json"


def seen_rows(table: str, shard: str = "") -> str:
    """A digest of each row that a sync's overlap will read again."""
    return f"{state_folder(table, shard)}/seen.parquet"


def unlisted_keys(table: str) -> str:
    """A digest of the key of each record that an API still has, and no longer lists."""
    return f"{state_folder(table)}/unlisted.parquet"


def paused_read(table: str) -> str:
    return f"{state_folder(table)}/paused.parquet"


def table_versions(table: str) -> str:
    return f"{VERSIONS}/{_segment(names.table_name(table))}"


def checksum(file: Path) -> str:
    """A large file is hashed once, though it is linked into the lake and out again."""
    found = file.stat()
    identity = found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns
    if not (digest := _checksums.get(identity)):
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()[:32]  # it rides in XCom
        if (
            found.st_size > LARGE_BYTES
        ):  # a small one could be written twice in one tick of the clock
            _checksums[identity] = digest
    return digest


def describe(ref: Ref, file: Path, known_checksum: str = "") -> Ref:
    from elt.readers.columns import FileColumns

    return replace(ref, rows=FileColumns(file).rows, checksum=known_checksum or checksum(file))


def _segment(name: str) -> str:
    return UNSAFE.sub(_percent_encode, name)


def _percent_encode(match: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogateescape"))


def activity_folder(table: str, shard: str = "") -> str:
    return f"{ACTIVITY}/{names.digest(table, 16)}-{names.digest(shard)}"


def kept_folder(relation: str) -> str:
    return f"{KEPT}/{_segment(relation)}"
