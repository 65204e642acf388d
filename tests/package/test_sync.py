"""A raw table that follows a live source."""

import io
import itertools
import random
import re
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from source_under_test import KINDS, latest, sync_records, sync_table
from tiers import quick_first
from warehouse_under_test import CLOUDS, parameters

from elt import Refused, database, lake, notices, warehouse
from elt.health import slots
from elt.lake import state, storage
from elt.pipeline import drop, plan, undo, verify
from elt.pipeline.sync import (
    DatabaseSync,
    changelog,
    compare,
    engine,
    partitions,
    reader,
    shares,
)
from elt.project.connection_formats import as_json
from elt.readers import Options
from elt.readers.columns import FileColumns
from elt.warehouse.commit import restore

START = datetime(2024, 3, 1)


class Killed(BaseException):
    pass


def sync(**how):
    how = {"table": "t", "key": ["id"], "cursor": "updated_at"} | how
    return sync_table("s", **how)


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
    monkeypatch.setattr(reader, "PART_ROWS", 7)
    monkeypatch.setattr(compare, "BUCKET_ROWS", 3)
    monkeypatch.setattr(compare, "MOST_KEY_DIGESTS_NAMED", 5)
    for module in (changelog, partitions):
        monkeypatch.setattr(module, "SMALL_ROWS", 5)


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
    """Changes a source at random, in each way that a cursor misses."""

    def __init__(self, source, seeded, key):
        self.source, self.seeded, self.key, self.columns = source, seeded, key, ["id", "v"]
        kind = {"number": "int primary key", "text": "varchar(9) primary key", "none": "int"}[key]
        source(f"create table s (id {kind}, v text, updated_at {source.timestamp})")
        self.backup = []

    def name(self):
        number = self.seeded.randrange(-15, 15)
        return f"'k{number}'" if self.key == "text" else str(number)

    def change(self):
        seeded, source, row = self.seeded, self.source, self.name()
        value = seeded.choice(["null", "''", "'a'", "'A'", "'a '", f"'{seeded.random()}'"])
        stamp = seeded.choice(
            ["null", "'2001-01-01'", f"'{START + timedelta(minutes=seeded.randrange(99))}'"]
        )
        match = f"lower(id) = {row}" if self.key == "text" else f"id = {row}"
        is_there, luck = source(f"select 1 from s where {match}"), seeded.random()
        if not is_there or (self.key == "none" and luck < 0.4):
            source(
                *[f"insert into s (id, v, updated_at) values ({row}, {value}, {stamp})"]
                * (1 + (self.key == "none"))
            )
        elif luck < 0.25:
            source(f"delete from s where {match}")
        elif luck < 0.45:
            other = "upper(id)" if self.key == "text" else "id + 100"
            source(f"delete from s where id = {row} + 100") if self.key == "number" else None
            source(f"update s set id = {other} where {match}")
        else:
            source(f"update s set v = {value} where {match}")

    def upheaval(self):
        luck, source = self.seeded.random(), self.source
        if luck < 0.15:
            self.columns.append(name := f"c{len(self.columns)}")
            source(f"alter table s add column {name} int {self.seeded.choice(['', 'default 7'])}")
        elif luck < 0.25:
            source("delete from s" if source.kind == "sqlite" else "truncate s")
        elif luck < 0.35 and self.backup:
            source("delete from s", "insert into s (id, v) select id, v from backup")
        elif luck < 0.6 and not self.backup:
            self.backup = source("create table backup as select id, v from s", "select 1")

    def rows(self):
        return sorted(self.source(f"select {', '.join(self.columns)} from s"), key=repr)


@contextmanager
def meanwhile(write, *arguments):
    """Runs it beside the block. Its first argument is an event that tells it to stop."""
    stop = threading.Event()
    (writer := threading.Thread(target=write, args=[stop, *arguments])).start()
    try:
        yield
    finally:
        stop.set()
        writer.join()


@contextmanager
def written_to_meanwhile(source, is_on):
    """Two rows that one transaction changes together, and whose values always sum to 0."""
    if not is_on:
        yield
        return

    def write(stop):
        with closing(source.server.connect(source.connection.schema)) as db:
            while not stop.wait(0.002):
                db.cursor().execute(
                    "update pairs set n = case when id = 1 then n + 1 else n - 1 end where id in (1, 40)"
                )

    with meanwhile(write):
        yield


