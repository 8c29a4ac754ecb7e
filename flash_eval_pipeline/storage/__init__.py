"""Everything read from or written to a disk or a database."""
