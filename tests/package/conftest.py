import re
from contextlib import ExitStack, suppress
from functools import partial
from tempfile import TemporaryDirectory
from unittest import mock

import pyarrow as pa
import pytest
from warehouse_under_test import in_its_words, variables_for

from elt import lake, warehouse
from elt.lake import storage
from elt.project import settings
from elt.warehouse.duckdb import DuckDBSession
from elt.warehouse.postgres.session import PostgresSession

WRITES = re.compile(r"(insert|update|delete|alter|drop|create table|commit)\b")


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("ELT_HOME", str(tmp_path / "home [1]"))
    monkeypatch.setenv("ELT_HASH_KEY", "ours")  # or one would be made, in the working folder
    monkeypatch.setattr("elt.sources.downloads.QUIET_SECONDS", 0)  # the tests' files are new
    return tmp_path / "home [1]"


class Store:
    """The warehouse under test."""

    def __init__(self, kind):
        self.kind, self.dialect = kind, warehouse.kind(kind).dialect

    def load(self, columns, partition="p", table="t", **options):
        data = pa.table(columns) if isinstance(columns, dict) else columns
        return warehouse.load(lake.write(data, table=table, partition=partition, **options))

    def query(self, sql):
        return warehouse.connect().query(in_its_words(sql, self.kind, settings.schema_prefix()))

    def rows(self, sql):
        with self.query(sql) as (_, rows):
            return [tuple(row) for row in rows]

    @property
    def in_order(self):
        position = (
            self.dialect.row_number_column or {"duckdb": "rowid", "postgres": "ctid"}[self.kind]
        )
        return f"order by _partition, {position}"

    def column(self, name, table="t"):
        return [
            value
            for (value,) in self.rows(f"select {name} from raw.{table} as held {self.in_order}")
        ]

    def everything(self):
        ledger = self.rows("select * from raw._loaded_files order by 1, 2")
        # Where DDL commits, a failed load may leave more columns.
        columns = "*" if self.dialect.transactional_ddl else "a, _partition, _loaded_at"
        return self.rows(f"select {columns} from raw.t {self.in_order}"), ledger


@pytest.fixture
def store_of(request, monkeypatch):
    with ExitStack() as in_use:

        def make(kind):
            for name, value in in_use.enter_context(variables_for(kind, request)).items():
                monkeypatch.setenv(name, value)
            return Store(kind)

        yield make


@pytest.fixture(params=["duckdb", "postgres"])
def store(request, store_of):
    return store_of(request.param)


@pytest.fixture
def pg(store_of, postgres):
    store = store_of("postgres")
    store.connect = lambda: postgres.connect(warehouse.connect().connection.schema)
    return store


@pytest.fixture
def read(tmp_path, monkeypatch):
    """A file's columns, as `lake.fetch` stores them."""
    monkeypatch.setattr(
        "elt.readers.inference.table.BATCH_BYTES", 0
    )  # a reader's batches stay apart

    def read(content, name="file.csv", **options):
        file = tmp_path / name
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        table = lake.read(lake.fetch(file, table="t", **options))
        return {name.lower(): values for name, values in table.to_pydict().items()}

    return read


@pytest.fixture
def fetch(tmp_path):
    def fetch(text, partition="p", name="f.csv", **options):
        (tmp_path / name).write_text(text)
        return lake.fetch(tmp_path / name, table="t", partition=partition, **options)

    return fetch


@pytest.fixture
def only_pgoutput():
    """Takes `test_decoding` from a source."""
    with TemporaryDirectory() as folder:
        yield lambda source: source.without_test_decoding(folder)


@pytest.fixture
def full_run():
    """A context in which all is as under `elt run --full`."""
    return partial(mock.patch, "elt.notices.is_full_run", lambda: True)


@pytest.fixture
def killed(monkeypatch):
    """Runs a function up to its nth write, which fails as all later ones do. Returns whether it got there."""

    def run(function, writes):
        def before(write, counts=lambda *_: True):
            def guarded(*given):
                nonlocal writes
                if counts(*given) and (writes := writes - 1) <= 0:
                    raise Killed
                return write(*given)

            return guarded

        with monkeypatch.context() as patched:
            for name in ("put", "create"):
                patched.setattr(storage, name, before(getattr(storage, name)))
            if storage.is_remote():  # on a folder, a copy is a `put`
                patched.setattr(storage, "copy", before(storage.copy))
            remove = before(storage.remove)
            patched.setattr(storage, "remove", lambda *paths: list(map(remove, paths)))
            for kind in (DuckDBSession, PostgresSession):
                patched.setattr(
                    kind, "execute", before(kind.execute, lambda _, sql: WRITES.match(sql))
                )
            with suppress(Killed):
                function()
        return writes <= 0

    return run
