"""Golden sets: drawn from production once, then frozen."""
