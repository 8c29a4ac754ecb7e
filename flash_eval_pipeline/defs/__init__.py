"""Dagster wiring: assets, checks, jobs, schedules and the instance they run on."""
