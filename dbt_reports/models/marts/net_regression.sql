with counts as (
    select
        run_date,
        operation,
        model as challenger,
        count(*) filter (counted) as samples,
        count(*) filter (counted and ruling = 'worse') as worse,
        count(*) filter (counted and ruling = 'better') as better,
        count(*) filter (counted and ruling is null) as without_ruling,
        count(people_ruling) as checked_by_people
    from {{ source('parity', 'rulings') }}
    group by all
)

select
    run_date,
    operation,
    challenger,
    runs.is_latest,
    gates.finding ->> '$.tally.net.referee' as referee,
    (gates.finding ->> '$.tally.net.decides')::boolean as decides,
    counts.samples,
    counts.worse,
    counts.better,
    counts.without_ruling,
    counts.checked_by_people,
    (gates.finding ->> '$.tally.net.estimate')::double as net_regression,
    (gates.finding ->> '$.tally.net.interval[0]')::double as net_regression_low,
    (gates.finding ->> '$.tally.net.interval[1]')::double as net_regression_high,
    (gates.finding ->> '$.tally.net.margin')::double as max_net_regression,
    gates.finding ->> '$.tally.net.gate' as gate,
    gates.decision
from {{ source('parity', 'operation_gates') }} as gates
join counts using (run_date, operation, challenger)
join {{ ref('stg_runs') }} as runs using (run_date, operation)