SOME = [
    ("postgres", "duckdb", "number", True),
    ("mysql", "postgres", "text", True),
    ("sqlite", "duckdb", "none", False),
]
EVERY = [
    *itertools.product(KINDS, ["duckdb"], ("number", "text", "none"), [False]),
    *itertools.product(["mysql", "mysql9"], ["duckdb"], ("number", "text"), [True]),
    *itertools.product(["postgres"], ["postgres"], ("number", "text", "none"), [True]),
]


@pytest.mark.parametrize(
    ("kind", "into", "key", "log", "seed", "turns"),
    [
        *((*each, seed, 3) for seed, each in enumerate(SOME, 1)),
        *(
            pytest.param(*each, seed, 10, marks=pytest.mark.slow)
            for seed, each in enumerate(EVERY, 4)
        ),
    ],
)
def test_whatever_happens_the_table_ends_equal_to_the_source(
    request, source_of, store_of, small, kill_after, home, kind, into, key, log, seed, turns
):
    seeded, source, store = random.Random(seed), source_of(kind), store_of(into)
    shop, kills = Shop(source, seeded, key), 0
    source(
        "create table pairs (id int primary key, n int)",
        *(f"insert into pairs values ({n}, 0)" for n in range(1, 41)),
    )
    keys = {"t": None if key == "none" else ["id"], "pairs": ["id"]}
    plan = DatabaseSync(
        "shop", "ops", keys, {"log": log, "most_deleted": 1}, {"t": "s", "pairs": "pairs"}
    )
    for turn in range(turns):
        for attempt in range(seeded.choice([1, 2])):
            for _ in range(40 if turn == attempt == 0 else seeded.choice([0, 3, 12])):
                shop.change()
            shop.upheaval()
            kill_after(seeded.randrange(1, 50))
            try:
                engine.sync(plan).check()
            except Killed:
                kills += 1
            kill_after(-1)
        if seeded.random() < 0.15:  # a new warehouse, filled as `elt reload` does
            (home / "warehouse.duckdb").unlink(missing_ok=True)
            store = store_of(into)
            for ref in lake.contents():
                restore(ref)
        shop.change()
        with written_to_meanwhile(source, kind != "sqlite"):
            engine.sync(plan).check()
        listed = ", ".join(shop.columns)
        held = store.rows(f"select {listed} from raw.t") if key == "none" else latest(store, listed)
        assert sorted(held, key=repr) == shop.rows(), turn
        assert sum(n for (n,) in latest(store, "n", "pairs")) == 0
        assert {ref.partition for ref in lake.contents("t")} == warehouse.entries("t").keys()
    assert kills


@pytest.mark.parametrize("kind", KINDS)
def test_no_digest_misses_a_subtle_change_and_only_changes_travel(
    source_of, store_of, monkeypatch, kind
):
    source, store = source_of(kind), store_of("duckdb")
    source(
        "create table s (id int primary key, v varchar(9), w varchar(9), n numeric(9, 2), b bigint)"
    )
    source("insert into s values " + ", ".join(f"({n}, 'a', null, 1, {n})" for n in range(2000)))
    sync()
    read, convert = [], changelog.Changelog.convert

    def counting(*given, **how):
        read.append(FileColumns(file := convert(*given, **how)).rows)
        return file

    monkeypatch.setattr(changelog.Changelog, "convert", counting)
    for change, rows in {
        "b = 3 - b where id in (1, 2)": 2,
        "w = '' where id = 3": 1,
        "v = 'A' where id = 4": 1,
        "v = null, w = 'a' where id = 5": 1,
        "n = -1 where id = 6": 1,
        "b = 4294967296 * 7 where id = 7": 1,
        "v = 'a ' where id = 1999": 1,
        "v = v": 0,
    }.items():
        source(f"update s set {change}")
        read.clear()
        assert sync().changed == sum(read) == rows, change
    source("alter table s add column more int")
    assert (sync().changed, latest(store, "max(more)", order="")) == (0, [(None,)])


