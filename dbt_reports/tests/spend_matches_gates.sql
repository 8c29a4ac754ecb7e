{{ config(severity='warn', meta={'dagster': {'ref': {'name': 'spend'}}}) }}

-- A challenger that paid for its own answers paid for at least as many as the gates count.
-- Only a warning: it fails where journals were deleted, which leaves the other marts right.
with paying as (
    select distinct run_date, operation, model
    from {{ ref('stg_answers') }}
    where paid_on = run_date
)

select run_date, operation, model
from (select *, challenger as model from {{ source('parity', 'operation_gates') }}) as gates
join paying using (run_date, operation, model)
left join {{ ref('spend') }} as mart using (run_date, operation, model)
where coalesce(mart.paid_calls, 0) < gates.samples - gates.unanswered
