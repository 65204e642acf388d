{# The rows that a history model's table had at a moment, for a `from` or a `join`. The moment is a time
   such as '2024-03-01 10:00', in UTC unless it has an offset, or SQL that gives one. #}
{% macro as_of(history, moment) -%}
    {%- set text = moment | string | trim -%}
    {%- set written = modules.re.fullmatch('([0-9]{4}-[0-9]{2}-[0-9]{2})[T ]?([0-9:.]*) ?(Z|[-+][0-9:]+)?', text) -%}
    {%- if written -%}
        {%- set clock = written[2] ~ ':00' if written[2].count(':') == 1 else written[2] or '00:00:00' -%}
        {%- set text = "cast('" ~ written[1] ~ ' ' ~ clock ~ (written[3] or 'Z') | replace('Z', '+00:00') ~ "' as " ~ type_timestamptz() | trim ~ ')' -%}
    {%- endif -%}
    (
        select * from {{ history }} as _elt_rows
        where _valid_from <= ({{ text }}) and (_valid_to is null or _valid_to > ({{ text }}))
    )
{%- endmacro %}
