"""What every warehouse's publisher must do. dbt does not run here: the tests make the drafts."""

from contextlib import ExitStack

import pytest
from stand_ins import vendor_rules
from warehouse_under_test import CLOUDS, parameters

from elt import Refused, warehouse
from elt.errors import EltError
from elt.project import settings
from elt.warehouse import published
from elt.warehouse.published import Published
from elt.warehouse.publishing import Change, Draft, Name, WouldLose
from elt.warehouse.snowflake.policies import protections_in


class Marts:
    def __init__(self, store, publisher):
        self.store, self.publisher, self.execute = store, publisher, publisher.execute
        for schema in ("elt_drafts", "marts"):
            publisher.create_schema(self.name(schema, "any"))

    def name(self, schema, name):
        given, dialect = self.publisher.target.connection, self.store.dialect
        database = given.extra.get("project") or given.extra.get("database") or given.schema
        parts = (database or "warehouse", settings.schema_prefix() + schema, name)
        return Name(*parts, ".".join(parts if dialect.upper_case else map(dialect.exact, parts)))

    def draft(self, name, query, kind="table", version="1", **more):
        """`query` names other models as {other}."""
        hidden, live = self.name("elt_drafts", name), self.name("marts", name)
        held = self.publisher.relations()
        self.publisher.drop({key: held[key] for key in held.keys() & {hidden.key}})
        if kind == "view":
            query = query.format(a=self.name("marts", "a"))
            self.execute(self.publisher.creating_view(hidden, query))
            more |= {"query": query, "statement": self.publisher.creating_view(live, query)}
        elif query:
            self.execute(f"create table {hidden} as {query}")
        record = Published(f"model.p.{name}", live.key, "form", version, version, "{}")
        return Draft(hidden, live, record, kind, held.get(live.key, [""])[0], **more)

    def change(self, name, query, *removed, version):
        added = self.draft(f"added_{name}_{version}", query).hidden
        return self.draft(
            name, "", version=version, change=Change(added, removed), has_same_definition=True
        )

    def publish(self, *drafts):
        self.publisher.publish(drafts, [each.live.key for each in drafts])

    def rows(self, name):
        return sorted(map(tuple, self.execute(f"select * from {self.name('marts', name)}")))

    def versions(self):
        rows = published.read(self.publisher.session)
        return sorted((row.relation.partition(".")[2], row.logic) for row in rows)


@pytest.fixture(params=parameters("duckdb", "postgres", *CLOUDS, slow=CLOUDS))
def marts(request, store_of):
    store = store_of(request.param)
    with ExitStack() as held:
        held.enter_context(warehouse.connect().locked_for_dbt())
        yield Marts(store, held.enter_context(warehouse.connect().publisher()))


def test_tables_and_views_are_made_refilled_and_replaced(marts):
    marts.publish(marts.draft("a", "select 1 as n", comments={"": "It's one", "n": "A number"}))
    marts.publish(marts.draft("v", "select n + 1 as m from {a}", "view"))
    assert (marts.rows("a"), marts.rows("v")) == ([(1,)], [(2,)])
    marts.publish(marts.draft("a", "select 2 as n", version="2", has_same_definition=True))
    assert (marts.rows("a"), marts.rows("v")) == ([(2,)], [(3,)])
    marts.publish(
        marts.draft("a", "select 3 as n, 4 as later", version="3", has_same_definition=True)
    )
    assert marts.rows("a") == [(3, 4)]
    marts.publish(marts.draft("v", "select 5 as k", version="4"))
    marts.publish(marts.draft("a", "select 'x' as first_one, 6 as n", version="5"))
    assert (marts.rows("a"), marts.rows("v")) == ([("x", 6)], [(5,)])
    assert marts.versions() == [("a", "5"), ("v", "4")]


def test_a_change_removes_some_rows_and_adds_others(marts):
    marts.publish(marts.draft("a", "select 1 as n union all select 2 union all select 3"))
    marts.publish(
        marts.change("a", "select 4 as n union all select 1", "n = 1", "n = 3", version="2")
    )
    assert marts.rows("a") == [(1,), (2,), (4,)] and marts.versions() == [("a", "2")]


def test_rows_and_records_of_all_tables_change_together_or_not_at_all(marts):
    marts.publish(*(marts.draft(name, "select 1 as n") for name in "abc"))
    drafts = [
        marts.draft("a", "select 2 as n", version="2", has_same_definition=True),
        marts.change("b", "select 2 as n", version="2"),
        marts.change("c", "select 2 as n", "wrong_on_purpose = 1", version="2"),
    ]
    with pytest.raises(EltError):
        marts.publish(*drafts)
    assert [marts.rows(name) for name in "abc"] == [[(1,)]] * 3
    assert marts.versions() == [(name, "1") for name in "abc"]


def test_a_copy_can_be_published_again_and_again(marts):
    marts.publish(marts.draft("a", "select 0 as n"))
    for turn in range(1, 5):
        draft = marts.draft("a", "", is_copy=True, has_same_definition=True)
        marts.publisher.copy(draft.live, draft.hidden)
        marts.execute(f"insert into {draft.hidden} values ({turn})")
        assert len(marts.rows("a")) == turn
        marts.publish(draft)
    assert marts.rows("a") == [(n,) for n in range(5)]


