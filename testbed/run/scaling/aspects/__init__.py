"""What a scenario's transport, circuits and script each ask of a run. `catalogue` finds those that it has."""
