"""`flash-eval serve`: the gateway behind the HTTP APIs of OpenAI and Anthropic."""
