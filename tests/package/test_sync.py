"""A raw table that follows a live source."""

import itertools
import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from source_under_test import KINDS
from tiers import quick_first
from warehouse_under_test import CLOUDS, parameters

from elt import Refused, database, lake, warehouse
from elt.lake import state, storage
from elt.pipeline.sync import changelog, records
from elt.pipeline.sync import database as syncing
from elt.warehouse.commit import restore

START = datetime(2024, 3, 1)


class Killed(BaseException):
    pass


def sync(**how):
    how = {"table": "t", "key": ["id"], "cursor": "updated_at"} | how
    return syncing.follow(database.Table("ops", "s"), **how)


def latest(store, columns="id, v"):
    """As the staging model has it. `test_new_sync.py` runs the model itself."""
    position = store.in_order.rpartition(", ")[2]
    rank = f"row_number() over (partition by id order by _partition desc, {position} desc)"
    ranked = f"(select *, {rank} as recency from raw.t as held) as ranked"
    return store.rows(
        f"select {columns} from {ranked} where recency = 1 and _elt_deleted is null order by id"
    )


def files(home):
    return {file: file.stat().st_mtime_ns for file in (home / "lake").rglob("*") if file.is_file()}


def filled(source, rows=6):
    source(f"create table s (id int primary key, v text, updated_at {source.timestamp})")
    source(
        *(f"insert into s values ({n}, 'a', '{START + timedelta(hours=n)}')" for n in range(rows))
    )
    return source


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(syncing, "CHUNK_ROWS", 7)
    monkeypatch.setattr(changelog, "SMALL_ROWS", 5)


@pytest.fixture
def kill_after(monkeypatch):
    """Stops a run just before or after a write to the lake, which each load has before its commit."""
    left = [-1]

    def step():
        left[0] -= 1
        if left[0] == 0:
            raise Killed

    def guarded(write):
        return lambda *arguments: (step(), write(*arguments), step())

    for name in ("put", "create", "remove"):
        monkeypatch.setattr(storage, name, guarded(getattr(storage, name)))
    return lambda steps: left.__setitem__(0, steps)


class Shop:
    """Changes a source at random."""

    def __init__(self, source, seeded, cursor):
        self.source, self.seeded, self.is_time = source, seeded, cursor == "time"
        self.minute, self.columns = 0, ["id", "v"]
        kind = source.timestamp if self.is_time else "bigint"
        source(f"create table s (id int primary key, v text, updated_at {kind})")

    def stamp(self):
        """Now, a tie with it, a late commit, or none."""
        self.minute += self.seeded.choice([0, 0, 1, 30])
        late = self.minute - self.seeded.choice([0, 0, 0, 9] if self.is_time else [0])
        if self.seeded.random() < 0.1:
            return "null"
        return f"'{START + timedelta(minutes=late)}'" if self.is_time else late

    def change(self):
        ids, row = [n for (n,) in self.source("select id from s")], self.seeded.randrange(30)
        if row not in ids:
            self.source(f"insert into s (id, v, updated_at) values ({row}, 'new', {self.stamp()})")
        elif self.seeded.random() < 0.25:
            self.source(f"delete from s where id = {row}")
        else:
            value = self.seeded.choice(["null", "''", f"'{self.seeded.random()}'"])
            self.source(f"update s set v = {value}, updated_at = {self.stamp()} where id = {row}")

    def add_column(self):
        self.columns.append(name := f"c{len(self.columns)}")
        self.source(f"alter table s add column {name} int {self.seeded.choice(['', 'default 7'])}")

    def restore(self, row):
        """A row comes back from a backup, with its old cursor."""
        long_ago = "'2001-01-01'" if self.is_time else -1
        self.source(f"insert into s (id, v, updated_at) values ({row}, 'back', {long_ago})")


TWO_PAIRS = [("postgres", "duckdb", "time"), ("mysql", "postgres", "number")]
EVERY_PAIR = itertools.product(KINDS, ("duckdb", "postgres"), ("time", "number"))


