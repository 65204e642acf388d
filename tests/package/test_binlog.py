"""Following the binary log of MySQL and MariaDB."""

import time

import pytest
from source_under_test import latest
from test_history import as_of, gaps, run, versions

from elt import Refused
from elt.lake import state


@pytest.fixture(params=["mysql", "mysql9"])
def source(request, source_of):
    source = source_of(request.param)
    source.is_mariadb = request.param == "mysql"
    return source


def filled(source):
    source("create table s (id int primary key, v text, more json)")
    source(
        "insert into s values "
        + ", ".join(f'({n}, \'a\', \'{{"a": 1, "pad": "{"x" * 300}"}}\')' for n in range(1, 41))
    )
    return source


def sync(**options):
    """Returns whether it had to compare."""
    before = state.read("t").proven_at
    run(**{"log": True, "history": False} | options)
    return state.read("t").proven_at != before


def test_any_key_is_read_from_the_log_and_its_digest_is_the_tables_own(source, store_of):
    store, key = store_of("duckdb"), ["u", "c", "b", "d", "at", "n"]
    source(
        "create table s (v text, u bigint unsigned, c varchar(9) character set latin1, b binary(4), d decimal(9, 2), "
        "at datetime(3), n tinyint, primary key (u, c, b, d, at, n))",
        "insert into s values "
        + ", ".join(f"('a', {n}, '', x'', 0, '2024-01-01', 0)" for n in range(40)),
    )
    sync(key=key)
    for change in (
        "insert into s values ('b', 18446744073709551615, 'é\\\\:''a', x'0100', -1.5, '2024-03-01 10:00:00.25', -7)",
        "update s set c = upper(c), v = 'c' where v = 'b'",
        "delete from s where u = 3",
        "delete from s where v = 'c'",
    ):
        source(change)
        assert not sync(key=key)
        assert latest(store, 'v, u, c, b, d, "at", n', order="order by u") == source(
            "select * from s order by u"
        )
    state.update("t", proven_at=None)
    assert not run(key, log=True, history=False).changed


def test_no_way_of_logging_gives_a_wrong_table(source, store_of):
    store = store_of("duckdb")
    filled(source), sync()
    compressed = (
        "global log_bin_compress" if source.is_mariadb else "session binlog_transaction_compression"
    )
    cases = [
        (False, "set session binlog_row_image = minimal", "update s set v = 'b' where id = 1", "update s set id = 100 where id = 2", "delete from s where id = 3"),
        (False, "do 1" if source.is_mariadb else "set session binlog_row_value_options = partial_json", "update s set more = json_set(more, '$.a', 2) where id = 4"),
        (True, "set session binlog_row_image = full", f"set {compressed} = on", "update s set v = 'c' where id = 5", f"set {compressed} = off"),
        (True, "set session binlog_format = statement", "create view w as select * from s", "update w set v = 'd' where id = 6", "set session binlog_format = row"),
        (True, "create table copy like s", "insert into copy select id, 'e', more from s", "rename table s to old, copy to s"),
        (False, "drop table old", "flush binary logs", "update s set v = 'f' where id = 7"),
        (True, "update s set v = 'g' where id = 8", "flush binary logs", "purge"),
        (True, "truncate s", "insert into s values (1, 'h', null)"),
    ]  # fmt: skip
    for must_compare, *statements in cases:
        for statement in statements:
            while statement == "purge" and (files := source("show binary logs"))[1:]:
                source(f"purge binary logs to '{files[-1][0]}'")
            source("do 1" if statement == "purge" else statement)
        assert sync() == must_compare, statements
        assert latest(store, "id, v, more") == source("select * from s order by id"), statements


def test_a_log_that_was_reset_is_not_taken_for_the_old_one(source, store_of):
    store, reset = (
        store_of("duckdb"),
        "reset master" if source.is_mariadb else "reset binary logs and gtids",
    )
    filled(source)(reset)
    sync()
    time.sleep(1.1)
    source("update s set v = 'lost' where id = 1", reset, "update s set v = 'b' where id > 1")
    assert sync() and latest(store) == source("select id, v from s order by id")


