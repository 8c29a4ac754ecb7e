{{ config(meta={'dagster': {'ref': {'name': 'sample_flips'}}}) }}

-- No more samples can have become flagged than the gates count, nor more cleared than they leave unflagged.
select run_date, operation, model
from {{ ref('sample_flips') }} as mart
join (select *, challenger as model from {{ source('parity', 'operation_gates') }}) as gates
    using (run_date, operation, model)
group by run_date, operation, model, gates.samples, gates.flagged
having
    count(*) filter (mart.flagged) > gates.flagged
    or count(*) filter (not mart.flagged) > gates.samples - gates.flagged
