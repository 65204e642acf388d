{# For an incremental model that appends, and keeps `_partition` and `_loaded_at`. Together the two
   macros make it follow the ledger: a partition that was loaded again, or emptied, is replaced. #}


{# A pre-hook: removes the rows of loads that have since been replaced. #}
{% macro delete_replaced_loads() %}
    {% if is_incremental() %}
        delete from {{ this }}
        where (_partition, _loaded_at) not in (select _partition, _loaded_at from raw._loaded_files)
    {% endif %}
{% endmacro %}


{# A condition that picks the loads of these raw tables that the model has no rows of. They are
   spelled out, because only then does the warehouse skip the other partitions. #}
{% macro new_loads(tables) %}
    {% if not (execute and is_incremental()) %}
        {{ return('true') }}
    {% endif %}
    {% set query %}
        select _partition, cast(_loaded_at as text)
        from raw._loaded_files
        where
            table_name in ({{ _texts(tables) }})
            and row_count > 0
            and (_partition, _loaded_at) not in (select distinct _partition, _loaded_at from {{ this }})
    {% endset %}
    {% set loads = run_query(query) %}
    {% if not loads.rows %}
        {{ return('false') }}
    {% endif %}
    _partition in ({{ _texts(loads.columns[0].values()) }})
    and _loaded_at in ({{ _texts(loads.columns[1].values()) }})
{% endmacro %}


{% macro _texts(values) -%}
    {%- for value in values -%}
        '{{ value | replace("'", "''") }}'{{ ', ' if not loop.last }}
    {%- endfor -%}
{%- endmacro %}
