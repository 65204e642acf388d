{# dbt calls this as each snapshot starts. #}
{% macro default__get_or_create_relation(database, schema, identifier, type) %}
    {% if model.resource_type == 'snapshot' %}
        {% do _move_out_of_main(api.Relation.create(database, schema, identifier, type)) %}
        {% if not adapter.get_relation(database, schema, identifier) %}
            {% do _restore_history() %}
        {% endif %}
        {% if adapter.get_relation(database, schema, identifier) %}
            {% set held = adapter.get_columns_in_relation(this) %}
            {% do _widen(held, _columns_unlike(held, _columns_of_query())) %}
        {% endif %}
    {% endif %}
    {{ return(dbt.default__get_or_create_relation(database, schema, identifier, type)) }}
{% endmacro %}


{# For `check_cols: all`. A row that is only loaded again has not changed. #}
{% macro snapshot_check_all_get_existing_columns(node, target_exists, check_cols_config) %}
    {% set added, columns = dbt.snapshot_check_all_get_existing_columns(node, target_exists, check_cols_config) %}
    {% set own = [] %}
    {% for column in columns if column.strip('"`') | lower not in (partition_column() | trim, '_loaded_at') %}
        {% do own.append(column) %}
    {% endfor %}
    {{ return((added, own if own and check_cols_config == 'all' else columns)) }}
{% endmacro %}


{# `elt` has brought the snapshot's rows from the lake to this table, if the lake has any. #}
{% macro _restore_history() %}
    {% set prefix = env_var('ELT_SCHEMA_PREFIX', '') %}
    {% set name = (this.schema[prefix | length:] ~ '.' ~ this.identifier) | lower %}
    {% set history = adapter.get_relation(this.database, prefix ~ 'raw', '_elt_history_' ~ local_md5(name)) %}
    {% if not history %}
        {{ return('') }}
    {% endif %}
    {% set saved, wanted = adapter.get_columns_in_relation(history), _columns_of_query() %}
    {% set own = config.get('snapshot_table_column_names') or get_snapshot_table_column_names() %}
    {% set began = saved | selectattr('name', 'eq', _stored_name(own.dbt_valid_from | lower)) | first %}
    {% set types = {own.dbt_valid_to | lower: {'name': _stored_name(own.dbt_valid_to | lower), 'data_type': began.data_type} } %}
    {% for column in wanted %}
        {% do types.update({column.name | lower: column}) %}
    {% endfor %}
    {% set selected = [] %}
    {% for column in saved if column.name | lower not in (partition_column() | trim, '_elt_row', '_loaded_at') %}
        {# The lake has as text what it has no type for, and a column that was always null. #}
        {% set name = modules.re.sub('(?i)^(_partition|_elt_partition|_loaded_at)_$', '\\1', column.name) %}
        {% set like, value = types.get(name | lower), adapter.quote(column.name) %}
        {% if like and like.data_type | upper in ('JSON', 'VARIANT', 'SUPER') and column.is_string() and target.type != 'duckdb' %}
            {% set value = {'postgres': 'json', 'redshift': 'json_parse'}.get(target.type, 'parse_json') ~ '(' ~ value ~ ')' %}
        {% elif like and column.is_string() %}
            {% set value = 'cast(' ~ value ~ ' as ' ~ like.data_type ~ ')' %}
        {% endif %}
        {% do selected.append(value ~ ' as ' ~ adapter.quote(like.name if like else name)) %}
    {% endfor %}
    {% call statement('restore') %}
        {{ create_table_as(false, this, 'select ' ~ selected | join(', ') ~ ' from ' ~ history) }}
    {% endcall %}
    {% set listed = {'schema': this.schema | upper, 'identifier': this.identifier | upper} if target.type == 'snowflake' and not this.quote_policy.identifier else {} %}
    {% do adapter.cache_added(this.incorporate(type='table', path=listed)) %}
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
