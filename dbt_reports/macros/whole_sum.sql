{# SQL's sum skips nulls, which would pass a part off as the total. This one is unknown if any term is. #}
{% macro whole_sum(column) -%}
case when count({{ column }}) = count(*) then sum({{ column }}) end
{%- endmacro %}
