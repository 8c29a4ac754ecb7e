select
    runs.run_date,
    runs.operation,
    later.model,
    later.input_id,
    runs.previous_run_date,
    earlier.flagged as previous_flagged,
    later.flagged,
    earlier.score as previous_score,
    later.score
from {{ ref('stg_runs') }} as runs
join {{ ref('stg_scores') }} as later using (run_date, operation)
join {{ ref('stg_scores') }} as earlier
    on earlier.run_date = runs.previous_run_date
    and earlier.operation = runs.operation
    and earlier.model = later.model
    and earlier.input_id = later.input_id
where later.repeat = 0 and earlier.repeat = 0 and later.flagged is not null and earlier.flagged is not null
