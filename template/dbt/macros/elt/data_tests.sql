{# A test: fails for each partition in which the column is null throughout, as it is when the
   source has dropped or renamed it. #}
{% test has_values_in_every_partition(model, column_name) %}
    select {{ partition_column() }}
    from {{ model }}
    group by {{ partition_column() }}
    having count({{ column_name }}) = 0
{% endtest %}


{# As dbt's `relationships`, where a row must find its parent in its own shard. #}
{% test relationships_in_shard(model, column_name, to, field) %}
    select child._shard, child.{{ column_name }} as from_field
    from {{ model }} as child
    left join {{ to }} as parent on parent._shard = child._shard and parent.{{ field }} = child.{{ column_name }}
    where child.{{ column_name }} is not null and parent.{{ field }} is null
{% endtest %}
