{# Whole rows, so that those which `elt` stores of a failure tell which they are. #}
{% macro default__test_not_null(model, column_name) %} {# added by elt #}
    select * from {{ model }} where {{ column_name }} is null
{% endmacro %}
