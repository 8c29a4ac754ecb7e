"""Parity runs: from a golden set to a decision record."""