@pytest.mark.parametrize(
    ("kind", "into", "cursor", "seed", "turns"),
    [
        *((*each, seed, 4) for seed, each in enumerate(TWO_PAIRS, 1)),
        *(
            pytest.param(*each, seed, 12, marks=pytest.mark.slow)
            for seed, each in enumerate([*TWO_PAIRS, *EVERY_PAIR], 1)
        ),
    ],
)
def test_whatever_happens_the_table_ends_equal_to_the_source(
    source_of, store_of, small, kill_after, monkeypatch, home, kind, into, cursor, seed, turns
):
    seeded, source, store = random.Random(seed), source_of(kind), store_of(into)
    shop, deleted, kills = Shop(source, seeded, cursor), set(), 0
    monkeypatch.setattr(syncing, "FIRST_OVERLAP_ROWS", 10)
    for turn in range(turns):
        for row in sorted(deleted)[: seeded.choice([0, 1])]:
            shop.restore(row)
        for attempt in range(seeded.choice([1, 2])):
            for _ in range(40 if turn == attempt == 0 else seeded.choice([0, 3, 12])):
                shop.change()
            if seeded.random() < 0.15:
                shop.add_column()
            kill_after(seeded.randrange(1, 60))
            try:
                sync(deletes=True, most_deleted=1)
            except Killed:
                kills += 1
            kill_after(-1)
        if seeded.random() < 0.15:  # a new warehouse, filled as `elt reload` does
            (home / "warehouse.duckdb").unlink(missing_ok=True)
            store = store_of(into)
            for ref in lake.contents():
                restore(ref)
        sync(deletes=True, most_deleted=1)
        listed = ", ".join(shop.columns)
        rows = source(f"select {listed} from s order by id")
        assert latest(store, listed) == rows, turn
        deleted = set(range(30)) - {row[0] for row in rows}
        assert {ref.partition for ref in lake.contents()} == warehouse.entries("t").keys()
    assert kills


@pytest.mark.parametrize("kind", KINDS)
def test_only_changes_are_loaded_and_none_writes_nothing(source_of, store_of, home, kind):
    source, store = filled(source_of(kind)), store_of("duckdb")
    source("insert into s values (50, 'no cursor', null), (60, 'future', '2137-01-01')")
    assert sync().changed == 8
    before = files(home), store.rows("select * from raw._loaded_files")
    assert str(sync(deletes=True)) == "raw.t: no changes, up to 2024-03-01 05:00:00"
    assert (files(home), store.rows("select * from raw._loaded_files")) == before

    source(
        "insert into s values (7, 'tie', '2024-03-01 05:00:00'), (8, 'late', '2024-03-01 04:51:00')",
        "update s set v = 'changed' where id = 50",
        "update s set v = 'unannounced' where id = 0",
    )
    assert sync().changed == 3
    assert latest(store) == [(0, "a"), *source("select id, v from s where id > 0 order by id")]


def test_a_number_is_read_again_from_where_it_stood_an_overlap_ago(
    source_of, store_of, time_machine
):
    source, store = source_of("sqlite"), store_of("duckdb")
    source("create table s (id int primary key, v text)")
    for minute, row in ((0, 10), (15, 20), (16, 30), (17, 11), (40, 40), (41, 12)):
        time_machine.move_to(START + timedelta(minutes=minute))
        source(f"insert into s values ({row}, 'a')")
        sync(cursor="id")
    assert latest(store, "id") == [(10,), (11,), (20,), (30,), (40,)]  # 12 came too late


