{# `elt` notes in `raw._elt_models` what it has published, so that it can leave alone what has not changed.
   When plain dbt builds a model, a row with no digests says that the note is out of date. #}
{% macro run_hooks(hooks, inside_transaction=True) %}
    {{ dbt.run_hooks(hooks, inside_transaction) }}
    {% if execute and inside_transaction and hooks is sameas pre_hooks and not env_var('ELT_BUILDS', '') %}
        {% set record = adapter.get_relation(target.database, env_var('ELT_SCHEMA_PREFIX', '') ~ 'raw', '_elt_models') %}
        {% if record %}
            {% call statement('outdate') %}
                insert into {{ record }} (node, relation, form) values (
                    {{ _literal(model.unique_id) }}, {{ _literal((model.schema ~ '.' ~ model.alias) | lower) }},
                    '{{ '' if is_incremental() else 'anew' }}'
                )
            {% endcall %}
        {% endif %}
    {% endif %}
{% endmacro %}


{# What `elt` has found out for this model before it started dbt. Under plain dbt, nothing. #}
{% macro _plan() %}
    {% if not execute %}
        {{ return({}) }}
    {% endif %}
    {{ return(fromjson(env_var('ELT_PLAN_' ~ local_md5(model.unique_id), '{}'))) }}
{% endmacro %}


{# `elt` knows these words, and gives the model another start. #}
{% macro _start_again(reason) %}
    {% do exceptions.raise_compiler_error(model.name ~ ' is built once more, because ' ~ reason ~ '.') %}
{% endmacro %}
