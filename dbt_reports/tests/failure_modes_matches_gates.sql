{{ config(meta={'dagster': {'ref': {'name': 'failure_modes'}}}) }}

with mart as (
    select
        run_date,
        operation,
        model as challenger,
        sum(calls) filter (kind = 'unusable') as unusable,
        sum(calls) filter (kind = 'unanswered') as unanswered
    from {{ ref('failure_modes') }}
    group by all
)

select run_date, operation, challenger
from {{ source('parity', 'operation_gates') }} as gates
left join mart using (run_date, operation, challenger)
where coalesce(mart.unusable, 0) != gates.unusable or coalesce(mart.unanswered, 0) != gates.unanswered
