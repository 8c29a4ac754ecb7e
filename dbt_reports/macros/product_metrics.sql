{# One grain of the product metrics. Percentiles and distinct users cannot be added up, so each grain is stored. #}
{% macro product_metrics_at(grain, keys) %}
select
    {{ keys | join(', ') }},
    interactions,
    users,
    failures,
    fallbacks,
    engagement_rate,
    suppression_rate,
    action_success_rate,
    undo_rate,
    thumbs_up_ratio,
    repetition_rate,
    cost_per_interaction_usd,
    latency_p50_ms,
    latency_p95_ms
from {{ source('live', 'product_metrics') }}
where grain = '{{ grain }}'
{% endmacro %}

{# Each grain divides up the same interactions, but for the arms, which hold those in an experiment. #}
{% test grains_reconcile(model) %}
with totals as (
    select
        grain,
        [sum(interactions), sum(failures), sum(shown), sum(acknowledged), sum(thumbs_up), sum(repeated)] as everyone,
        [sum(interactions) filter (arm is not null), sum(shown) filter (arm is not null)] as in_experiments
    from {{ model }}
    group by grain
)

select totals.grain
from totals, totals as detail
where detail.grain = 'detail' and case
    when totals.grain = 'arm' then totals.in_experiments is distinct from detail.in_experiments
    else totals.everyone is distinct from detail.everyone
end
{% endtest %}
