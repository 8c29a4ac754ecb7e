{{ config(meta={'dagster': {'ref': {'name': 'differences'}}}) }}

-- A challenger's shares are of the readable answers that its gates count.
select run_date, operation, challenger, name
from {{ source('parity', 'operation_gates') }} as gates
join (select *, model as challenger from {{ ref('differences') }}) as mart using (run_date, operation, challenger)
where abs(mart.share * gates.scored - mart.answers) > 0.001
