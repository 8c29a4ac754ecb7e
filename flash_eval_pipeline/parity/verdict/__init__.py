"""From scores to a decision: gates, uncertainty, cost and latency. Nothing here does any I/O."""
