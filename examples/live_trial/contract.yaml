models:
  haiku: {provider: anthropic, model: claude-haiku-4-5, max_tokens: 200, timeout_s: 10}
  flash-lite: {provider: google, model: gemini-3.5-flash-lite, max_tokens: 200, timeout_s: 10}

surfaces:
  ambient: {model: haiku, fallback: haiku}

experiments:
  lite_trial: {surface: ambient, arms: {haiku: 0.9, flash-lite: 0.1}}
