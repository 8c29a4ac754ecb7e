"""The contract, typed records, statistics and errors that every layer shares."""
