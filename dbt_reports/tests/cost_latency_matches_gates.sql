{{ config(meta={'dagster': {'ref': {'name': 'cost_latency'}}}) }}

select run_date, operation, challenger
from (select *, challenger as model from {{ source('parity', 'operation_gates') }}) as gates
left join {{ ref('cost_latency') }} as mart using (run_date, operation, model)
where
    mart.answers is distinct from gates.samples - gates.unanswered
    or abs(mart.cost_usd - mart.answers * gates.challenger_cost_per_call_usd) > 1e-6 * mart.cost_usd
