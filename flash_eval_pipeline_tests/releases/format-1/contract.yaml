baseline: dear
challengers:
- cheap
baseline_reruns: 1
models:
  dear:
    provider: openai
    model: dear-model
    base_url: http://127.0.0.1:44855/v1
    price:
      input: 2
      output: 10
  cheap:
    provider: openai
    model: cheap-model
    base_url: http://127.0.0.1:44855/v1
    price:
      input: 1
      output: 5
  referee:
    provider: openai
    model: referee
    base_url: http://127.0.0.1:44855/v1
    price:
      input: 3
      output: 15
source:
  path: golden.jsonl
  fields:
    latency_ms: latency_ms
    input_tokens: input_tokens
    output_tokens: output_tokens
operations:
  sentiment:
    scorer: label
    prompt: prompt.md
    daily_volume: 1000
surfaces:
  ambient:
    model: cheap
    inputs: ambient.jsonl
judge:
  model: referee
gates:
  min_samples: 10
  max_flagged_share: 0.1
