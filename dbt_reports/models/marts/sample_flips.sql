select
    run_date,
    operation,
    model,
    input_id,
    previous_run_date,
    flagged,
    previous_score,
    score,
    count(*) over (partition by operation, model, input_id) as flips_of_sample
from {{ ref('stg_score_pairs') }}
where flagged != previous_flagged
