"""A build gives the marts that plain dbt gives, or refuses by name. A failure holds back only what is tied to it."""

import json

import pytest
from test_marts import CONFIG, EVERYTHING, SOURCES, build, load
from test_publishing import STG, numbers, sales
from warehouse_under_test import CLOUDS, parameters

HISTORY = "snapshots: [{{name: {0}_history, relation: \"ref('stg_{0}')\", config: {{unique_key: id, strategy: check, check_cols: [amount]}}}}]"


def with_files(project, **models):
    project.write("dbt/models/sources.yml", SOURCES)
    for name in ("sales", "shops"):
        project.write(
            f"dbt/models/stg_{name}.sql", f"select * from {{{{ source('{name}', '{name}') }}}}"
        )
    for name, text in models.items():
        project.write(f"dbt/models/marts/{name}.sql", text)
    return project


def shops(amount):
    return "shops", "all", f"id,amount\n1,{amount}\n"


def last_built(project):
    newest = max((project.path / ".elt/lake/reports/dbt").iterdir())
    results = json.loads((newest / "run_results.json").read_text())["results"]
    return {each["unique_id"].split(".")[2] for each in results}


@pytest.mark.parametrize("kind", parameters("duckdb", "postgres", slow=["postgres"]))
def test_a_failure_stays_where_it_happened(project_on, kind):
    project = with_files(
        project_on(kind, example=False),
        revenue=f"select sum(amount) as total from {STG}",
        catalogue="select sum(amount) as total from {{ ref('stg_shops') }}",
        sizes="select max(amount) as total from {{ ref('stg_shops') }}",
        both="select a.total + b.total as total from {{ ref('revenue') }} as a, {{ ref('catalogue') }} as b",
    )
    project.write("dbt/tests/price.sql", "select * from {{ ref('stg_shops') }} where amount < 0")
    for name in ("sales", "shops"):
        project.write(f"dbt/snapshots/{name}.yml", HISTORY.format(name))
    every = "select * from marts.revenue, marts.catalogue, marts.sizes, marts.both"
    versions = "select (select count(*) from staging.sales_history), (select count(*) from staging.shops_history)"
    load(project, sales("a", (1, 10)), shops(1))
    build(project)
    load(project, sales("a", (1, 20)), shops(-1))
    assert "UTC: marts.both, marts.catalogue, marts.sizes." in build(project, check=False)
    assert numbers(project, every) + numbers(project, versions) == [20, 1, 1, 11, 2, 1]
    assert "marts.both reads stg_shops" in project.elt("status", check=False).stdout

    load(project, shops(2))
    build(project)
    assert numbers(project, every) == [20, 2, 2, 22]
    assert last_built(project).isdisjoint({"revenue", "stg_sales", "sales_history"})
    assert "Nothing needs a person" in project.elt("status").stdout


