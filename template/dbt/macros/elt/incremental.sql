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
        {% if graph.nodes[model.unique_id].get('only_gains') %} and false {% endif %}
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
    {% set is_hooked = execute and model.resource_type == 'model' and _has_pre_hook() %}
    {% set reads_all = is_hooked and _reads_latest_rows(model) %}
    {% set gained = _loads_since_last_build() if is_hooked and not reads_all else none %}
    {% if not (execute and is_incremental()) %}
        {{ return('true') }}
    {% endif %}
    {% if reads_all %}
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
    {% set loads = run_query(query).rows if gained is none else gained | selectattr(2, 'in', tables) | list %}
    {% if not loads %}
        {{ return('(' ~ _new_loads_mark() ~ ' (false))') }}
    {% endif %}
    ({{ _new_loads_mark() }} (
        {{ partition_column() }} in ({{ _texts(loads | map(attribute=0) | list) }})
        and _loaded_at in (
            {%- for moment in loads | map(attribute=1) | list -%}
                cast('{{ moment }}' as {{ type_timestamptz() }}){{ ', ' if not loop.last }}
            {%- endfor -%}
        )
    ))
{% endmacro %}


{# If the model's raw tables have only gained loads: those, so that its rows need no scan. Else none.
   How far it has come is noted in the transaction that adds the rows, which only these warehouses have. #}
{% macro _loads_since_last_build() %}
    {% set notes = graph.nodes[model.unique_id] %}
    {% do notes.update({'follows_loads': true}) %}
    {% if target.type not in ('duckdb', 'postgres') or not env_var('ELT_BUILDS', '') or 'changed_keys' in model.raw_code %}
        {{ return(none) }}
    {% endif %}
    {% set reads = _all_read_by(model, {}) %}
    {% set ledger = api.Relation.create(this.database, env_var('ELT_SCHEMA_PREFIX', '') ~ 'raw', '_loaded_files') %}
    {% if _other_inputs('', reads, [], may_be_unloaded=true) is none or not adapter.get_columns_in_relation(ledger) %}
        {{ return(none) }}
    {% endif %}
    {% set tables = reads.values() | select | selectattr('resource_type', 'eq', 'source') | map(attribute='identifier') | map('lower') | list %}
    {% set loads = run_query(
        'select _partition, _loaded_at, table_name, cast(extract(epoch from _loaded_at) * 1000000 as bigint) from ' ~ _raw('_loaded_files')
        ~ ' where row_count > 0 and table_name in (' ~ _texts(tables + ['']) ~ ') order by 4, 3, 1').rows | list %}
    {% set names = [] %}
    {% for load in loads %} {% do names.append(load[2] ~ ' ' ~ load[0] ~ ' ' ~ load[3]) %} {% endfor %}
    {% do notes.update({'progress': loads | length ~ ' ' ~ local_md5(names | string)}) %}
    {% set was = (_noted_of_rows() or '').split(' ')[1:] if is_incremental() else [] %}
    {% set count = was[0] | int if was else 0 %}
    {% do notes.update({'only_gains': was | length == 2 and local_md5(names[:count] | string) == was[1]}) %}
    {{ return(loads[count:] if notes.only_gains else none) }}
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
