{{ config(meta={'dagster': {'ref': {'name': 'drift'}}}) }}

-- Where every sample was answered twice, the flips account for the whole change in the flagged count.
select mart.run_date, mart.operation, mart.model
from {{ ref('drift') }} as mart
join {{ source('parity', 'operation_gates') }} as later
    on later.run_date = mart.run_date and later.operation = mart.operation and later.challenger = mart.model
join {{ source('parity', 'operation_gates') }} as earlier
    on earlier.run_date = mart.previous_run_date and earlier.operation = mart.operation and earlier.challenger = mart.model
where
    later.unanswered + earlier.unanswered = 0
    and (
        mart.paired_samples != later.samples
        or mart.newly_flagged - mart.no_longer_flagged != later.flagged - earlier.flagged
    )
