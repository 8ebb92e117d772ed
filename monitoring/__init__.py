"""The run folder, and everything that is derived from it: statistics, reports, metrics and dashboards."""
