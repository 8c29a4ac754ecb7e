"""Cascades in a parity run: freezing a policy, applying it to the golden set, and judging the result."""
