{{ config(meta={'dagster': {'ref': {'name': 'decision_history'}}}) }}

select run_date, operation, challenger
from {{ ref('decision_history') }} as mart
left join {{ source('parity', 'operation_gates') }} as gates using (run_date, operation, challenger)
where gates.samples is null or mart.decision is distinct from gates.decision
