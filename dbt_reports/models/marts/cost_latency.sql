with answers as (
    select
        run_date,
        operation,
        model,
        count(*) as answers,
        list_sort(list(distinct served_model) filter (served_model is not null)) as served_models,
        {{ whole_sum('prompt_tokens') }}::bigint as prompt_tokens,
        {{ whole_sum('output_tokens') }}::bigint as output_tokens,
        {{ whole_sum('cost_usd') }} as cost_usd
    from {{ ref('stg_answers') }}
    group by all

    union all by name

    -- A cascade's tokens are counted under the models that it asks.
    select run_date, operation, cascade as model, count(answered_by) as answers
    from {{ source('parity', 'cascade_routes') }}
    where certifying
    group by all
)

select
    run_date,
    operation,
    model,
    models.role,
    answers.served_models,
    coalesce(answers.answers, 0) as answers,
    answers.prompt_tokens,
    answers.output_tokens,
    answers.cost_usd,
    models.cost_per_call_usd,
    models.p50_ms,
    models.p95_ms
from {{ ref('stg_models') }} as models
left join answers using (run_date, operation, model)
