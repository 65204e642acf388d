{# Selects columns of a raw table. One that no file has had yet is null, and a table that has not
   been loaded yet is empty. #}
{% macro select_or_null(relation, columns) -%}
    {%- set present = _column_names(relation) -%}
    select
    {%- for column in columns %}
        {{ _null() ~ ' as ' if _stored_name(column) not in present }}{{ quoted(column) }}{{ ',' if not loop.last }}
    {%- endfor %}
    from {{ relation ~ ' as _elt_rows' if present else '(select 1 as one) as nothing where false' }}
{%- endmacro %}


{# Goes after `select *`: adds, as null, those of the columns that no file has had yet. #}
{% macro nulls_for_missing(relation, columns) -%}
    {%- set present = _column_names(relation) -%}
    {%- for column in columns if _stored_name(column) not in present -%}
        , {{ _null() }} as {{ quoted(column) }}
    {%- endfor -%}
{%- endmacro %}


{# Goes at the end of a select: adds the raw table's columns that are not among the known ones.
   One whose name the select has `taken` for another column gets `_raw` at its end. #}
{% macro other_columns(relation, known, taken=[]) -%}
    {%- set ours = ['_partition', '_loaded_at', '_elt_row', '_elt_deleted', '_elt_key', '_elt_version', '_elt_ends', '_elt_gap'] -%}
    {%- set left_out = [] -%}
    {%- for name in known + ours -%} {%- do left_out.append(_stored_name(name)) -%} {%- endfor -%}
    {%- for column in _column_names(relation) if column not in left_out -%}
        , {{ adapter.dispatch('quoted')(column) }}
        {%- if column | lower in taken %} as {{ quoted(column | lower ~ '_raw') }}{% endif %}
    {%- endfor -%}
{%- endmacro %}


{% macro _column_names(relation) %}
    {% set found = adapter.get_columns_in_relation(relation) if execute else [] %}
    {{ return(found | map(attribute='name') | list) }}
{% endmacro %}


{# To start a table again with other types: dbt run-operation drop_raw_table --args 'name: orders' #}
{% macro drop_raw_table(name) %}
    {% call statement('drop') %}
        drop table {{ _raw(name) }} {{ 'cascade' if target.type != 'bigquery' }};
        delete from {{ _raw('_loaded_files') }} where table_name = {{ _texts([name]) }}
    {% endcall %}
    {% do adapter.commit() %}
{% endmacro %}
