"""`try`: challengers and prompt edits on development rows, which no golden set may hold. Nothing is decided."""
