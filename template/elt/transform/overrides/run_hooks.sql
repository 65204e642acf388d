{# In an environment. A hook that does not name its model may change anything, so it is left out. #}
{% macro run_hooks(hooks, inside_transaction=true) %} {# added by elt #}
    {% set kept = [] %}
    {% for hook in hooks if 'grant' not in hook.sql | lower and ('this' in hook.sql or 'delete_replaced_loads' in hook.sql) %}
        {% do kept.append(hook) %}
    {% endfor %}
    {{ INNER(kept, inside_transaction) }}
    {% if execute and inside_transaction and hooks is sameas post_hooks and target.type == 'postgres' and config.get('materialized') == 'view' %}
        {# A view would keep production from changing what it reads. A function's text binds nothing,
           and the planner still sees through it. #}
        {% set query = run_query('select pg_get_viewdef(' ~ _literal(this | string) ~ '::regclass)').rows[0][0] %}
        {% set types %}
            select string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' order by attnum)
            from pg_attribute where attrelid = {{ _literal(this | string) }}::regclass and attnum > 0
        {% endset %}
        {% set columns = run_query(types).rows[0][0] %}
        {# dbt would take a function with the view's name for the view. #}
        {% set function = this.incorporate(path={'identifier': '_elt_' ~ local_md5(this.identifier)}) %}
        {% call statement('unbind') %}
            create or replace function {{ function }}() returns setof record language sql stable as {{ _literal(query) }};
            create or replace view {{ this }} as select * from {{ function }}() as found({{ columns }})
        {% endcall %}
    {% endif %}
{% endmacro %}
