{# Notices that an incremental model's logic has changed since its rows were made. A small table in
   `raw` holds a digest of that logic, and changes in the model's own transaction. #}


{# While `elt` builds a draft of the model: the schema in which it will be published. #}
{% macro _published_in() %}
    {{ return(graph.nodes[model.unique_id].get('published_in')) }}
{% endmacro %}


{% macro _logic_table() %}
    {% set name = '_elt_logic_' ~ local_md5((_published_in() or this.schema) ~ '.' ~ this.identifier)[:16] %}
    {{ return(api.Relation.create(this.database, env_var('ELT_SCHEMA_PREFIX', '') ~ 'raw', name, 'table')) }}
{% endmacro %}


{# None for a model that has no digest yet. #}
{% macro _logic_of_rows() %}
    {{ return((_noted_of_rows() or '').split(' ')[0] or none) }}
{% endmacro %}


{# The digest, and after it how far `changed_keys` or `new_loads` has come. #}
{% macro _noted_of_rows() %}
    {% set table = _logic_table() %}
    {% if adapter.get_columns_in_relation(table) %}
        {{ return(run_query('select max(digest) from ' ~ table).rows[0][0]) }}
    {% endif %}
    {{ return(none) }}
{% endmacro %}


{% macro _remember_logic(digest) %}
    {% if _published_in() %}
        {# `elt` calls this again when it publishes the draft. #}
        {% do graph.nodes[model.unique_id].update({'logic': digest}) %}
        {{ return('') }}
    {% endif %}
    {% call statement('forget_logic') %}drop table if exists {{ _logic_table() }}{% endcall %}
    {% if digest %}
        {% call statement('remember_logic') %}
            {% set progress = graph.nodes[model.unique_id].get('progress') %}
            create table {{ _logic_table() }} as select '{{ digest }}{{ ' ' ~ progress if progress }}' as digest
        {% endcall %}
    {% endif %}
{% endmacro %}


{# Of the model and all that it reads: SQL, seeds, your macros, and the variables that those name. #}
{% macro _logic() %}
    {% set found = {} %}
    {% do _add_logic(model, found) %}
    {% set text = found | dictsort | map('last') | join('\n') %}
    {% set values = [] %}
    {% for kind, name in modules.re.findall('\\b(var|env_var)\\(\\s*[\'"]([\\w.-]+)', text) %}
        {% if not name.startswith(('DBT_ENV_SECRET', 'ELT_SCHEMA_PREFIX', 'ELT_BUILDS')) %}
            {% do values.append(var(name, '') if kind == 'var' else env_var(name, '')) %}
        {% endif %}
    {% endfor %}
    {{ return(local_md5(text ~ values)) }}
{% endmacro %}


{% macro _add_logic(node, found) %}
    {% do found.update({node.unique_id: node.checksum.checksum if node.resource_type == 'seed' else node.raw_code}) %}
    {% do _add_macros(node.depends_on.macros, found) %}
    {% for key in node.depends_on.nodes or [] if key in graph.nodes and key not in found %}
        {% do _add_logic(graph.nodes[key], found) %}
    {% endfor %}
{% endmacro %}


{% macro _add_macros(keys, found) %}
    {% for key in keys if key not in found and not modules.re.match('macro\\.dbt(_' ~ target.type ~ ')?\\.', key) %}
        {% set _, package, name = key.split('.') %}
        {% set used = (context.get(package) or {}).get(name) %}
        {% if used and not used.macro.original_file_path.startswith('macros/elt/') %}
            {% do found.update({key: used.macro.macro_sql}) %}
            {% do _add_macros(used.macro.depends_on.macros, found) %}
        {% endif %}
    {% endfor %}
{% endmacro %}
