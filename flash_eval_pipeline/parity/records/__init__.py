"""Decision records and the run's reports: views of stored results."""
