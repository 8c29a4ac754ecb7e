with paid as (
    select paid_on, operation, model, prompt_tokens, output_tokens, cost_usd
    from {{ ref('stg_answers') }}
    where paid_on is not null
    -- A later date that reuses an answer holds it again.
    qualify row_number() over (partition by paid_on, operation, model, repeat, input_id order by run_date) = 1
)

select
    paid_on as run_date,
    operation,
    model,
    count(*) as paid_calls,
    count(*) - count(cost_usd) as calls_of_unknown_cost,
    {{ whole_sum('prompt_tokens') }}::bigint as prompt_tokens,
    {{ whole_sum('output_tokens') }}::bigint as output_tokens,
    {{ whole_sum('cost_usd') }} as cost_usd
from paid
group by all
