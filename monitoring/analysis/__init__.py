"""Statistics and tables that are computed from a run's records."""
