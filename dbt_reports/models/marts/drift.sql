with flags as (
    select
        run_date,
        operation,
        model,
        previous_run_date,
        count(*) as paired_samples,
        count(*) filter (flagged and not previous_flagged) as newly_flagged,
        count(*) filter (previous_flagged and not flagged) as no_longer_flagged
    from {{ ref('stg_score_pairs') }}
    group by all
),

figures as (
    select models.*, costs.served_models
    from {{ ref('stg_models') }} as models
    join {{ ref('cost_latency') }} as costs using (run_date, operation, model)
)

select
    flags.run_date,
    flags.operation,
    flags.model,
    later.role,
    flags.previous_run_date,
    earlier.decision as previous_decision,
    later.decision,
    earlier.served_models as previous_served_models,
    later.served_models,
    flags.paired_samples,
    flags.newly_flagged,
    flags.no_longer_flagged,
    earlier.flagged_share as previous_flagged_share,
    later.flagged_share,
    later.cost_per_call_usd / nullif(earlier.cost_per_call_usd, 0) - 1 as cost_change_share,
    later.p50_ms / nullif(earlier.p50_ms, 0) - 1 as p50_change_share,
    later.p95_ms / nullif(earlier.p95_ms, 0) - 1 as p95_change_share
from flags
join figures as later using (run_date, operation, model)
join figures as earlier
    on earlier.run_date = flags.previous_run_date and earlier.operation = flags.operation and earlier.model = flags.model
