"""The one call engine, with its providers, prices and budget."""
