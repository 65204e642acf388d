{# dbt calls this as each snapshot starts. #}
{% macro default__get_or_create_relation(database, schema, identifier, type) %}
    {% if model.resource_type == 'snapshot' %}
        {% do _move_out_of_main(api.Relation.create(database, schema, identifier, type)) %}
        {% if adapter.get_relation(database, schema, identifier) %}
            {% set held = adapter.get_columns_in_relation(this) %}
            {% do _widen(held, _columns_unlike(held, _columns_of_query())) %}
        {% endif %}
    {% endif %}
    {{ return(dbt.default__get_or_create_relation(database, schema, identifier, type)) }}
{% endmacro %}


{# A DuckDB file may hold snapshots in the schema `main`, from a profile that named no schema.
   Such a snapshot moves to its place with its history, and leaves a view behind. #}
{% macro _move_out_of_main(new) %}
    {% if target.type != 'duckdb' or config.get('schema') or config.get('target_schema') %}
        {{ return('') }}
    {% endif %}
    {% set old = adapter.get_relation(new.database, 'main', new.identifier) %}
    {% if old and old.is_table and not load_cached_relation(new) %}
        {% call statement('move_snapshot') %}
            create table {{ new }} as select * from {{ old }};
            drop table {{ old }};
            create view {{ old }} as select * from {{ new.include(database=false) }}
        {% endcall %}
        {% do adapter.commit() %}
        {% do adapter.cache_added(new) %}
    {% endif %}
{% endmacro %}