def test_a_commit_of_any_lateness_is_found_and_tables_stop_at_one_commit(
    source_of, store_of, postgres
):
    source, store = filled(source_of("postgres")), store_of("duckdb")
    source(
        "create table big (id int primary key, v text, n int) partition by hash (id)",
        *(
            f"create table big{n} partition of big for values with (modulus 2, remainder {n})"
            for n in (0, 1)
        ),
        "insert into big select n, (select string_agg(md5(concat(n, m)), '') from generate_series(1, 999) as m), 0 from generate_series(1, 9) as n",
    )
    plan = DatabaseSync(
        "shop", "ops", {"t": ["id"], "big": ["id"]}, {"log": True}, {"t": "s", "big": "big"}
    )

    def run():
        (outcome := engine.sync(plan)).check()
        assert latest(store) == source("select id, v from s order by id")
        assert latest(store, "id, v, n", "big") == source("select * from big order by id")
        return [(each.changed, each.deleted) for each in outcome.synced]

    def slot():
        return source(
            "select confirmed_flush_lsn from pg_replication_slots where database = current_database()"
        )

    run()
    proven = state.read("big").proven_at
    with postgres.connect(source.connection.schema) as late, late.transaction():
        late.execute("update s set v = 'late' where id = 1; update big set n = 1 where id = 2")
        source("update big set id = 77 where id = 3")
        assert run() == [(0, 0), (1, 1)]
    assert run() == [(1, 0), (1, 0)]
    before = slot()
    assert run() == [(0, 0), (0, 0)] and slot() != before
    assert state.read("big").proven_at == proven  # so all of that came from the log

    source(
        "delete from s where id = 2",
        "select pg_drop_replication_slot(slot_name) from pg_replication_slots where database = current_database()",
    )
    assert run() == [(0, 1), (0, 0)]
    source("insert into big select n, 'x', 0 from generate_series(100, 120) as n")
    run()
    source("truncate big0")
    plan.options["most_deleted"] = 1
    assert run()[1][1] > 0
    assert [each.problem for each in slots.survey(None)] == [""]
    for table in ("t", "big"):
        (removal := drop.plan(table, None)).remove_rows()
        removal.remove_table()
    assert slot() == []


def test_a_user_who_may_not_read_the_log_is_given_the_sql(source_of, monkeypatch):
    source = filled(source_of("postgres"))
    name = f"reader_{source.connection.schema}"
    source(f"create role {name} login password 'x'; grant select on s to {name}")
    monkeypatch.setenv(
        "AIRFLOW_CONN_OPS", as_json(replace(source.connection, login=name, password="x"))
    )
    plan = DatabaseSync("shop", "ops", {"t": ["id"]}, {"log": True}, {"t": "s"})
    with pytest.raises(Refused, match="Have an administrator") as refused:
        engine.sync(plan)
    source(
        *str(refused.value).splitlines()[1:],
        f"alter role {name} set default_transaction_read_only = on",
    )
    assert engine.sync(plan).synced[0].changed == 6


@pytest.mark.parametrize("kind", KINDS)
def test_verify_finds_what_was_done_by_hand_and_the_lake_mends_it(source_of, store, kind):
    source = filled(source_of(kind))
    sync()

    def check():
        verdict = verify.compare("t", [database.Table("ops", "s")], ["id"], Options())
        return {what: keys for what, keys in verdict.keys.items() if keys}

    assert check() == {}
    with warehouse.connect().write("t") as session:
        session.execute("update raw.t set v = 'A' where id = 1; delete from raw.t where id = 2")
        session.execute("insert into raw.t (id, _partition) values (99, '00000001')")
    assert check() == {"changed": [["1"]], "missing": [["2"]], "extra": [["99"]]}
    verify.load_from_the_lake("t")
    assert check() == {} and latest(store) == source("select id, v from s order by id")


@pytest.mark.parametrize("kind", KINDS)
def test_a_changed_or_backdated_row_makes_its_day_due(source_of, store_of, kind):
    source, _ = source_of(kind), store_of("duckdb")
    source(
        "create table s (v int, day date)",
        *(f"insert into s values (1, '2024-03-0{n}')" for n in (1, 2, 3, 4)),
    )
    for day in database.Table("ops", "s").periods("day", "day"):
        warehouse.load(
            lake.write(
                database.Table("ops", "s", date_column="day", partition=day),
                table="t",
                partition=day,
            )
        )
    source(
        "update s set v = 2 where day = '2024-03-01'",
        "insert into s values (1, '2024-03-02')",
        "delete from s where day = '2024-03-04'",
    )
    changed = plan.changed_periods("t", database.Table("ops", "s").periods("day", "day"))
    assert sorted(changed) == ["2024-03-01", "2024-03-02", "2024-03-04"]


