{% macro create_table_as(temporary, relation, compiled_code, language='sql') %} {# added by elt #}
    {{ return(INNER(temporary, relation, _with_published_names(compiled_code), language, **kwargs)) }}
{% endmacro %}


{# A model may store a relation's name as text, as `dbt_utils.union_relations` does. #}
{% macro _with_published_names(sql) %} {# added by elt #}
    {% set found = namespace(sql=sql) %}
    {% for draft, published in _plan().get('texts', {}).items() %}
        {% set found.sql = found.sql | replace(draft, published) %}
    {% endfor %}
    {{ return(found.sql) }}
{% endmacro %}
