"""The run folder and everything that is read from it: statistics, tables and the report."""
