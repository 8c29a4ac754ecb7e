select
    name::date as run_date,
    step as operation,
    model,
    count(*) as paid_calls,
    count(*) - count(cost_usd) as calls_of_unknown_cost,
    {{ whole_sum('prompt_tokens') }}::bigint as prompt_tokens,
    {{ whole_sum('output_tokens') }}::bigint as output_tokens,
    {{ whole_sum('cost_usd') }} as cost_usd
from {{ source('parity', 'paid_calls') }}
where kind = 'run'
group by all
