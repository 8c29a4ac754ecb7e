baseline: dear
challengers:
- cheap
baseline_reruns: 1
models:
  dear:
    provider: openai
    model: dear-model
    base_url: http://127.0.0.1:39013/v1
    price:
      input: 2
      output: 10
  cheap:
    provider: openai
    model: cheap-model
    base_url: http://127.0.0.1:39013/v1
    price:
      input: 1
      output: 5
  wise:
    provider: openai
    model: wise-model
    base_url: http://127.0.0.1:39013/v1
    price:
      input: 3
      output: 15
  small:
    provider: recorded
    path: small.jsonl
    price:
      input: 0.2
      output: 1
  writer:
    provider: recorded
    path: writer.jsonl
    price:
      input: 1
      output: 5
  mix:
    provider: cascade
    first:
    - small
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
  routed:
    scorer: label
    prompt: prompt.md
    daily_volume: 1000
    challengers:
    - mix
    source:
      path: stories.jsonl
      sample_size: all
  summary:
    scorer: text
    prompt: summary.md
    referee: judge
    gates:
      standard: no_worse
      max_net_regression: 0.3
    challengers:
    - writer
    source:
      path: summaries.jsonl
  claim:
    scorer: json
    referee: people
    source:
      path: claims.jsonl
      sample_size: 12
      fields:
        request: request
surfaces:
  ambient:
    model: cheap
    inputs: ambient.jsonl
  mood:
    operation: sentiment
    model: cheap
    shadow: 1
judge:
  model: wise
gates:
  min_samples: 10
  max_latency_increase: null
  max_flagged_share: 0.1
