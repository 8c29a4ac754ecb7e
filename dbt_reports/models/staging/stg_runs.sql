with golden_sets as (
    select
        run_date,
        operation,
        bit_xor(hash(
            input_id, input_text, articles, haiku_output, source_fields, timestamp,
            stored_model, latency_ms, input_tokens, output_tokens
        )) as samples_hash
    from {{ source('parity', 'golden_set') }}
    semi join {{ source('parity', 'operation_gates') }} using (run_date, operation)
    group by all
)

select
    run_date,
    operation,
    case when lag(samples_hash) over by_date = samples_hash then lag(run_date) over by_date end as previous_run_date,
    lead(run_date) over by_date is null as is_latest
from golden_sets
window by_date as (partition by operation order by run_date)