def test_a_retry_repeats_no_chunk_and_a_new_warehouse_no_read(
    source_of, store_of, small, monkeypatch, home
):
    source, store = filled(source_of("postgres"), 20), store_of("duckdb")
    load, loads = warehouse.load, []

    def failing_third(ref, **how):
        loads.append(ref.rows)
        if len(loads) == 3:
            raise Killed
        return load(ref, **how)

    monkeypatch.setattr(warehouse, "load", failing_third)
    with pytest.raises(Killed):
        sync()
    assert sync().changed == 0 and loads[:3] == [7, 7, 6]  # the third was in the lake already
    assert len(latest(store)) == 20
    (home / "warehouse.duckdb").unlink()
    assert sync().changed == 0 and latest(store) == source("select id, v from s order by id")


@pytest.mark.slow
def test_many_runs_leave_few_partitions_and_rows(source_of, store_of, small):
    source, store = filled(source_of("sqlite"), 4), store_of("postgres")
    for hour in range(10, 26):
        source(
            f"update s set v = '{hour}', updated_at = '{START + timedelta(hours=hour)}' where id < 3"
        )
        source(f"insert into s values ({hour}, 'brief', '{START + timedelta(hours=hour)}')")
        source(f"delete from s where id = {hour - 1}")
        sync(deletes=True)
    assert latest(store) == source("select id, v from s order by id")
    ((partitions, rows),) = store.rows("select count(*), sum(row_count) from raw._loaded_files")
    assert partitions == len(lake.contents()) <= 4 and rows < 15


def test_when_most_keys_vanish_it_asks(source_of, store_of):
    source, store = filled(source_of("sqlite")), store_of("duckdb")
    sync()
    source("delete from s where id > 1")
    with pytest.raises(Refused, match=r"4 of the 6 rows .* --param allow_mass_delete=true"):
        sync(deletes=True)
    assert len(latest(store)) == 6
    assert sync(deletes=True, most_deleted=1).deleted == 4


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("hashed", [[], ["s.id"]])
def test_a_text_key_of_two_columns(source_of, store_of, small, monkeypatch, home, kind, hashed):
    monkeypatch.setenv("ELT_HASH_KEY", "ours")
    source, store = source_of(kind), store_of("duckdb")
    source(
        f"create table s (id varchar(30), n int, updated_at {source.timestamp}, primary key (id, n))"
    )
    source(
        *(
            f"insert into s values ('hush''{n // 2}', {n}, '{START + timedelta(hours=n)}')"
            for n in range(16)
        )
    )
    assert sync(key=["id", "n"], hash_columns=hashed).changed == 16
    source("delete from s where n = 3", "insert into s values ('hush', 99, '2001-01-01')")
    done = sync(key=["id", "n"], deletes=True, hash_columns=hashed)
    assert (done.changed, done.deleted) == (1, 1)
    assert store.rows("select count(distinct id) from raw.t") == [(9,)]
    assert any(b"hush" in file.read_bytes() for file in files(home)) != bool(hashed)


@pytest.mark.parametrize(
    ("change", "how", "message"),
    [
        ("insert into s values (null, 'x', '2024-04-01')", {}, "has no id"),
        ("alter table s rename column updated_at to changed", {}, "no column 'updated_at'"),
        ("select 1", {"key": ["v"]}, "has the key id"),
        ("select 1", {"cursor": "v"}, "neither a timestamp nor a number"),
        ("select 1", {"drop_columns": ["updated_at"]}, "cannot be dropped or hashed"),
    ],
)
def test_refusals(source_of, store_of, change, how, message):
    source, store = filled(source_of("sqlite")), store_of("duckdb")
    sync()
    source(change)
    with pytest.raises(Refused, match=message):
        sync(**how)
    assert len(latest(store)) == 6


