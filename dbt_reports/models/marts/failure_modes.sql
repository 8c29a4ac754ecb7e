with failures as (
    select run_date, operation, model, 'tag' as kind, unnest(tags) as failure
    from {{ ref('stg_scores') }}

    union all

    select run_date, operation, model, outcome, coalesce(reason, 'no reason given')
    from {{ ref('stg_scores') }}
    where outcome != 'scored'
),

totals as (
    select run_date, operation, model, count(*) as all_calls
    from {{ ref('stg_scores') }}
    group by all
)

select run_date, operation, model, kind, failure, count(*) as calls, count(*) / any_value(all_calls) as share
from failures
join totals using (run_date, operation, model)
group by all
