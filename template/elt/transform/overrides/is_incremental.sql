{% macro is_incremental() %} {# added by elt #}
    {{ return(true if _plan().get('added') else INNER()) }}
{% endmacro %}
