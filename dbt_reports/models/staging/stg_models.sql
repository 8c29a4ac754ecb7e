select
    run_date,
    operation,
    challenger as model,
    'challenger' as role,
    decision,
    flagged_share,
    challenger_cost_per_call_usd as cost_per_call_usd,
    challenger_p50_ms as p50_ms,
    challenger_p95_ms as p95_ms
from {{ source('parity', 'operation_gates') }}

union all

select distinct
    run_date,
    operation,
    baseline,
    'baseline',
    null,
    baseline_flagged_share,
    baseline_cost_per_call_usd,
    baseline_p50_ms,
    baseline_p95_ms
from {{ source('parity', 'operation_gates') }}
-- Beside a cascade, the baseline's figures are of the certifying part alone.
anti join (select *, cascade as challenger from {{ source('parity', 'cascade_routes') }}) using (run_date, operation, challenger)
