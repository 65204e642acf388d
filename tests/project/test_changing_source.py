"""An application that changes for years, in three shards."""

import json
import random
from dataclasses import dataclass, field, replace

import duckdb
import pytest
from projects import commit, files_of

from elt.project.connection_formats import as_json

SHARDS = ("eu", "us", "apac")


@dataclass
class Table:
    """By the names that staging has, the ones that the source has now."""

    name: str
    columns: dict[str, str]
    key: list[str] = field(default_factory=lambda: ["id"])
    has_uuids: bool = False

    @property
    def values(self):
        return [name for own, name in self.columns.items() if own[0] == "c"]


class Application:
    def __init__(self, sources, seeded):
        self.sources, self.seeded, self.count, self.tables = sources, seeded, 0, {}
        self.commits = []  # each with its shard, table, time, columns and rows
        self.migrate("create schema shop; set search_path = shop")
        self.add_table(), self.add_table()

    def fresh(self, letter):
        self.count += 1
        return f"{letter}{self.count}"

    def migrate(self, *statements):
        for source in self.sources.values():
            source(*statements)

    def rows(self, shard, table):
        return self.sources[shard](
            f"select {', '.join(f'{name}::text' for name in table.columns.values())} from {table.name}"
        )

    def write(self, times):
        for _ in range(times):
            shard, (own, table) = (
                self.seeded.choice(SHARDS),
                self.seeded.choice(list(self.tables.items())),
            )
            number, source, value = (
                self.seeded.randrange(20),
                self.sources[shard],
                self.seeded.randrange(99),
            )
            key, column = (
                f"md5('{number}')::uuid" if table.has_uuids else number,
                self.seeded.choice(table.values),
            )
            if not source(f"select 1 from {table.name} where id = {key}"):
                source(f"insert into {table.name} (id, {column}) values ({key}, {value})")
            elif self.seeded.random() < 0.3:
                source(f"delete from {table.name} where id = {key}")
            else:
                source(f"update {table.name} set {column} = {value} where id = {key}")
            ((at,),) = source("select clock_timestamp()")
            self.commits.append((shard, own, at, list(table.columns), self.rows(shard, table)))

    # Migrations. Each returns whether it changes rows with no trace in the log.

    def add_table(self, _=None):
        name, columns = self.fresh("t"), ["id", *(self.fresh("c") for _ in range(4))]
        self.tables[name] = Table(name, dict(zip(columns, columns, strict=True)))
        self.migrate(
            f"create table {name} (id int primary key, {', '.join(f'{c} int' for c in columns[1:])})",
            f"insert into {name} select n, n, n from generate_series(1, 15) as n",
        )

    def drop_table(self, table):
        if len(self.tables) > 1:
            self.tables = {own: each for own, each in self.tables.items() if each is not table}
            self.migrate(f"drop table {table.name}")

    def rename_table(self, table):
        old, table.name = table.name, self.fresh("renamed")
        self.migrate(f"alter table {old} rename to {table.name}")

    def split_table(self, table):
        if len(table.values) > 1:
            own = self.seeded.choice([own for own in table.columns if own[0] == "c"])
            name, column = self.fresh("t"), self.fresh("c")
            self.tables[name] = Table(name, {"id": "id", column: column}, has_uuids=table.has_uuids)
            self.migrate(
                f"create table {name} as select id, {table.columns[own]} as {column} from {table.name}",
                f"alter table {name} add primary key (id); alter table {table.name} drop {table.columns.pop(own)}",
            )

    def add_column(self, table):
        name, has_default = self.fresh("c"), self.seeded.random() < 0.5
        table.columns[name] = name
        self.migrate(f"alter table {table.name} add {name} int {'default 7' * has_default}")
        return has_default

    def drop_column(self, table):
        if len(table.values) > 1:
            own = self.seeded.choice([own for own in table.columns if own[0] == "c"])
            self.migrate(f"alter table {table.name} drop {table.columns.pop(own)}")

    def rename_column(self, table):
        own = self.seeded.choice([own for own in table.columns if own[0] == "c"])
        old, table.columns[own] = table.columns[own], self.fresh("renamed")
        self.migrate(f"alter table {table.name} rename {old} to {table.columns[own]}")

    def make_text(self, table):
        self.migrate(f"alter table {table.name} alter {self.seeded.choice(table.values)} type text")
        return True

    def make_uuids(self, table):
        if not table.has_uuids:
            table.has_uuids = True
            self.migrate(f"alter table {table.name} alter id type uuid using md5(id::text)::uuid")
        return True

    def new_key(self, table):
        ((old,),) = self.sources["eu"](
            f"select conname from pg_constraint where conrelid = '{table.name}'::regclass"
        )
        name = self.fresh("k")
        table.columns[name] = name
        self.migrate(
            f"alter table {table.name} drop constraint {old}, add {name} serial primary key"
        )
        return True


