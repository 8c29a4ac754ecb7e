with replies as (
    select experiment_id, 'contestant' as role, model, output, cost_usd, latency_ms
    from {{ source('pairwise', 'experiment_answers') }}
    union all
    select experiment_id, 'judge' as role, model, output, cost_usd, latency_ms
    from {{ source('pairwise', 'judge_calls') }}
)

select
    experiment_id,
    role,
    model,
    count(*) as answers,
    {{ whole_sum('cost_usd') }} as cost_usd,
    avg(cost_usd) as cost_per_call_usd,
    quantile_cont(latency_ms, 0.5) as p50_ms,
    quantile_cont(latency_ms, 0.95) as p95_ms
from replies
where output is not null
group by all
