select
    run_date, operation, model, repeat, input_id, outcome, reason, score, flagged, tags,
    differs_in, stored_values, answer_values
from {{ source('parity', 'sample_scores') }}
semi join {{ source('parity', 'operation_gates') }} using (run_date, operation)