def test_rows_that_a_foreign_key_changes_from_afar_are_not_lost(source, store_of):
    store = store_of("duckdb")
    source(
        "create table a (id int primary key, v text)",
        "create table b (id int primary key, a_id int unique, foreign key (a_id) references a (id) on delete cascade on update cascade)",
        "create table s (id int primary key, v int, foreign key (v) references b (a_id) on delete set null on update cascade)",
        "insert into a values (1, 'a'), (2, 'a')", "insert into b values (1, 1), (2, 2)", "insert into s values (1, 1), (2, 2)",
    )  # fmt: skip
    sync()
    source("update a set v = 'b'", "insert into a values (3, 'a')")
    assert not sync()
    for change in ("update a set id = 10 where id = 1", "delete from a where id = 2"):
        source(change), sync()
        assert latest(store) == source("select * from s order by id")


def test_the_history_has_each_commit_with_values_as_the_table_has_them(source, store_of):
    store = store_of("duckdb")
    values = {
        "tinyint unsigned": "200", "mediumint": "-5", "bigint unsigned": "18446744073709551615", "float": "0.1", "double": "1e-300",
        "decimal(30, 10)": "-0.0000000001", "bit(9)": "b'100000001'", "year": "2024", "date": "'2024-03-01'", "time(3)": "'01:02:03.5'",
        "datetime(6)": "'2024-03-01 10:00:00.000001'", "timestamp null": "'2024-03-01 10:00'", "char(4)": "'é '", "text character set latin1": "'€é'",
        "binary(3)": "x'01'", "blob": "''", "enum('a', 'it\'\'s')": "'it\'\'s'", "set('x', 'y', 'z')": "'z,x'",
        "json": """'{"b": [1.5, 1e20, null, true], "a": "é\\\\n"}'""",
    }  # fmt: skip
    source(
        f"create table s (id int primary key, v text, {', '.join(f'c{n} {kind}' for n, kind in enumerate(values))})"
    )
    source("insert into s (id, v) values " + ", ".join(f"({n}, 'old')" for n in range(10, 30)))
    run(log=True)
    source(
        f"insert into s values (1, 'a', {', '.join(values.values())})",
        "update s set v = 'b' where id = 1",
        "begin", "update s set v = 'never committed' where id = 1", "update s set v = 'c' where id = 1", "commit",
        "insert into s (id, v) values (2, 'came and went')", "delete from s where id = 2",
        "set session binlog_row_image = minimal", "update s set v = 'd' where id = 1",
    )  # fmt: skip
    run(log=True)
    assert gaps(store) == []
    assert versions(store)[:5] == [
        (1, "a", False),
        (1, "b", False),
        (1, "c", False),
        (1, "d", True),
        (2, "came and went", False),
    ]
    listed = ", ".join(["id", *(f"c{n}" for n, _ in enumerate(values))])
    starts = store.rows("select _valid_from from raw.t__history where id = 1 order by 1")
    for (start,) in starts:
        assert (
            as_of(store, start, listed)[0]
            == store.rows(f"select {listed} from raw.t where id = 1")[0]
        )

    source("set session binlog_format = statement", "update s set v = 'e' where id = 1")
    run(log=True)
    assert gaps(store) == ["a change was logged as a statement"] and versions(store)[4] == (
        1,
        "e",
        True,
    )


def test_no_version_is_pieced_together_over_one_that_cannot_be_read(source, store_of):
    store = store_of("duckdb")
    source(
        "create table s (id int primary key, v time(3), n int)",
        "insert into s values (1, '-10:00:00.5', 0)",
    )
    run(log=True, types={"v": "text"})
    source(
        "update s set v = '-00:00:01.25'",
        "set session binlog_row_image = minimal",
        "update s set n = 1",
    )
    run(log=True, types={"v": "text"})
    assert [row[1:3] for row in versions(store, "id, left(v, 3), n")] == [
        ("-10", 0),
        ("-00", 1),
    ] and gaps(store)


def test_a_user_who_may_not_read_the_log_is_given_the_sql(source_of, store_of, monkeypatch):
    source, store = filled(source_of("mysql9")), store_of("duckdb")
    user = source.connection.schema
    source(f"create user {user} identified by 'secret'", f"grant select on s to {user}")
    monkeypatch.setenv(
        "AIRFLOW_CONN_OPS", source.variable.replace('"root"', f'"{user}", "password": "secret"')
    )
    with pytest.raises(Refused, match="cannot give its log yet") as refused:
        sync()
    source(str(refused.value).splitlines()[1])
    sync(), source("update s set v = 'b' where id = 1")
    assert not sync() and latest(store)[0] == (1, "b")