def test_a_database_with_no_digests_is_read_whole_and_only_changes_are_stored(
    source_of, store_of, monkeypatch
):
    monkeypatch.setattr("elt.sources.database.sqlite.SQLite.digests", lambda *_, **__: None)
    source, store = filled(source_of("sqlite")), store_of("duckdb")
    sync()
    source("update s set v = 'b' where id = 1", "delete from s where id = 2")
    assert (done := sync()).changed == done.deleted == 1
    assert latest(store) == source("select id, v from s order by id")


def test_deleted_rows_can_be_kept_and_a_sync_undone(source_of, store_of):
    source, store = filled(source_of("sqlite")), store_of("duckdb")
    sync()
    source("delete from s where id > 0", "update s set v = 'b'")
    assert sync(deletes=False).changed == 1 and len(latest(store)) == 6
    undo.plan("t", None).run()
    assert latest(store)[0] == (0, "a")
    assert sync(most_deleted=1).deleted == 5 and latest(store) == [(0, "b")]


def test_shares_of_a_first_read_meet_though_the_table_changes_between_them(
    source_of, store_of, monkeypatch
):
    source, store = filled(source_of("postgres"), 60), store_of("duckdb")
    source("analyze s")
    monkeypatch.setattr(shares, "LARGE_ROWS", 50)
    monkeypatch.setattr(shares, "PART_ROWS", 7)
    both = DatabaseSync("shop", "ops", {"t": ["id"]}, {"readers": 2}, {"t": "s"})
    assert shares.read(both, 0, 2) == 30
    source("delete from s where id < 4", "update s set v = 'b' where id in (9, 50)")
    source("insert into s select id + 100, v from s where id > 54")
    assert 0 < shares.read(both, 1, 2) < 40
    engine.sync(both).check()
    assert latest(store) == source("select id, v from s order by id")
    assert shares.read(both, 0, 2) == 0
    source("update s set v = 'c' where id = 51")
    assert [each.changed for each in engine.sync(both).synced] == [1]
    assert latest(store) == source("select id, v from s order by id")


def test_a_long_read_says_how_far_it_is(source_of, monkeypatch, caplog):
    filled(source_of("postgres"), 9)
    monkeypatch.setattr(notices, "QUIET_SECONDS", 0)
    with caplog.at_level("INFO"):
        sync()
    assert re.search(r"raw.t: 9 rows, [\d,]+ a second", caplog.text)
    monkeypatch.setattr(notices, "terminals", [terminal := io.StringIO()])
    with notices.progress("raw.t", lambda: 10**9) as advance:
        advance(1)
    assert re.fullmatch(r"\rraw.t: 1 row, .* a second, about .* left.*\r.*", terminal.getvalue())


@pytest.mark.parametrize("kind", KINDS)
def test_between_comparisons_a_cursor_finds_the_changes(
    source_of, store_of, home, time_machine, kind
):
    source, store = filled(source_of(kind)), store_of("duckdb")
    source("insert into s values (50, 'no cursor', null), (60, 'future', '2137-01-01')")
    daily = partial(sync, verify=timedelta(days=1))
    assert daily().changed == 8
    before = files(home), store.rows("select * from raw._loaded_files")
    assert str(daily()) == "raw.t: no changes, up to 2024-03-01 05:00:00"
    assert (files(home), store.rows("select * from raw._loaded_files")) == before

    source(
        "insert into s values (7, 'tie', '2024-03-01 05:00:00'), (8, 'late', '2024-03-01 04:51:00')",
        "update s set v = 'changed' where id = 50",
        "update s set v = 'unannounced' where id = 0",
    )
    assert daily().changed == 3
    time_machine.move_to(datetime.now(UTC) + timedelta(hours=23, minutes=50))
    assert daily().changed == 1
    assert latest(store) == source("select id, v from s order by id")


def test_a_number_is_read_again_from_where_it_stood_an_overlap_ago(
    source_of, store_of, time_machine
):
    source, store = source_of("sqlite"), store_of("duckdb")
    source("create table s (id int primary key, v text)")
    for minute, row in ((0, 10), (15, 20), (16, 30), (17, 11), (40, 40), (41, 12)):
        time_machine.move_to(START + timedelta(minutes=minute))
        source(f"insert into s values ({row}, 'a')")
        sync(cursor="id", verify=timedelta(days=1))
    assert latest(store, "id") == [(10,), (11,), (20,), (30,), (40,)]  # 12 waits for the comparison


