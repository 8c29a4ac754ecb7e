select run_date, operation, model, repeat, input_id, outcome, reason, score, flagged, tags
from {{ source('parity', 'sample_scores') }}
semi join {{ source('parity', 'operation_gates') }} using (run_date, operation)