@pytest.mark.parametrize("deletes", [False, True])
def test_a_key_that_stops_being_unique_is_refused(source_of, store_of, deletes):
    source, store = filled(source_of("postgres")), store_of("duckdb")
    sync()
    source(
        "alter table s drop constraint s_pkey, add primary key (id, v)",
        "insert into s values (0, 'twin', '2024-04-01')",
    )
    with pytest.raises(Refused, match="share their id"):
        sync(deletes=deletes)
    assert latest(store)[0] == (0, "a")


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("postgres", ["alter table s alter n type numeric(10, 2) using n / 100.0"]),
        ("mysql", ["alter table s modify n decimal(10, 2)", "update s set n = n / 100"]),
    ],
)
def test_a_change_of_type_reads_all_rows_again_and_once(source_of, store_of, kind, change):
    source, store = filled(source_of(kind)), store_of("duckdb")
    source("alter table s add column n int default 250")
    sync()
    source(*change, "alter table s drop column v")
    assert "column v is gone" in str(sync())
    assert latest(store, "id, n") == source("select id, n from s order by id")
    assert sync().changed == 0


@pytest.mark.parametrize(
    ("first", "since", "later"),
    [
        ("2024-03-01T10:00:00Z", "2024-03-01T09:50:00Z", "2024-03-01T06:00:00-05:00"),
        ("2024-03-01 10:00:00", "2024-03-01 09:50:00", "2024-03-01 11:00:00"),
        [datetime(2024, 3, 1, *time, tzinfo=UTC) for time in ((10, 0), (9, 50), (11, 0))],
        (9, 9, 10),
    ],
)
def test_a_generator_is_handed_the_last_cursor(store_of, home, first, since, later):
    store, asked = store_of("duckdb"), []

    def run(*rows):
        def generator(given):
            asked.append(given)
            return iter(rows)

        return records.follow(generator, table="t", key=["id"], cursor="at").changed

    old = {"id": 1, "v": 1, "at": first}
    assert (run(), run(old)) == (0, 1)
    before = files(home)
    assert (run(old), run(), files(home)) == (0, 0, before)
    assert run({"id": 1, "v": 2.5, "at": later}, old, {"id": 2, "at": first}) == 2
    assert asked == [None, None, since, since, since]
    assert run(old) == 0  # from a replica that lags
    assert store.rows("select id, v from raw.t order by 1") == [(1, 2.5), (2, None)]


@pytest.mark.parametrize("into", parameters(*CLOUDS, slow=CLOUDS))
def test_on_a_cloud_warehouse(source_of, store_of, small, into):
    source, store = filled(source_of("sqlite")), store_of(into)
    for hour in (10, 11):
        sync(deletes=True)
        source(f"update s set v = '{hour}', updated_at = '2024-03-01 {hour}:00'")
        source(f"delete from s where id = {hour - 10}")
    sync(deletes=True)
    assert latest(store) == source("select id, v from s order by id")
    assert "00000001" not in warehouse.entries("t")


