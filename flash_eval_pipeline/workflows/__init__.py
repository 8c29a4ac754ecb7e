"""Work that spans features, for the command line and Dagster alike."""
