# The demo: can a cheaper open model stand in for SmolLM2-360M-Instruct?
# It replays recorded answers, so it needs no key and no network. README.md says how they were made.
id: DEMO-001
start_date: 2026-12-15

baseline: smollm2-360m
challengers: [smollm2-360m-q4, smollm2-135m]
baseline_reruns: 1

models:
  smollm2-360m:
    provider: recorded
    path: recorded/smollm2-360m.jsonl
    model: SmolLM2-360M-Instruct-Q8_0
    temperature: 0
    max_tokens: 128
    price: {input: 0.10, output: 0.40, note: example price}
  smollm2-360m-q4:
    provider: recorded
    path: recorded/smollm2-360m-q4.jsonl
    model: SmolLM2-360M-Instruct-Q4_0
    temperature: 0
    max_tokens: 128
    price: {input: 0.06, output: 0.24, note: example price}
  smollm2-135m:
    provider: recorded
    path: recorded/smollm2-135m.jsonl
    model: SmolLM2-135M-Instruct-Q8_0
    temperature: 0
    max_tokens: 128
    price: {input: 0.04, output: 0.16, note: example price}
  # The pairwise experiment: two of the same models, with recordings of their own, and a judge.
  chat-135m:
    provider: recorded
    path: recorded/experiment/chat-135m.jsonl
    model: SmolLM2-135M-Instruct-Q8_0
    temperature: 0
    max_tokens: 128
    price: {input: 0.04, output: 0.16, note: example price}
  chat-360m:
    provider: recorded
    path: recorded/experiment/chat-360m.jsonl
    model: SmolLM2-360M-Instruct-Q8_0
    temperature: 0
    max_tokens: 128
    price: {input: 0.10, output: 0.40, note: example price}
  judge-1.7b:
    provider: recorded
    path: recorded/experiment/judge-1.7b.jsonl
    model: SmolLM2-1.7B-Instruct-Q4_0
    temperature: 0
    max_tokens: 256
    price: {input: 0.30, output: 1.20, note: example price}

source:
  path: traces.jsonl
  sample_size: all
  fields: {baseline: stored_answer}

operations:
  entity_extraction:
    scorer: entities
    prompt: prompts/entities.md
    aliases: alias_table/aliases.csv
    daily_volume: 50000
  sentiment_analysis:
    scorer: label
    system: prompts/sentiment-system.md
    prompt: prompts/sentiment.md
    daily_volume: 50000
    slices:
      short: {text_length: {$lte: 200}}
  theme_extraction:
    scorer: themes
    prompt: prompts/themes.md
    daily_volume: 50000

surfaces:
  ambient: {model: smollm2-360m, inputs: ambient.jsonl}
judge: {model: judge-1.7b, structured: true}
