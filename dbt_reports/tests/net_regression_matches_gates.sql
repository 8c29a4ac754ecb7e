{{ config(meta={'dagster': {'ref': {'name': 'net_regression'}}}) }}

select run_date, operation, challenger
from {{ source('parity', 'operation_gates') }} as gates
left join {{ ref('net_regression') }} as mart using (run_date, operation, challenger)
where
    (mart.samples, mart.worse, mart.better) is distinct from (
        (gates.finding ->> '$.tally.net.samples')::bigint,
        (gates.finding ->> '$.tally.net.worse')::bigint,
        (gates.finding ->> '$.tally.net.better')::bigint
    )
