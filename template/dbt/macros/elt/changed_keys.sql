{# For an incremental model over a staging model that keeps each key's latest row. A condition that
   picks the keys which a load has touched since the last build. `delete_replaced_loads` removes their
   rows, so a key that was deleted is gone. `key` is a list of columns, or gives each one's raw name.

   Whatever could bring an older row back, such as an undo, makes it pick all rows. So does a change
   of anything else that the model reads. #}
{% macro changed_keys(table, key) %}
    {% if not execute or model.resource_type != 'model' %}
        {{ return('true') }}
    {% endif %}
    {% set key = key if key is mapping else dict(zip(*[[key] if key is string else key] * 2)) %}
    {% do _check_key(table, key, _all_read_by(model, {})) %}
    {% if not is_incremental() %}
        {{ return('true') }}
    {% endif %}
    {% set partitions = _plan().get('changed', {}).get(table) %}
    {% set condition = none if partitions is none else _keys_in(table, key, partitions) %}
    {{ return('(' ~ _new_loads_mark() ~ ' ' ~ _replacing(condition) ~ ')' if condition else _all_rows()) }}
{% endmacro %}


{# The keys are spelled out, because only then does a warehouse pick them before it ranks their rows.
   None if they are too many for that. #}
{% macro _keys_in(table, key, partitions) %}
    {% if not partitions %}
        {{ return('false') }}
    {% endif %}
    {% set conditions = [] %}
    {% for name, raw_name in key.items() %}
        {% set rows %}
            from {{ _raw(table) }} as _elt_rows where {{ partition_column() }} in ({{ _texts(partitions) }})
        {% endset %}
        {% set sample = run_query('select ' ~ quoted(raw_name) ~ rows ~ ' and ' ~ quoted(raw_name) ~ ' is not null limit 1').rows %}
        {% set as_text = 'cast(%s as ' ~ ('string' if target.type == 'bigquery' else 'varchar') ~ ')' %}
        {% set values = run_query('select distinct ' ~ as_text % quoted(raw_name) ~ rows ~ ' limit 100001').columns[0].values() %}
        {% set filled = values | reject('none') | list %}
        {% if values | length > 100000 or filled | map('length') | sum > 300000 and target.type in ('bigquery', 'snowflake') %}
            {{ return(none) }}
        {% endif %}
        {% set either = [quoted(name) ~ ' is null'] if none in values else [] %}
        {% if sample and sample[0][0] is number and modules.re.fullmatch('[-0-9,]+', filled | join(',')) %}
            {% do either.append(quoted(name) ~ ' in (' ~ filled | join(', ') ~ ')') %}
        {% elif sample %}
            {% do either.append((quoted(name) if sample[0][0] is string else as_text % quoted(name)) ~ ' in (' ~ _texts(filled) ~ ')') %}
        {% endif %}
        {% do conditions.append('(' ~ (either | join(' or ') or 'false') ~ ')') %}
    {% endfor %}
    {{ return(conditions | join(' and ')) }}
{% endmacro %}


{% macro _all_read_by(node, found) %}
    {% for key in node.depends_on.nodes or [] if key not in found %}
        {% do found.update({key: graph.nodes.get(key) or graph.sources.get(key)}) %}
        {% do _all_read_by(found[key], found) if key in graph.nodes %}
    {% endfor %}
    {{ return(found) }}
{% endmacro %}


{% macro _check_key(table, key, reads) %}
    {% if not _has_pre_hook() %}
        {% do exceptions.raise_compiler_error(model.name ~ " needs pre_hook='{{ delete_replaced_loads() }}' in its config, for changed_keys.") %}
    {% endif %}
    {% for node in reads.values() if node and "'" ~ table ~ "')" in node.get('raw_code', '') %}
        {% set ranked_by = modules.re.search('partition by (.+)', node.raw_code) %}
        {% for name in key.values() if not ranked_by or not modules.re.search('\\b' ~ modules.re.escape(name) ~ '\\b', ranked_by[1]) %}
            {% do exceptions.raise_compiler_error(name ~ ' is no part of the key of ' ~ node.name ~ '. Give changed_keys the columns by which that model keeps the latest row.') %}
        {% endfor %}
        {{ return('') }}
    {% endfor %}
    {% do exceptions.raise_compiler_error(model.name ~ ' reads no staging model of raw.' ~ table ~ '. Correct the name in changed_keys.') %}
{% endmacro %}
