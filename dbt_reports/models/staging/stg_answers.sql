select
    run_date,
    operation,
    model,
    repeat,
    input_id,
    served_model,
    input_tokens + coalesce(cache_read_tokens, 0) + coalesce(cache_write_tokens, 0) as prompt_tokens,
    output_tokens,
    cost_usd,
    latency_ms,
    paid_on
from {{ source('parity', 'model_outputs') }}
where output is not null
