with differing as (
    select
        run_date, operation, model, repeat, input_id,
        unnest(differs_in) as name,
        unnest(stored_values) as stored_value,
        unnest(answer_values) as answer_value,
        generate_subscripts(differs_in, 1) as place
    from {{ ref('stg_scores') }}
),

totals as (
    select run_date, operation, model, count(*) as scored
    from {{ ref('stg_scores') }}
    where outcome = 'scored'
    group by all
)

select
    run_date, operation, model, name,
    count(distinct (repeat, input_id)) as answers,
    count(distinct (repeat, input_id)) / any_value(scored) as share,
    min(input_id) as example_id,
    first(stored_value order by input_id, repeat, place) as stored_value,
    first(answer_value order by input_id, repeat, place) as answer_value
from differing
join totals using (run_date, operation, model)
group by run_date, operation, model, name