@pytest.mark.parametrize("cursor", ["id", "updated_at"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_source_that_was_restored_is_read_again(source_of, store_of, monkeypatch, kind, cursor):
    monkeypatch.setattr(syncing, "FIRST_OVERLAP_ROWS", 1)
    source, store = filled(source_of(kind)), store_of("duckdb")
    source(
        "update s set v = 'lost' where id = 1", "insert into s values (90, 'lost', '2024-04-01')"
    )
    sync(cursor=cursor)
    source("delete from s where id = 90", "update s set v = 'a' where id = 1")
    source("insert into s values (6, 'new', '2024-03-02')")
    if cursor == "updated_at":  # its cursor has passed the old one since
        source("insert into s values (7, 'new', '2024-05-01')")
    sync(cursor=cursor, deletes=True)
    assert latest(store) == source("select id, v from s order by id")
    assert sync(cursor=cursor).changes == []


def test_a_key_that_changes_only_its_case_is_one_row(source_of, store_of):
    source, store = source_of("mysql"), store_of("duckdb")
    source("create table s (id varchar(9) collate utf8mb4_general_ci primary key, v int)")
    source("insert into s values ('abc', 1), ('x', 2)")
    sync(cursor="v")
    source("update s set id = 'ABC', v = 3 where id = 'abc'")
    sync(cursor="v")
    assert latest(store) == [("ABC", 3), ("x", 2)]


def test_a_renamed_column_is_refused_and_then_followed(source_of, store_of):
    source, store = filled(source_of("postgres")), store_of("duckdb")
    sync()
    source(
        "alter table s rename v to w",
        "update s set w = 'b', updated_at = '2024-04-01' where id = 1",
    )
    with pytest.raises(Refused, match=r"lost v, and has gained w.*renamed=\{'w': 'v'\}"):
        sync()
    sync(renamed={"w": "v"})
    assert latest(store) == source("select id, w from s order by id")


def test_a_full_run_takes_new_types_and_hashes_in_one_load(
    source_of, store, small, full_run, monkeypatch
):
    monkeypatch.setenv("ELT_HASH_KEY", "ours")
    source = filled(source_of("postgres"), 20)
    sync()
    source(
        "delete from s where id = 3",
        "update s set v = '1'",
        "alter table s alter v type int using v::int",
    )
    with pytest.raises(Refused, match="--full"):
        sync()
    with full_run():
        sync()
    assert latest(store) == source("select id, v from s order by id")
    assert len(lake.contents()) == len(warehouse.entries("t")) == 1 and sync().changed == 0

    with pytest.raises(Refused, match="half hashed"):
        sync(hash_columns=["v"])
    with full_run():
        sync(hash_columns=["v"])
        assert store.rows("select distinct length(v) from raw.t") == [(64,)]
        source("delete from s")
        with pytest.raises(Refused, match="19 of the 19 rows"):
            sync(hash_columns=["v"])


@pytest.mark.parametrize("steps", quick_first(3, [9, 14, 20, *range(1, 40, 3)]))
def test_a_full_run_that_is_killed_leaves_a_whole_table(
    source_of, store_of, small, full_run, kill_after, steps
):
    source, store = filled(source_of("sqlite"), 9), store_of("duckdb")
    sync()
    kill_after(steps)
    with suppress(Killed), full_run():
        sync()
    kill_after(-1)
    assert len(latest(store)) == 9
    sync()
    assert latest(store) == source("select id, v from s order by id")
    assert {ref.partition for ref in lake.contents()} == warehouse.entries("t").keys()


def test_a_first_read_that_has_not_ended_is_marked_for_dbt(source_of, small, monkeypatch):
    filled(source_of("sqlite"), 20)
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(changelog.Changelog, "finish", lambda *_, **__: 1 / 0)
        sync()
    assert state.read("t").incomplete == "has not been read to its end"
    sync()
    assert not state.read("t").incomplete


def test_a_whole_copy_that_loses_most_rows_is_held_back(source_of, store_of):
    source, store = filled(source_of("sqlite"), 10), store_of("duckdb")

    def copy(**options):
        return syncing.copy_whole(database.Table("ops", "s"), table="t", **options).rows

    copy()
    source("delete from s where id > 2")
    with pytest.raises(Refused, match="held back"):
        copy()
    assert len(store.column("id")) == 10 and copy(most_deleted=1) == 3
    source("delete from s")
    assert copy() == 0


@pytest.mark.parametrize("kind", KINDS)
def test_a_restore_shows_though_the_newest_id_is_given_out_again(source_of, store_of, kind):
    source, store = filled(source_of(kind)), store_of("duckdb")
    source(
        "update s set v = 'lost', updated_at = '2024-04-01' where id = 1",
        "insert into s values (6, 'lost', '2024-04-02')",
    )
    sync()
    source(
        "update s set v = 'a', updated_at = '2024-03-01' where id = 1",
        "update s set v = 'new', updated_at = '2024-04-03' where id = 6",
    )
    sync()
    assert latest(store) == source("select id, v from s order by id")


def test_two_columns_that_differ_only_in_case_are_refused(source_of):
    filled(source_of("postgres"))('alter table s add "V" int')
    with pytest.raises(Refused, match="would both be named 'v'"):
        sync()