STRATEGIES = {
    "appended": "",
    "by_key": "unique_key='id'",
    "merged": "unique_key=['id'], incremental_strategy='merge'",
    "kept": "unique_key='id', incremental_strategy='merge', merge_update_columns=['id']",
    "hooked": "post_hook='delete from {{ this }} where amount = 30'",
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", parameters("duckdb", "postgres"))
def test_each_kind_of_change_is_published(project_on, kind):
    newer = (
        "where amount > {{ '(select max(amount) from ' ~ this ~ ')' if is_incremental() else 0 }}"
    )
    loads = f"_partition, _loaded_at from {STG} where {{{{ new_loads(['sales']) }}}}"
    models = {
        name: f"{{{{ config(materialized='incremental', {STRATEGIES[name]}) }}}} select id, amount from {STG} {newer}"
        for name in ("appended", "by_key", "merged", "hooked")
    }
    models |= {
        "by_load": f"{CONFIG} select amount, {loads}",
        "by_macro": f"{CONFIG} select {{{{ scale() }}}} as amount, {loads}",
        "by_seed": "select amount from {{ ref('rates') }}",
        "by_variable": "select {{ env_var('BONUS') }} as amount",
    }
    project = with_files(project_on(kind, example=False), **models)
    every = "select " + ", ".join(f"(select sum(amount) from marts.{name})" for name in models)
    for n, files in (
        (1, [sales("a", (1, 10)), sales("b", (2, 20))]),
        (2, [sales("a", (1, 30)), sales("c", (3, 40))]),
    ):
        project.write("dbt/macros/scale.sql", f"{{% macro scale() %}} {n} {{% endmacro %}}")
        project.write("dbt/seeds/rates.csv", f"amount\n{n}\n")
        project.env["BONUS"] = str(n)
        load(project, *files, shops(1))
        build(project)
    assert numbers(project, every) == [100, 90, 90, 70, 90, 6, 2, 2]


@pytest.mark.slow
@pytest.mark.parametrize("kind", parameters("duckdb", "postgres", *CLOUDS))
def test_each_strategy_gives_what_plain_dbt_gives(project_on, kind):
    newer = (
        "{% if is_incremental() %} where amount > (select max(amount) from {{ this }}) {% endif %}"
    )
    chosen = dict(list(STRATEGIES.items())[: 2 if kind in CLOUDS else None])
    models = {
        name: f"{{{{ config(materialized='incremental', {how}) }}}} select id, amount from {STG} {newer}"
        for name, how in chosen.items()
    }
    ours, plain = (with_files(project_on(kind, example=False), **models) for _ in range(2))
    every = " union all ".join(
        f"select '{name}' as model, id, amount from marts.{name}" for name in models
    )
    for rows in ([(1, 10), (2, 20)], [(1, 30), (3, 40)], [(3, 50), ("", 60)], [("", 70), (4, 5)]):
        for project in (ours, plain):
            load(project, sales("a", *rows), shops(1))
        build(ours)
        plain.elt("exec", "dbt", "build")
        assert sorted(ours.sql(every)) == sorted(plain.sql(every))


@pytest.mark.slow
def test_a_small_change_leaves_the_other_rows_where_they_are(project_on):
    project = with_files(project_on("postgres", example=False), m=CONFIG + EVERYTHING)
    load(project, sales("a", (1, 10)), sales("b", (2, 20)), shops(1))
    build(project)
    first = "select xmin::text, tableoid from marts.m where id = 1"
    before = project.sql(first)
    load(project, sales("b", (2, 21)), sales("c", (3, 30)))
    build(project)
    assert project.sql(first) == before and numbers(project, "select sum(amount) from marts.m") == [
        61
    ]


FINDER = """
{% set found = run_query("select table_name from information_schema.tables where table_schema = 'marts' and table_name like 'part%'") if execute else [] %}
select 0 {% for row in found %} + (select total from marts.{{ row[0] }}) {% endfor %} as total
"""


@pytest.mark.slow
def test_a_model_that_finds_others_by_name_is_never_behind(project_on):
    part = f"select sum(amount) as total from {STG}"
    project = with_files(
        project_on("duckdb", example=False),
        part_1=part,
        part_2=part,
        found=FINDER,
        named="select '{{ ref('part_1') }}' as name",
        spelled="-- {{ ref('part_1') }}\nselect total from marts.part_1",
    )
    for amount in (10, 20):
        load(project, sales("a", (1, amount)), shops(1))
        build(project)
        assert numbers(project, "select * from marts.found, marts.spelled") == [2 * amount, amount]
    assert project.sql("select replace(name, '\"', '') from marts.named") == [
        "warehouse.marts.part_1"
    ]


@pytest.mark.slow
def test_what_would_go_around_its_draft_is_refused_by_name(project_on):
    project = with_files(
        project_on("duckdb", example=False),
        fine="{{ config(post_hook='create view {{ this.schema }}.pointer as from {{ this }}') }} select 1 as n",
        copies="{{ config(post_hook='create table {{ this.schema }}.kept as from {{ this }}') }} select 1 as n",
        strays="{{ config(materialized='straight') }} select 1 as n",
        hooked="{{ config(post_hook='update marts.hooked set n = 2') }} select 1 as n",
        looks="{% set other = adapter.get_relation(this.database, this.schema, 'fine') %} select 1 as n",
    )
    project.write(
        "dbt/macros/straight.sql",
        "{% materialization straight, default %} {% call statement('main') %} create table marts.strays as {{ sql }}"
        "{% endcall %} {% do adapter.commit() %} {{ return({'relations': []}) }} {% endmaterialization %}",
    )
    said = build(project, check=False)
    for cause in (
        "straight of strays, or a hook, did not keep",
        "A hook of hooked writes",
        "looks looks for",
    ):
        assert cause in said
    assert project.sql("select n from marts.pointer") == ["1"] and "made the table kept" in said


OWN_SCHEMAS = "{% macro generate_schema_name(custom, node) %}{{ 'team_' ~ (custom or 'other') }}{% endmacro %}"
HOOKS = """
on-run-start: ["create table if not exists main.log (what text)"]
on-run-end:
  - "insert into main.log select '{{ schemas | sort | join(' ') }} ' || sum(n) from {{ ref('history') }}"
  - "insert into main.log values ('{{ results | length }} results')"
"""


@pytest.mark.slow
def test_the_projects_own_macros_hooks_and_namesakes_work(project_on):
    project = project_on("duckdb", example=False)
    project.write("dbt/macros/generate_schema_name.sql", OWN_SCHEMAS)
    project.write("dbt/dbt_project.yml", project.read("dbt/dbt_project.yml") + HOOKS)
    project.write(
        "dbt/macros/earlier.sql",
        "{% macro earlier() %}{% if execute and load_relation(this) %} union all select * from {{ this }} {% endif %}{% endmacro %}",
    )
    project.write("dbt/models/marts/history.sql", "select 1 as n, now() as at {{ earlier() }}")
    for _ in range(2):
        build(project)
    assert sorted(project.sql("select * from main.log")) == ["1 results"] * 2 + [
        "team_marts 1",
        "team_marts 2",
    ]

    project.edit("dbt/macros/generate_schema_name.sql", "'team_' ~ ", "")
    project.write("dbt/models/twin.sql", "{{ config(alias='history') }} select 7 as n")
    build(project)
    assert project.sql("select a.n, b.n from marts.history as a, staging.history as b") == ["1,7"]
    assert "team_marts.history" in project.elt("clean", "--models", "--dry-run").stdout


KEEPER = {
    "dbt_project.yml": "name: keeper\non-run-end: '{{ keeper.note(results) }}'\n",
    "models/runs.sql": "{{ config(materialized='incremental') }} select 0 as results where false",
    "models/last_run.sql": "select max(results) as results from {{ ref('runs') }}",
    # As Elementary does, it finds its own models in the graph.
    "macros/note.sql": "{% macro note(results) %}{% if execute %}"
    "{% set view = graph.nodes['model.keeper.last_run'] %}"
    "{% do run_query('insert into ' ~ view.schema ~ '.runs select ' ~ results | length ~ ' from ' ~ view.relation_name) %}"
    "{% do adapter.commit() %}{% endif %}{% endmacro %}",
}


@pytest.mark.slow
def test_a_package_keeps_its_own_books_and_a_hook_that_fails_fails_the_build(project_on):
    project = project_on("duckdb", example=False)
    for name, text in KEEPER.items():
        project.write(f"keeper/{name}", text)
    project.write("dbt/packages.yml", "packages:\n  - local: ../keeper\n")
    for n in (1, 2):
        project.write("dbt/models/marts/own.sql", f"select {n} as n")
        project.elt("build")
    assert project.sql("select count(*) from staging.runs") == ["2"]
    assert "No model makes" not in project.elt("status", check=False).stdout

    project.edit("keeper/macros/note.sql", ".runs select", ".missing select")
    project.write("dbt/models/marts/own.sql", "select 3 as n")
    assert "dbt has failed after its last model" in project.elt("build", check=False).stderr


HOOKED = {
    "policed": "['alter table {{ this }} enable row level security', 'create policy p on {{ this }} using (n < LIMIT)']",
    "granted": "'grant usage on schema {{ this.schema }} to public'",
    "logged": """\"insert into log select '{{ this.schema }}' from {{ this }}\"""",
    "pointed": "'create view {{ this.schema }}.pointer as select * from {{ this }}'",
}
OWN_KIND = (
    "{{ config(materialized='incremental') }} {% set own = load_relation(this) %} select 1 as n, now() as at "
    "{% if own and own.is_table %} where false {% endif %}"
)


@pytest.mark.slow
def test_hooks_and_lookups_mean_what_they_mean_to_plain_dbt(project_on, postgres):
    project = project_on("postgres", example=False)
    project.env["DBT_ENV_SECRET_OTHER"] = "point"  # dbt prints stars for it, also within a name
    project.write("dbt/models/marts/own_kind.sql", OWN_KIND)
    load(project, shops(1))
    with postgres.connect(json.loads(project.env["AIRFLOW_CONN_WAREHOUSE"])["schema"]) as db:
        db.execute("create table log (what text)")
        for n in (5, 3):
            for name, hook in HOOKED.items():
                config = f"{{{{ config(post_hook={hook.replace('LIMIT', str(n))}) }}}}"
                project.write(f"dbt/models/marts/{name}.sql", f"{config} select {n} as n")
            build(project)
        project.edit("dbt/models/marts/logged.sql", "3 as n", "4 as n")
        project.elt("diff")
        found = db.execute(
            "select (select qual from pg_policies), has_schema_privilege('public', 'marts', 'usage'), "
            "(select string_agg(what, ' ') from log), (table marts.pointer), (select count(*) from marts.own_kind)"
        )
        assert found.fetchone() == ("(n < 3)", True, "marts marts", 3, 1)
