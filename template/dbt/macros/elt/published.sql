{# `elt` notes in `raw._elt_models` what it has published, so that it can leave alone what has not changed.
   When plain dbt builds a model, a row with no digests says that the note is out of date. #}
{% macro run_hooks(hooks, inside_transaction=True) %}
    {{ dbt.run_hooks(hooks, inside_transaction) }}
    {% if execute and inside_transaction and hooks is sameas pre_hooks and not env_var('ELT_BUILDS', '') %}
        {% set record = adapter.get_relation(target.database, env_var('ELT_SCHEMA_PREFIX', '') ~ 'raw', '_elt_models') %}
        {% if record %}
            {% call statement('outdate') %}
                insert into {{ record }} (node, relation) values (
                    {{ _literal(model.unique_id) }}, {{ _literal((model.schema ~ '.' ~ model.alias) | lower) }}
                )
            {% endcall %}
        {% endif %}
    {% endif %}
{% endmacro %}


{# On Postgres, a view in an environment would keep production from changing what it reads. A function's
   text binds nothing, and the planner still sees through it. #}
{% macro _unbind_view() %}
    {% if execute %}
        {% set query = run_query('select pg_get_viewdef(' ~ _literal(this | string) ~ '::regclass)').rows[0][0] %}
        {% set types %}
            select string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' order by attnum)
            from pg_attribute where attrelid = {{ _literal(this | string) }}::regclass and attnum > 0
        {% endset %}
        {% set columns = run_query(types).rows[0][0] %}
        {# dbt would take a function with the view's name for the view. #}
        {% set function = this.incorporate(path={'identifier': '_elt_' ~ local_md5(this.identifier)}) %}
        create or replace function {{ function }}() returns setof record language sql stable as {{ _literal(query) }};
        create or replace view {{ this }} as select * from {{ function }}() as found({{ columns }})
    {% endif %}
{% endmacro %}
