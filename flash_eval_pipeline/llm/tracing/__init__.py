"""Calls and scores, sent to Langfuse. Import this only where the contract has a `langfuse` section."""
