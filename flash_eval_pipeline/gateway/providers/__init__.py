"""One module per model provider; the only place that imports their SDKs."""