@pytest.mark.parametrize("marts", ["duckdb", "postgres"], indirect=True)
def test_a_refusal_names_the_model_that_a_view_of_others_needs(marts):
    marts.publish(*(marts.draft(name, "select 1 as n") for name in "ab"))
    marts.execute("create schema bi; create view bi.near as select n from marts.a")
    marts.execute("create view bi.far as select n from bi.near")
    with pytest.raises(WouldLose, match="the view bi") as refusal:
        marts.publish(*(marts.draft(name, "select 2 as other") for name in "ab"))
    assert refusal.value.nodes == ["model.p.a"] and marts.rows("b") == [(1,)]


def test_snowflakes_policies_are_told_apart_by_column_and_name():
    def on(first, second="", whole=""):
        columns = f"A NUMBER(38,0) {first},\n\"b, c\" TEXT {second} COMMENT 'with tag (x)'"
        return protections_in(f"create or replace TABLE T (\n{columns}\n) {whole};")

    ours, theirs = "WITH MASKING POLICY D.S.OURS", "WITH MASKING POLICY D.S.THEIRS USING (A, B)"
    assert on("") == set() and on(ours) < on(ours, theirs) and on(ours) < on(ours, ours)
    assert on(ours) != on(theirs) and on("WITH TAG (T='a')") != on("WITH TAG (T='b')")
    (rows,) = on("", whole="WITH ROW ACCESS POLICY #UNKNOWN_POLICY ON (A)")
    assert (rows.kind, rows.column, rows.is_named) == ("row access policy", "", False)


def test_postgres_publishes_nothing_once_the_builds_lock_is_lost(pg):
    target = warehouse.connect()
    with pytest.raises(EltError), target.locked_for_dbt(), target.publisher() as publisher:
        marts = Marts(pg, publisher)
        marts.execute(
            "select pg_terminate_backend(pid, 9000) from pg_locks where locktype = 'advisory' "
            "and database = (select oid from pg_database where datname = current_database())"
        )
        marts.publish(marts.draft("a", "select 1 as n"))
    assert pg.rows("select to_regclass('marts.a')") == [(None,)]


@pytest.mark.slow
def test_more_tables_than_postgres_has_locks_for(pg):
    with warehouse.connect().locked_for_dbt(), warehouse.connect().publisher() as publisher:
        marts, drafts = Marts(pg, publisher), []
        for name in (f"m{n}" for n in range(2000)):
            hidden, live = marts.name("elt_drafts", name), marts.name("marts", name)
            marts.execute(f"create table {hidden} as select 'first'::text as t")
            drafts.append(Draft(hidden, live, Published(name, live.key, "", "1", "1")))
        marts.publish(*drafts)
        marts.execute(
            f"create table {(added := marts.name('elt_drafts', 'added'))} as select 'second' as t"
        )
        marts.publish(
            *(Draft(d.hidden, d.live, d.record, change=Change(added, ["t = ''"])) for d in drafts)
        )
        assert marts.rows("m0") == marts.rows("m1999") == [("first",), ("second",)]
        # The changes need few locks, so they are one transaction.
        assert marts.execute("select count(distinct xmin::text) from raw._elt_models") <= [(2,)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", parameters("snowflake"))
def test_on_snowflake_no_row_that_a_policy_hides_outlasts_a_build(store_of, kind):
    """On the stand-in, a delete spares the rows whose `restricted` is true."""
    store = store_of(kind)
    with warehouse.connect().locked_for_dbt(), warehouse.connect().publisher() as publisher:
        marts = Marts(store, publisher)
        for n in (1, 2):
            marts.publish(
                marts.draft(
                    "policed", f"select {n} as n, true as restricted", has_same_definition=True
                )
            )
        assert marts.rows("policed") == [(2, True)]
        with pytest.raises(Refused, match="would lose its row access policy"):
            marts.publish(marts.draft("policed", "select 1 as other"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", parameters("bigquery"))
def test_on_bigquery_many_tables_and_those_that_need_a_partition_filter(
    store_of, kind, monkeypatch
):
    store, needs_filter = (
        store_of(kind),
        {"partition_by": {"field": "day"}, "require_partition_filter": True},
    )
    with warehouse.connect().locked_for_dbt(), warehouse.connect().publisher() as publisher:
        monkeypatch.setattr(vendor_rules, "MOST_TABLES", 3)
        monkeypatch.setattr(publisher, "most_tables", 2)
        marts = Marts(store, publisher)
        for n in (1, 2):
            query = f"select date '2024-03-0{n}' as day"
            marts.publish(
                *(
                    marts.draft(
                        f"filtered_{name}", query, has_same_definition=True, config=needs_filter
                    )
                    for name in "abc"
                )
            )
        assert marts.execute(
            f"select extract(day from day) from {marts.name('marts', 'filtered_c')} where day is not null"
        ) == [(2,)]
