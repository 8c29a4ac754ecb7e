{{ config(meta={'dagster': {'ref': {'name': 'model_comparison'}}}) }}

select run_date, operation, challenger
from {{ source('parity', 'operation_gates') }} as gates
full join {{ ref('model_comparison') }} as mart using (run_date, operation, challenger)
where
    (mart.samples, mart.flagged, mart.unusable, mart.unanswered)
    is distinct from (gates.samples, gates.flagged, gates.unusable, gates.unanswered)
    or abs(mart.mean_score - gates.mean_score) > 1e-6
