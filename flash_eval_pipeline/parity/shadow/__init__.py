"""Shadow checks: live answers scored against the baseline, and the alarm that watches them."""
