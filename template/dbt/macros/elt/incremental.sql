{# For an incremental model that appends, and keeps `_partition` and `_loaded_at`. Together the two
   macros make it follow the ledger: a partition that was loaded again, or emptied, is replaced. #}


{# A pre-hook: removes the rows of loads that have since been replaced, and follows a change of the
   model's logic or of a column's type. dbt would keep old rows as they are, and round 19.99 into an
   integer column. #}
{% macro delete_replaced_loads() %}
    {% if execute and not is_incremental() %}
        {# Where DDL commits, the old rows would outlast a full refresh that fails. #}
        {% set may_stay = target.type in ('bigquery', 'snowflake') and load_cached_relation(this) %}
        {% do _remember_logic(none if may_stay else _logic()) %}
    {% elif execute %}
        {% do _follow_query() %}
        {% set changed_keys = graph.nodes[model.unique_id].get('changed_keys') %}
        delete from {{ this }}
        where {{ changed_keys or partition_column() ~ ' is not null' }}
        {% if not changed_keys and _all_loads_mark() not in sql %}
            and not exists (
                select 1 from {{ _raw('_loaded_files') }} as ledger
                where {{ _same_load('ledger', this.include(database=false, schema=false)) }}
            )
        {% endif %}
    {% endif %}
{% endmacro %}


{# A condition that picks the loads of these raw tables that the model has no rows of. They are
   spelled out, because only then does the warehouse skip the other partitions. #}
{% macro new_loads(tables) %}
    {% if not (execute and is_incremental()) %}
        {{ return('true') }}
    {% endif %}
    {% if model.resource_type == 'model' and _reads_latest_rows(model) and _has_pre_hook() %}
        {{ return('(' ~ _all_loads_mark() ~ ' true)') }}
    {% endif %}
    {% set query %}
        select {{ partition_column() }}, _loaded_at
        from {{ _raw('_loaded_files') }} as ledger
        where
            table_name in ({{ _texts(tables) }})
            and row_count > 0
            and not exists (select 1 from {{ this }} as built where {{ _same_load('ledger', 'built') }})
    {% endset %}
    {% set loads = run_query(query) %}
    {% if not loads.rows %}
        {{ return('(' ~ _new_loads_mark() ~ ' (false))') }}
    {% endif %}
    ({{ _new_loads_mark() }} (
        {{ partition_column() }} in ({{ _texts(loads.columns[0].values()) }})
        and _loaded_at in (
            {%- for moment in loads.columns[1].values() -%}
                cast('{{ moment }}' as {{ type_timestamptz() }}){{ ', ' if not loop.last }}
            {%- endfor -%}
        )
    ))
{% endmacro %}


{% macro _same_load(one, other) -%}
    {{ one }}.{{ partition_column() }} = {{ other }}.{{ partition_column() }}
    and {{ one }}._loaded_at = {{ other }}._loaded_at
{%- endmacro %}


{% macro _new_loads_mark() -%} /* new loads */ {%- endmacro %}


{% macro _has_pre_hook() %}
    {{ return('delete_replaced_loads' in config.get('pre_hook', []) | string) }}
{% endmacro %}


{% macro _all_loads_mark() -%} /* all loads */ {%- endmacro %}


{# Whether the node reads a model that keeps each key's latest row. There, a new load takes rows away
   from earlier ones, which no model that appends could follow. A model says that it is one by calling
   `position_in_file`, or with `meta={'latest_rows': true}`. #}
{% macro _reads_latest_rows(node) %}
    {% for key in node.depends_on.nodes if key.startswith('model.') %}
        {% set parent = graph.nodes[key] %}
        {% set orders_rows = 'macro.' ~ project_name ~ '.position_in_file' in parent.depends_on.macros %}
        {% if orders_rows or parent.config.meta.get('latest_rows') or _reads_latest_rows(parent) %}
            {{ return(true) }}
        {% endif %}
    {% endfor %}
    {{ return(false) }}
{% endmacro %}


{% macro _texts(values) -%}
    {%- for value in values -%}
        {{ _literal(value) }}{{ ', ' if not loop.last }}
    {%- endfor -%}
{%- endmacro %}