MIGRATIONS = [
    *("add_table", "drop_table", "rename_table", "split_table", "add_column"),
    *("drop_column", "rename_column", "make_text", "make_uuids", "new_key"),
]


@pytest.fixture
def shards(make_project, source_of):
    project = make_project(example=False)
    project.sources = {name: source_of("postgres") for name in SHARDS}
    project.env |= {
        f"AIRFLOW_CONN_{name.upper()}": each.variable for name, each in project.sources.items()
    }
    return project


def check(project, application, may_have_gaps):
    with duckdb.connect(project.path / ".elt/warehouse.duckdb", read_only=True) as db:

        def rows(query, *values):
            return sorted(db.execute(query, values).fetchall(), key=repr)

        for own, table in application.tables.items():
            listed = ", ".join(f"{column}::varchar" for column in table.columns)
            for shard in SHARDS:
                staged = rows(
                    f"select {listed} from staging.stg_shop_{own} where _shard = ?", shard
                )
                assert staged == sorted(application.rows(shard, table), key=repr), (own, shard)
        checked = 0
        for shard, own, at, columns, held in application.commits:
            during = "_shard = $1 and _valid_from <= $2 and coalesce(_valid_to > $2, true)"
            if rows(
                f"from raw.shop_{own}__history where _elt_gap is not null and {during}", shard, at
            ):
                assert own in may_have_gaps
            elif rows(
                f"from raw.shop_{own}__history where _shard = $1 and _valid_from <= $2", shard, at
            ):
                listed = ", ".join(f"{column}::varchar" for column in columns)
                found = rows(
                    f"select {listed} from staging.stg_shop_{own}_history where {during}", shard, at
                )
                assert found == sorted(held, key=repr), (own, shard, at)
                checked += 1
        return checked


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_after_any_migration_one_update_brings_staging_and_history_in_line(shards, seed):
    seeded = random.Random(seed)
    application, may_have_gaps, checked = Application(shards.sources, seeded), set(), 0
    shards.elt(
        "new",
        "shop",
        "--from",
        f"connection:{','.join(SHARDS)}",
        "--schema",
        "shop",
        "--log",
        "--history",
    )
    shards.elt("run", "shop")
    for migration in seeded.sample(MIGRATIONS, len(MIGRATIONS)):
        application.write(15)
        own, table = seeded.choice(list(application.tables.items()))
        may_have_gaps |= {own} if getattr(application, migration)(table) else set()
        application.commits = [
            each for each in application.commits if each[1] in application.tables
        ]
        application.write(15)
        if seeded.random() < 0.4:  # a scheduled run comes first
            shards.elt("run", "shop", check=False)
        shards.elt("new", "shop", "--update")
        shards.elt("run", "shop")
        checked = check(shards, application, may_have_gaps)
    assert checked > 50
    assert "up to date" in shards.elt("new", "shop", "--update").stdout
    shards.elt("verify", "shop")
    shards.run("ruff", "check"), shards.run("ruff", "format", "--check")
    shards.run("sqlfluff", "lint", "dbt/models")
    shards.run("pytest", "-k", "model")


SHOP = (
    'create table customers (id int primary key, email text, district text, fax text, "aboutThem" jsonb)',
    "create table orders (id int primary key, customer_id int references customers, amount int)",
    "create table notes (id int primary key, customer_id int references customers)",
    """insert into customers select n, current_database() || n || '@example.com', 'north', null, '{"age": 1, "mood": "ok"}' from generate_series(1, 3) as n""",
    "insert into orders values (1, 1, 10), (2, 2, 20)",
)