def test_a_retry_repeats_no_chunk_and_a_new_warehouse_no_read(
    source_of, store_of, small, monkeypatch, home
):
    source, store = filled(source_of("sqlite"), 20), store_of("duckdb")
    load, loads = warehouse.load, []

    def failing_third(ref, **how):
        loads.append(ref.rows)
        if len(loads) == 3:
            raise Killed
        return load(ref, **how)

    monkeypatch.setattr(warehouse, "load", failing_third)
    with pytest.raises(Killed):
        sync()
    assert sync().changed == 6 and loads[:3] == [7, 7, 6]  # the third was in the lake already
    assert len(latest(store)) == 20
    (home / "warehouse.duckdb").unlink()
    monkeypatch.delattr(reader.Reader, "files")
    assert sync().changed == 20 and latest(store) == source("select id, v from s order by id")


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
def test_a_text_key_of_two_columns(source_of, store_of, small, home, kind, hashed):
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
        (
            "alter table s rename column id to number",
            {},
            "the primary key is now number, and was id",
        ),
        ("select 1", {"key": ["v"]}, "share their v"),
        ("select 1", {"cursor": "v", "verify": None}, "neither a timestamp nor a number"),
        (
            "select 1",
            {"drop_columns": ["updated_at"], "verify": None},
            "cannot be dropped or hashed",
        ),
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
    with pytest.raises(Refused, match="primary key is now id, v"):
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

        return sync_records(generator, table="t", key=["id"], cursor="at").changed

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


def test_a_key_that_changes_only_its_case_is_one_row(source_of, store_of):
    source, store = source_of("mysql"), store_of("duckdb")
    source("create table s (id varchar(9) collate utf8mb4_general_ci primary key, v int)")
    source("insert into s values ('abc', 1), ('x', 2)")
    sync(cursor="v")
    source("update s set id = 'ABC', v = 3 where id = 'abc'")
    sync(cursor="v")
    assert latest(store) == [("ABC", 3), ("x", 2)]


def test_a_renamed_column_is_refused_and_then_followed(source_of, store_of):
    source, store = filled(source_of("mysql")), store_of("duckdb")
    sync()
    source(
        "alter table s rename column v to w",
        "update s set w = 'b', updated_at = '2024-04-01' where id = 1",
    )
    with pytest.raises(Refused, match=r"lost v, and has gained w.*renamed=\{'w': 'v'\}"):
        sync()
    sync(renamed={"w": "v"})
    assert latest(store) == source("select id, w from s order by id")


def test_a_full_run_takes_new_types_and_hashes_in_one_load(
    source_of, store, small, full_run, monkeypatch
):
    source = filled(source_of("postgres"), 20)
    sync()
    source(
        "delete from s where id = 3",
        "update s set v = '1'",
        "alter table s alter v type int using v::int",
    )
    with pytest.raises(Refused, match="v has changed from text to integer"):
        sync()
    with full_run():
        sync()
    assert latest(store) == source("select id, v from s order by id")
    assert len(lake.contents()) == len(warehouse.entries("t")) == 1 and sync().changed == 0

    sync(hash_columns=["v"])
    assert store.rows("select distinct length(v) from raw.t") == [(64,)]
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
        patched.setattr(compare._Totals, "as_fields", lambda _: 1 / 0)
        sync()
    assert state.read("t").incomplete == "has not been read to its end"
    sync()
    assert not state.read("t").incomplete


def test_a_whole_copy_goes_on_as_a_table_with_no_key(source_of, store_of):
    source, store = filled(source_of("sqlite"), 10), store_of("duckdb")
    warehouse.load(lake.write(database.Table("ops", "s"), table="t"))
    source("delete from s where id = 9")
    sync(key=None)
    source("delete from s where id > 2")
    with pytest.raises(Refused, match="6 of the 9 rows"):
        sync(key=None)
    assert sync(key=None, most_deleted=1).deleted == 6 and store.column("id") == [0, 1, 2]


def test_two_columns_that_differ_only_in_case_are_refused(source_of):
    filled(source_of("postgres"))('alter table s add "V" int')
    with pytest.raises(Refused, match="would both be named 'v'"):
        sync()
