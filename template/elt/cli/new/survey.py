"""Reads a sample of a source, to learn its columns and how to read it."""

import glob
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import duckdb

from elt import readers, sources
from elt.cli.new.nesting import Shape, shapes_in
from elt.errors import Missing, Option, Refused
from elt.lake import private_columns
from elt.pipeline.sync.plans import is_pattern
from elt.project import current_project, extras
from elt.readers import pgp
from elt.readers.columns import FileColumns
from elt.tables import names, schema
from elt.tables.coverage import FIRST_RUN_PERIODS, PATIENCE, WEEKDAYS
from elt.tables.partitions import DAY, MONTH, Period
from elt.wording import some_of

NO_HISTORY = (
    "--history is for tables that follow a database or an API. For others, use a dbt snapshot."
)
SAMPLE_FILES = 10
SAMPLE_ROWS = 100_000
SECRET_PARAMETER = re.compile(
    r"token|secret|passw|credential|signature|key$|^(auth|authorization|code|jwt|pwd|sig)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Request:
    """What the user says of a source."""

    source: str
    key: list[str] = field(default_factory=list)
    order_by: str | None = None
    partition: str | None = None
    table: list[str] = field(default_factory=list)
    schema: str | None = None
    cursor: str | None = None
    deletes: bool = False
    log: bool = False
    history: list[str] | None = None  # empty for all tables
    query: str | None = None
    date_column: str | None = None
    every: str | None = None
    since_param: str | None = None
    openapi: str | None = None
    paging: str | None = None
    records: str | None = None
    body: str | None = None
    graphql: str | None = None
    is_update: bool = False

    @property
    def period(self) -> Period:
        return MONTH if self.every == "month" else DAY

    @property
    def connections(self) -> str | list[str]:
        """A list if each is a shard."""
        given = self.source.partition(":")[2]
        return (
            [each.strip() for each in given.split(",") if each.strip()] if "," in given else given
        )

    @property
    def has_shards(self) -> bool:
        is_database = self.source.startswith("connection:")
        return is_database and (isinstance(self.connections, list) or is_pattern(self.schema))

    @property
    def has_several_tables(self) -> bool:
        is_tap = self.source.startswith("singer:")
        return bool(self.schema) or len(self.table) > 1 or self.is_update or is_tap

    def into(self, name: str) -> str:
        return f"{name}_{{table}}" if self.has_several_tables else name


@dataclass(frozen=True)
class SampledColumn:
    name: str
    spelled: str  # as in the source
    type: schema.Type
    in_every_file: bool
    filled: bool
    unique: bool
    comment: str = ""
    refers_to: tuple[str, str] | None = None  # a raw table and its column
    shape: Shape | None = None  # of its JSON
    is_ours: bool = False  # the sync adds it


@dataclass
class Survey:
    kind: str  # the name of its DAG's file in `templates/`
    source: str
    period: Period
    columns: list[SampledColumn] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    query: str = ""
    date_column: str = ""
    start: str = ""  # a period that has data, where a run with no date would find none
    lateness: timedelta = timedelta()  # of the newest file of a URL
    skip: list[str] = field(default_factory=list)
    name: str = ""  # of the raw table
    table: str = ""  # the database's
    comment: str = ""
    key: list[str] = field(default_factory=list)
    cursor: str = ""
    has_history: bool = False
    sampled_rows: int = 0
    is_large: bool = False  # so that its first read is worth sharing
    record: dict[str, Any] = field(default_factory=dict)  # what a new generator yields
    resource: dict[str, Any] = field(default_factory=dict)  # of an API
    command: str = ""  # of a tap
    files: dict[str, str] = field(
        default_factory=dict
    )  # more to write, by their path in the project
    notes: list[str] = field(default_factory=list)  # for the user

    @property
    def patience(self) -> timedelta:
        return PATIENCE[self.period] + self.lateness

    @property
    def has_shards(self) -> bool:
        return (
            "sync" in self.kind and self.columns[0].name == names.SHARD and self.columns[0].is_ours
        )

    @property
    def partitioned(self) -> bool:
        return self.kind == "files" or self.kind.endswith("_by_date")


def survey(name: str, request: Request, options: dict[str, Any], folder: Path) -> Survey:
    """For files and for Python. `databases.py` does it for a connection."""
    if any(
        [
            request.table,
            request.schema,
            request.query,
            request.date_column,
            request.deletes,
            request.log,
        ]
    ):
        raise Refused(
            "--table, --schema, --query, --date-column, --deletes and --log go with --from connection:CONN_ID."
        )
    if any(
        [
            request.since_param,
            request.openapi,
            request.paging,
            request.records,
            request.body,
            request.graphql,
        ]
    ):
        raise Refused(
            "--since-param, --openapi, --paging, --records, --body and --graphql go with --from api:CONN_ID/PATH."
        )
    period = sources.period_of_pattern(request.source) or request.period
    if request.source == "python":
        if request.cursor and not request.key:
            raise Refused("With --cursor, a later record replaces an earlier one. Give --key too.")
        found = Survey(
            "python_sync" if request.cursor else "python", "", period, options=options, name=name
        )
        private = [*options.get("drop_columns", ()), *options.get("hash_columns", ())]
        columns = [*(request.key or ["id"]), *filter(None, [request.order_by]), *private]
        cursor = (
            {request.cursor: datetime.fromtimestamp(0, UTC).isoformat()} if request.cursor else {}
        )
        found.record = cursor | dict.fromkeys(columns, 1)
        samples = [
            readers.data_to_parquet([found.record], folder, readers.Options.of(options)).path
        ]
    elif request.cursor:
        raise Refused("--cursor goes with a connection or with python. For files, use --order-by.")
    else:
        found = Survey(
            "file", _as_the_dag_names_it(request.source), period, options=options, name=name
        )
        samples = _sample_files(found, request.partition, folder)
    found.columns = columns_in(samples)
    found.key = [column_of(found, given) for given in request.key]
    found.cursor = column_of(found, request.cursor) if request.cursor else ""
    return found


def column_of(found: Survey, given: str, *, of_any_file: bool = False) -> str:
    known = [column.name for column in found.columns if column.in_every_file or of_any_file]
    if names.column_name(given) not in known:
        raise Refused(f"The source has no column {given!r}. It has: {', '.join(known)}.")
    return names.column_name(given)


def _as_the_dag_names_it(source: str) -> str:
    if not sources.is_local(source):
        has_login = sources.has_password(source) or (
            sources.is_http(source) and urlsplit(source).username
        )
        query = parse_qsl(source.partition("?")[2])
        if has_login or any(SECRET_PARAMETER.search(key) for key, _ in query):
            raise Refused(
                "That URL seems to hold a secret, which would go into git with the DAG. "
                "Put it in a connection, and use --from api:CONN_ID/PATH or --from python."
            )
        return source
    path = sources.local_path(source) if "://" in source else Path.cwd() / Path(source).expanduser()
    path = path.parent.resolve() / path.name
    return str(path).removeprefix(f"{current_project().root}/")


def _sample_files(found: Survey, partition: str | None, folder: Path) -> list[Path]:
    dated = sources.period_of_pattern(found.source)
    if sources.is_http(found.source) and dated:
        found.kind = "url_by_date"
        return _convert_all(found, [_download_recent(found, partition, folder)])
    files = [found.source]
    if dated or "*" in found.source:
        found.kind = "files_by_date" if dated else "files"
        listed = sources.listing(found.source, partition)
        if not listed:
            raise sources.no_match(found.source, partition)
        files = [file.path for file in listed]
        if dated == DAY:
            found.skip = _days_off({file.date for file in listed})
        if len(files) > SAMPLE_FILES:
            files = files[: SAMPLE_FILES // 2] + files[-SAMPLE_FILES // 2 :]
    downloads = []
    for index, file in enumerate(files):
        (folder / str(index)).mkdir()
        downloads.append((file, sources.download(file, folder / str(index))))
    return _convert_all(found, downloads)


def _days_off(days: set[str]) -> list[str]:
    """Saturday and Sunday, if the files span a weekend and none is of such a day."""
    spanned, with_files = (
        {WEEKDAYS[DAY.start(day).weekday()] for day in each}
        for each in (DAY.between(min(days), max(days)), days)
    )
    is_telling = len(with_files) >= 5
    return [day for day in WEEKDAYS[-2:] if is_telling and day in spanned - with_files]


def _download_recent(found: Survey, partition: str | None, folder: Path) -> tuple[str, Path]:
    recent = found.period.up_to(found.period.containing(datetime.now(UTC)), FIRST_RUN_PERIODS)
    for name in [partition] if partition else reversed(recent):
        url = sources.fill(found.source, name)
        try:
            file = sources.download(url, folder)
        except Missing:
            if partition:
                raise
            continue
        if partition:
            found.start = found.period.containing(found.period.start(partition))
        elif name < recent[-2]:
            found.lateness = datetime.now(UTC) - found.period.end(name)
        return url, file
    raise Missing(
        f"There is no file for {recent[0]} to {recent[-1]}. Name a {found.period.name} "
        "that has one, with --partition."
    )


def _convert_all(found: Survey, downloads: list[tuple[str, Path]]) -> list[Path]:
    """What one file decides, such as the order of its dates, may make another one readable."""
    given, detected = dict(found.options), []
    if any(pgp.is_encrypted(file) for _, file in downloads):
        extras.add(current_project(), "pgp")
    for _, file in downloads if len(downloads) > 1 else ():
        try:
            detected.append(readers.file_to_parquet(file, readers.Options.of(given)).detected)
        except Refused:
            continue
    options = private_columns.options_for(found.name, _merge(detected, given))
    converted = []
    for source, file in downloads:
        try:
            converted.append(readers.file_to_parquet(file, sampling(options)))
        except Refused as error:
            raise Refused(f"{sources.without_secrets(source)}: ", *error.args) from None
    columns = dict.fromkeys(column for each in converted for column in each.source_columns)
    if options.private:
        new = private_columns.check_names(columns, private_columns.options_for(found.name, given))
        private_columns.check_no_copy(converted[-1], options, new)
    note_credentials(found, columns, options)
    found.options = _merge(detected + [result.detected for result in converted], given)
    return [result.path for result in converted]


def survey_records(
    found: Survey, converted: readers.Converted, options: readers.Options, key: Sequence[str]
) -> Survey:
    """Any record may leave a field out."""
    found.columns, found.sampled_rows = (
        columns_in([converted.path]),
        FileColumns(converted.path).rows,
    )
    found.key = [column_of(found, each) for each in key]
    found.columns = [replace(c, in_every_file=c.name in found.key) for c in found.columns]
    note_credentials(found, converted.source_columns, options)
    return found


def check_private_names(surveys: Sequence[Survey], seen: Mapping[str, Iterable[str]]) -> None:
    """Each must be in some table, or a misspelt one would leave its column plain. `seen` goes by raw table."""
    has = {
        names.fold(prefix + column)
        for each in surveys
        for prefix in ("", f"{each.table}.", f"{each.name}.")
        for column in seen[each.name]
    }
    for option in ("drop_columns", "hash_columns"):
        for column in surveys[0].options.get(option, ()):
            if names.fold(column) not in has:
                raise Refused(
                    f"No table has the field {column!r}. Correct it in ", Option(option), "."
                )


def sampling(options: readers.Options) -> readers.Options:
    """A sample shows all fields, so that the DAG can name those to drop."""
    return replace(options, holds_field=None)


def drop_nested_credentials(found: Survey, options: dict[str, Any], *, is_alone: bool) -> None:
    named = (options.get(each, ()) for each in ("drop_columns", "hash_columns", "keep_columns"))
    decided = {names.fold(name) for each in named for name in each}
    table = "" if is_alone else f"{(found.table or found.name).rpartition('.')[2]}."
    for column in found.columns:
        for keys in column.shape.credentials if column.shape else ():
            path = names.fold(".".join([column.name, *keys]))
            if not {path, names.fold(table) + path} & decided:
                options["drop_columns"] = [*options.get("drop_columns", ()), table + path]
                found.notes.append(
                    f"raw.{found.name} leaves out {path}, which is named like a credential. See `drop_columns` in the DAG."
                )


def note_credentials(found: Survey, columns: Iterable[str], options: readers.Options) -> None:
    if withheld := list(filter(options.is_withheld, columns)):
        found.notes.append(private_columns.left_out(found.name, withheld))


def _merge(detected: list[dict[str, Any]], given: dict[str, Any]) -> dict[str, Any]:
    """The options on which the files agree, under those that the user gave."""
    merged: dict[str, Any] = {}
    for key in ("delimiter", "header_line", "decimal", "date_order"):
        if len(values := {options[key] for options in detected if key in options}) == 1:
            merged[key] = values.pop()
    merged |= given
    types = {
        names.fold(column): kind
        for options in (*detected, given)
        for column, kind in options.get("types", {}).items()
    }
    return merged | {"types": types} if types else merged


def columns_in(samples: list[Path]) -> list[SampledColumn]:
    seen: dict[str, list[SampledColumn]] = {}
    for sample in samples:
        for column in _columns_of(FileColumns(sample)):
            seen.setdefault(column.name, []).append(column)
    shapes = shapes_in(samples)
    if not seen:
        raise Refused("The source has no columns. Point at one that has a header or a record.")
    return [
        replace(
            next((column for column in reversed(each) if column.type != schema.NULL), each[0]),
            shape=shapes.get(each[0].name),
            in_every_file=len(each) == len(samples),
            filled=len(each) == len(samples) and all(column.filled for column in each),
            unique=len(each) == len(samples) and all(column.unique for column in each),
        )
        for each in seen.values()
    ]


def our_column(name: str, kind: schema.Type, comment: str) -> SampledColumn:
    return SampledColumn(name, name, kind, True, True, False, comment, is_ours=True)


def choose_histories(surveys: list[Survey], request: Request) -> bool | list[str]:
    """Returns the DAG's option."""
    if request.history is None:
        return False
    if "sync" not in surveys[0].kind:
        raise Refused(NO_HISTORY)
    known = {each.table or each.name: each for each in surveys}
    chosen = []
    for given in (name for each in request.history for name in each.split(",")):
        same = [n for n, each in known.items() if names.fold(given) in (names.fold(n), each.name)]
        if not same:
            raise Refused(f"--history names {given}, which is none of: {some_of(known, 500)}.")
        chosen.append(given if given in same else same[0])
    for name in chosen or known:
        known[name].has_history = bool(known[name].key)
        if not known[name].key:
            if chosen or len(known) == 1:
                raise Refused(
                    f"{name} has no key to tell its rows apart, so it can have no history. Give --key."
                )
            known[name].notes.append(
                f"{name} has no key to tell its rows apart, so it gets no history."
            )
    return chosen or True


def _columns_of(file: FileColumns) -> Iterator[SampledColumn]:
    table = duckdb.read_parquet(glob.escape(str(file.path)), hive_partitioning=False)
    aggregates = (
        f"count(#{position}), {f'count(distinct #{position})' if looks_like_an_id(name) else -1}"
        for position, name in enumerate(file.given_names, 1)
    )
    counts = iter(table.aggregate(", ".join(aggregates)).fetchall()[0] if file.given_names else ())
    for name, spelled in file.given_names.items():
        filled, unique = (next(counts) == file.rows > 0 for _ in range(2))
        yield SampledColumn(name, spelled, file.types[name], True, filled, unique)


def looks_like_an_id(column: str) -> bool:
    return column.endswith(("id", "key")) and not column.endswith(("paid", "valid", "void"))
