{# Grants are for production. #}
{% macro apply_grants(relation, grant_config, should_revoke=true) %} {# added by elt #}
    {{ return(INNER(relation, none, should_revoke)) }}
{% endmacro %}