@pytest.mark.slow
def test_shards_are_named_erased_and_updated_with_the_edits_kept(shards):
    for source in shards.sources.values():
        source(*SHOP)
    eu, stg = shards.sources["eu"], "dbt/models/staging/shop/stg_shop_customers.sql"
    shards.elt(
        "new",
        "shop",
        "--from",
        "connection:eu,us,apac",
        "--schema",
        "public",
        "--history",
        "customers",
    )
    shards.edit(stg, "    email,\n", "    lower(email) as email, -- mine\n")
    commit(shards.path)
    shards.edit(stg, "    {{ json_field('aboutthem', ['mood']) }} as about_them_mood,\n", "")
    shards.edit("dags/shop.py", '"orders": ["id"]', '"orders": ["id"],  # mine too\n')
    shards.write(
        "dbt/models/marts/places.sql",
        "select _shard, id, district from {{ ref('stg_shop_customers') }}",
    )
    shards.write(
        "dbt/models/marts/noted.sql", "select count(*) as notes from {{ ref('stg_shop_notes') }}"
    )
    assert "load[apac]" in shards.elt("run", "shop").stdout
    ((then,),) = eu("select now()")
    shards.write(
        "dbt/models/marts/earlier.sql",
        f"select _shard, district from {{{{ as_of(ref('stg_shop_customers_history'), '{then}') }}}} as held",
    )

    eu(
        "update customers set district = 'south'; alter table orders drop constraint orders_customer_id_fkey; update orders set customer_id = 9"
    )
    down = as_json(replace(shards.sources["us"].connection, port=1))
    failed = shards.elt("run", "shop", check=False, AIRFLOW_CONN_US=down)
    assert failed.returncode and "relationships_in_shard" in failed.stdout
    assert shards.sql("select distinct _shard, district from marts.places order by 1") == [
        "apac,north",
        "eu,south",
        "us,north",
    ]
    assert shards.sql("select distinct district from marts.earlier") == ["north"]
    status = json.loads(shards.elt("status", "--json", check=False).stdout)
    assert any("The shard us of shop is behind" in each for each in status["problems"])

    assert "--all-shards" in shards.elt("erase", "shop_customers.id=3", "--yes", check=False).stderr
    assert (
        "places.id"
        in shards.elt("erase", "shop_customers.id=3", "--shard", "eu", "--dry-run").stdout
    )
    shards.elt("erase", "shop_customers.id=3", "--shard", "eu", "--yes")
    shards.elt("run", "shop")
    for model in ("marts.places", "staging.stg_shop_customers_history"):
        assert shards.sql(f"select _shard from {model} where id = 3 order by 1") == ["apac", "us"]

    for source in shards.sources.values():
        source(
            "alter table customers drop fax, drop district; drop table notes; alter table orders rename amount to total",
            """update customers set "aboutThem" = "aboutThem" || '{"size": 2, "pets": [{"kind": "cat"}]}'""",
        )
    failed = shards.elt("run", "shop", check=False).stdout
    assert (
        "places reads the column district" in failed
        and "noted reads raw.shop_notes, whose table" in failed
    )
    before = files_of(shards.path)
    said = shards.elt("new", "shop", "--update", "--dry-run").stdout
    assert (
        files_of(shards.path) == before
        and "remove the column fax" in said
        and "its name stands in dbt/models/marts/places.sql" in said
    )
    for name in ("places", "noted", "earlier"):
        (shards.path / f"dbt/models/marts/{name}.sql").unlink()
    shards.elt("new", "shop", "--update", "--history", "orders")
    shards.elt("run", "shop")
    assert shards.sql("select count(amount) from staging.stg_shop_orders_history") == ["6"]
    assert "-- mine" in shards.read(stg) and "# mine too" in shards.read("dags/shop.py")
    assert "about_them_mood" not in shards.read(stg)
    assert shards.sql("select distinct about_them_size from staging.stg_shop_customers") == ["2"]
    assert (
        shards.sql(
            "select distinct _shard, kind from staging.stg_shop_customers_about_them_pets order by 1"
        )[0]
        == "apac,cat"
    )
    assert shards.sql("select sum(amount) from staging.stg_shop_orders") == ["90"]


@pytest.mark.slow
def test_an_update_keeps_private_what_was_so_and_a_diff_names_the_columns_downstream(
    make_project, source_of
):
    project, source = make_project(example=False), source_of("postgres")
    project.env["AIRFLOW_CONN_OPS"] = source.variable
    source(
        "create table cards (id int primary key, card text, email text, prefs jsonb); create table other (n int)",
        """insert into cards values (1, 'hush-card', 'hush@old.example', '{"theme": "dark"}')""",
    )
    private = ["--drop-columns=card", "--hash-columns=cards.email"]
    project.elt("new", "b", "--from", "connection:ops", "--schema", "public", "--history", *private)
    project.write(
        "dbt/models/marts/themes.sql",
        "select id, prefs_theme as theme from {{ ref('stg_b_cards') }}",
    )
    project.write(
        "dbt/models/marts/loud.sql", "select upper(theme) as shout from {{ ref('themes') }}"
    )
    project.elt("run", "b")
    source(
        "alter table cards rename card to pan; alter table cards rename id to n; update cards set email = 'hush@new.example'"
    )
    project.elt("run", "b")
    source(
        "alter table cards rename to cards_old; create table cards (like cards_old including all)",
        """update cards_old set prefs = prefs || '{"api_token": "hush-token"}'; insert into cards table cards_old""",
    )
    assert "cards_old: add the table" in project.elt("new", "b", "--update").stdout
    project.elt("run", "b")
    assert "hush" not in str(project.sql("from raw.b_cards, raw.b_cards_old, raw.b_cards__history"))
    assert "add: b_cards.id=1" in project.elt("erase", "email=hush@old.example", "--dry-run").stdout
    project.edit("dbt/models/marts/themes.sql", "prefs_theme", "prefs_theme || '!'")
    assert "loud.shout" in project.elt("diff").stdout
