"""The kinds of workload. Each has settings that build a plan."""
