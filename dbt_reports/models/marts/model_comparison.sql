with tallies as (
    select
        run_date,
        operation,
        model as challenger,
        count(*) as samples,
        count(*) filter (flagged) as flagged,
        count(*) filter (outcome = 'unusable') as unusable,
        count(*) filter (outcome = 'unanswered') as unanswered,
        avg(score) as mean_score
    from {{ ref('stg_scores') }}
    group by all
),

cascades as (
    select run_date, operation, cascade as challenger, count(*) filter (moved) / nullif(count(answered_by), 0) as moved_share
    from {{ source('parity', 'cascade_routes') }}
    where certifying
    group by all
)

select
    run_date,
    operation,
    challenger,
    gates.baseline,
    runs.is_latest,
    gates.decision,
    tallies.samples,
    tallies.flagged,
    tallies.unusable,
    tallies.unanswered,
    gates.flagged_share,
    gates.flagged_low,
    gates.flagged_high,
    gates.max_flagged_share,
    gates.settled,
    gates.baseline_flagged_share,
    tallies.mean_score,
    gates.mean_delta,
    gates.saving_share,
    gates.annual_savings_usd,
    gates.advised_savings_usd,
    cascades.moved_share
from {{ source('parity', 'operation_gates') }} as gates
join tallies using (run_date, operation, challenger)
join {{ ref('stg_runs') }} as runs using (run_date, operation)
left join cascades using (run_date, operation, challenger)
