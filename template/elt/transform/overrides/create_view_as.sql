{% macro create_view_as(relation, sql) %} {# added by elt #}
    {{ return(INNER(relation, _with_published_names(sql))) }}
{% endmacro %}
