{# `hooks.py` says which hooks get other words, or are left out. #}
{% macro run_hooks(hooks, inside_transaction=true) %} {# added by elt #}
    {% set place, changed, kept = PLACE, _plan().get('hooks'), [] %}
    {% for hook in hooks if changed %}
        {% do kept.append({'sql': changed.get(hook.sql, hook.sql), 'transaction': hook.transaction}) %}
    {% endfor %}
    {{ INNER(kept | selectattr('sql') | list if changed else hooks, inside_transaction) }}
    {% set is_a_view = execute and target.type == 'postgres' and config.get('materialized') == 'view' %}
    {% if place.environment and is_a_view and inside_transaction and hooks is sameas post_hooks %}
        {# In an environment, a view would keep production from changing what it reads. A function's text binds nothing,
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
