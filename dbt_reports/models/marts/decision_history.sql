select
    run_date,
    operation,
    challenger,
    decision,
    lag(run_date) over by_date as previous_run_date,
    lag(decision) over by_date as previous_decision,
    decision != lag(decision) over by_date as decision_changed,
    reasons,
    validation,
    approved_by,
    record_id,
    record_path
from {{ source('parity', 'decision_records') }}
window by_date as (partition by operation, challenger order by run_date)
