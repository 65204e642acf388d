{# What differs between warehouses, and dbt has no macro for. #}


{# A column's name, whatever characters it holds. #}
{% macro quoted(name) -%} {{ adapter.dispatch('quoted')(_stored_name(name)) }} {%- endmacro %}

{% macro default__quoted(name) -%} "{{ name | replace('"', '""') }}" {%- endmacro %}

{% macro bigquery__quoted(name) -%} `{{ name }}` {%- endmacro %}


{# The name that the loader has given a raw column here. #}
{% macro _stored_name(name) %} {{ return(adapter.dispatch('stored_name')(name)) }} {% endmacro %}

{% macro default__stored_name(name) %} {{ return(name) }} {% endmacro %}

{% macro bigquery__stored_name(name) %}
    {% set kept = [] %}
    {% for each in name %}
        {% set is_legal = each.isalnum() or each in " &%=+:'<>#|-" or (('a' ~ each).isidentifier() and each != '·') %}
        {% do kept.append(each if is_legal else '_') %}
    {% endfor %}
    {% set legal = kept | join %}
    {% set barred = '_(partition|table_|file_|row_timestamp|_root__|colidentifier|change_(type|timestamp|sequence_number))' %}
    {{ return('_elt' ~ legal if modules.re.match(barred, legal) else legal) }}
{% endmacro %}

{% macro snowflake__stored_name(name) %}
    {{ return(name | upper if modules.re.fullmatch('[a-z_][a-z0-9_]*', name) else name) }}
{% endmacro %}

{% macro redshift__stored_name(name) %}
    {{ return(name ~ '_' if name in ('oid', 'insertxid', 'deletexid') else name) }}
{% endmacro %}


{% macro _raw(table) -%}
    {{ quoted(env_var('ELT_SCHEMA_PREFIX', '') ~ 'raw') }}.{{ quoted(table) }}
{%- endmacro %}


{% macro _literal(text) -%} {{ adapter.dispatch('literal')(text) }} {%- endmacro %}

{% macro default__literal(text) -%} '{{ text | replace("'", "''") }}' {%- endmacro %}

{% macro bigquery__literal(text) -%} {{ _with_backslashes(text) }} {%- endmacro %}

{% macro snowflake__literal(text) -%} {{ _with_backslashes(text) }} {%- endmacro %}

{% macro redshift__literal(text) -%} {{ _with_backslashes(text) }} {%- endmacro %}

{% macro _with_backslashes(text) -%}
    '{{ text | replace('\\', '\\\\') | replace("'", "\\'") | replace('\n', '\\n') }}'
{%- endmacro %}


{# A null that a later query can cast. BigQuery would take a bare one for an integer. #}
{% macro _null() -%} {{ adapter.dispatch('castable_null')() }} {%- endmacro %}

{% macro default__castable_null() -%} null {%- endmacro %}

{% macro bigquery__castable_null() -%} cast(null as string) {%- endmacro %}

{% macro redshift__castable_null() -%} cast(null as varchar) {%- endmacro %}


{# The column of a raw table that names a row's partition. #}
{% macro partition_column() -%} {{ adapter.dispatch('partition_column')() }} {%- endmacro %}

{% macro default__partition_column() -%} _partition {%- endmacro %}

{% macro bigquery__partition_column() -%} _elt_partition {%- endmacro %}


{# A text column of a key, for `partition by`. Redshift would take 'a' and 'a ' for one key. #}
{% macro text_key(name) -%}
    {{ quoted(name) }}{{ ', octet_length(' ~ quoted(name) ~ ')' if target.type == 'redshift' }}
{%- endmacro %}


{# Orders the rows of one partition of a raw table as they were in its file. #}
{% macro position_in_file() -%} {{ adapter.dispatch('position_in_file')() }} {%- endmacro %}

{% macro duckdb__position_in_file() -%} rowid {%- endmacro %}

{% macro postgres__position_in_file() -%} ctid {%- endmacro %}

{% macro redshift__position_in_file() -%} _elt_row {%- endmacro %}

{% macro default__position_in_file() -%} _elt_row {%- endmacro %}


{% macro type_decimal(precision, scale) -%}
    {{ adapter.dispatch('type_decimal')(precision, scale) }}
{%- endmacro %}

{% macro default__type_decimal(precision, scale) -%} numeric({{ precision }}, {{ scale }}) {%- endmacro %}

{# BigQuery takes no size in a cast, so the value is not rounded to the scale. #}
{% macro bigquery__type_decimal(precision, scale) -%}
    {{ 'numeric' if scale <= 9 and precision - scale <= 29 else 'bignumeric' }}
{%- endmacro %}


{% macro type_timestamptz() -%} {{ adapter.dispatch('type_timestamptz')() }} {%- endmacro %}

{% macro default__type_timestamptz() -%} timestamptz {%- endmacro %}

{% macro bigquery__type_timestamptz() -%} timestamp {%- endmacro %}


{# A view that is bound to its tables would keep a load from widening their columns. #}
{% macro redshift__create_view_as(relation, sql) %}
    {{ config.get('sql_header', '') or '' }}
    create view {{ relation }}
    {% if config.get('contract').enforced %} {{ get_assert_columns_equivalent(sql) }} {% endif %}
    as (
        {{ sql }}
    ) {{ 'with no schema binding' if not config.get('bind') }};
{% endmacro %}
